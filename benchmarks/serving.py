"""`foretell serve` against a plain FastAPI route around transformers' pipeline, on its export.

Each client sends one text at a time over its own connection. The peer's route is written both
ways: "def" runs requests in threads, and "async def" one after another. The quicker is compared.
Flags that this script does not know, such as --precision, go to `foretell serve`.
With --serve, Foretell serves that export of the run.
"""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import harness
import numpy as np
import psutil

ROUTES = {"foretell": "/predict", "def": "/def", "async def": "/async"}


def run_peer(exported: str, port: int) -> None:
    import fastapi
    import transformers
    import uvicorn

    pipeline = transformers.pipeline("text-classification", exported, device="cpu")
    app = fastapi.FastAPI()

    @app.post("/def")
    def threaded(body: dict[str, list[str]]) -> list[dict[str, Any]]:
        return [
            {
                "label": each[0]["label"],
                "probabilities": {top["label"]: top["score"] for top in each},
            }
            for each in pipeline(body["texts"], top_k=None, truncation=True)
        ]

    @app.post("/async")
    async def serial(body: dict[str, list[str]]) -> list[dict[str, Any]]:
        return threaded(body)

    uvicorn.run(app, port=port, log_level="warning")


@contextmanager
def started(*arguments: object) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, *map(str, arguments), "--port", str(port)]) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()


def load(port: int, route: str, texts: list[str], clients: int) -> tuple[float, list, list]:
    """Return the seconds that it took, each latency, and each answer. Any error ends the run."""
    waiting, latencies, answers = iter(range(len(texts))), [], [None] * len(texts)

    def client(_: int) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for at in waiting:
                body, sent = json.dumps({"texts": [texts[at]]}).encode(), time.perf_counter()
                connection.request("POST", route, body, {"Content-Type": "application/json"})
                reply = connection.getresponse()
                assert reply.status == 200, (route, reply.status, reply.read())
                (answers[at],) = json.load(reply)
                latencies.append(time.perf_counter() - sent)

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return time.perf_counter() - began, latencies, answers


def agreement(answers: list[dict], expected: list[dict]) -> str:
    pairs = list(zip(answers, expected, strict=True))
    same = sum(a["label"] == b["label"] for a, b in pairs)
    gap = max(
        abs(a["probabilities"][k] - p) for a, b in pairs for k, p in b["probabilities"].items()
    )
    return f"{same} of {len(pairs)} labels as predict's, probabilities within {gap:.1e}"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path, help="a classifier of single texts")
    parser.add_argument("--serve", type=Path, help="an ONNX export to serve in place of the run")
    parser.add_argument("--file", default="few-labels/banking77/valid.jsonl")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--requests", type=int, default=160, help="for each side in each round")
    parser.add_argument("--rounds", type=int, default=2)
    given, flags = parser.parse_known_args()
    import foretell

    rows = harness.read_rows(given.data / given.file)
    everything = np.random.default_rng(0).permutation([row["text"] for row in rows]).tolist()
    texts, model = everything[: given.requests], foretell.load(given.run, device="cpu")
    expected = model.predict(texts)
    with tempfile.TemporaryDirectory() as exported, ExitStack() as servers:
        model.export(exported)
        del model
        command = "-m", "foretell", "serve", given.serve or given.run, "--device", "cpu", *flags
        port, _ = servers.enter_context(started(*command))
        peer, _ = servers.enter_context(started(__file__, "--peer", exported))
        runs: dict[str, list] = {side: [] for side in ROUTES}
        for some in [everything[-given.clients :], *[texts] * given.rounds]:  # the first warms up
            for side, route in ROUTES.items():
                at = port if side == "foretell" else peer
                runs[side].append(load(at, route, some, given.clients))
        speeds = {}
        for side, (_, *rounds) in runs.items():
            seconds, latencies, answers = zip(*rounds, strict=True)
            speeds[side] = len(texts) * len(rounds) / sum(seconds)
            median, p99 = 1000 * np.percentile(latencies, [50, 99])
            print(
                f"{side}: {speeds[side]:.1f} texts a second; latency {median:.0f} ms median, "
                f"{p99:.0f} ms p99; {agreement(answers[-1], expected)}"
            )
        print(f"ratio {speeds.pop('foretell') / max(speeds.values()):.2f}", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--peer", exported, "--port", port]:
            run_peer(exported, int(port))
        case _:
            main()
