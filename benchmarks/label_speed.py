"""How soon the labelling page shows its first text and each next one, and its peak memory.

The inbox is Banking77's pool, with a number after each text to make so many different ones. A
script gives the first labels over HTTP. Chromium then presses keys, and times each from the key
to the frame that shows the next text. It needs Playwright and Chromium. POSIX only.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import harness
import httpx

TIMED = """() => {
  const counts = document.getElementById("counts");
  window.timed = new Promise((resolve) => {
    let pressed;
    addEventListener("keydown", (event) => (pressed = event.timeStamp), { once: true });
    const observer = new MutationObserver(() => {
      observer.disconnect();
      requestAnimationFrame(() => resolve(performance.now() - pressed));
    });
    observer.observe(counts, { childList: true });
  });
}"""


def label_over_http(url: str, labels: list[str], count: int, task: str) -> int:
    """Return the number of classes."""
    with httpx.Client(base_url=url, trust_env=False, timeout=600) as client:
        state = client.get("state").json()
        while state["train"] + state["test"] < count:
            name = labels[(int(state["current"]["row"]) - 1) % len(labels)]
            if state["train"] % 10 == 0:  # the pool has only 77
                name = f"topic {state['train'] // 10 % 23}"
            answer: dict[str, Any] = {"labels": [name]}
            if task == "tag":
                answer = {"spans": [[*state["current"]["words"][0], name]]}
            action = {"action": "label", "version": state["version"], **answer}
            state = client.post("action", json=action).raise_for_status().json()
    return len(state["classes"])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--task", choices=["classify", "tag"], default="classify")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--labels", type=int, default=1000)
    parser.add_argument("--keys", type=int, default=60)
    parser.add_argument("--pause", type=float, default=0.25, help="seconds between keys")
    parser.add_argument("--read-all", action="store_true", help="wait for the background reading")
    given, flags = parser.parse_known_args()
    from playwright.sync_api import sync_playwright

    pool, result = harness.read_rows(given.data / "few-labels/banking77/pool.jsonl"), {}
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        rows = ({"text": f"{pool[at % len(pool)]['text']} #{at}"} for at in range(given.rows))
        inbox = harness.write_rows(Path(scratch, "inbox.jsonl"), rows)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        command = [sys.executable, "-m", "foretell", "label", inbox, "--task", given.task, *flags]
        command += ["--out", Path(scratch, "labels.csv"), "--port=0", "--device=cpu"]
        began = time.perf_counter()
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        try:
            url = next(
                found[0]
                for line in server.stderr
                if (found := re.search(r"http://[\d.:]+\d", line))
            )
            page.goto(f"{url}/#label")
            page.locator("#text:not(:empty)").wait_for()
            result["first_text_s"] = time.perf_counter() - began
            page.keyboard.press("g")
            page.locator(".group").first.wait_for()
            result["groups_s"] = time.perf_counter() - began
            labels = [row["label"] for row in pool]
            result["classes"] = label_over_http(url, labels, given.labels, given.task)
            page.goto(url)
            page.locator("#text:not(:empty)").wait_for()
            times = []
            for _ in range(given.keys):
                time.sleep(given.pause)
                page.evaluate(TIMED)
                page.keyboard.press("Enter" if given.task == "tag" else "1")
                times.append(page.evaluate("window.timed"))
            result |= {"median_key_ms": median(times), "slowest_key_ms": max(times)}
            result["was_reading"] = httpx.get(f"{url}/state", trust_env=False).json()["reading"]
            while given.read_all and httpx.get(f"{url}/state", trust_env=False).json()["reading"]:
                time.sleep(1)
            httpx.get(f"{url}/groups", trust_env=False, timeout=600)
        finally:
            server.send_signal(signal.SIGTERM)
            usage = os.wait4(server.pid, 0)[2]
    result["peak_mb"] = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    harness.show(given.task, result)


if __name__ == "__main__":
    main()
