"""How long a short text waits, and what memory the server takes, beside requests at its limits.

Each load goes to a fresh server. The wait is the whole latency of short texts that are sent one at
a time, as a share of the time that the model takes for two full windows. It should stay under 1,
and the peak memory under twice the idle server's. Give runs or ONNX exports, of any task.
"""

import argparse
import http.client
import json
import random
import socket
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from serving import started

WORDS = "Omar flew from Lisbon to Seoul on Friday, and his new card has not arrived.".split()


def text(characters: int) -> str:
    return " ".join(random.Random(0).choices(WORDS, k=characters // 3))[:characters]


def record(example: Any, characters: int, options: int = 2) -> Any:
    """Return a record of the example's shape, with about so many characters."""
    if isinstance(example, str):
        return text(characters)
    if "choices" in example:
        choices = [f"word {number}" for number in range(options)]
        return {"context": text(characters - len("".join(choices))), "choices": choices}
    return dict.fromkeys(example, text(characters // 2))


def loads(example: Any) -> dict[str, list[list[Any]]]:
    """Return each load's requests."""
    found = {
        "one text of 390 KB": [[record(example, 390_000)]],
        "four of 2 MB, in five texts each": [[record(example, 398_000)] * 5] * 4,
        "four of 2 MB, in 1,000 texts each": [[record(example, 1940)] * 1000] * 4,
        "four of 2 MB, in one text each": [[record(example, 1_999_000)]] * 4,
    }
    if "choices" in example:
        found["four of 2 MB, 1,000 options a text"] = [[record(example, 15_000, 1000)] * 100] * 4
    return found


def two_windows(run: Path) -> tuple[float, Any]:
    """Return the seconds of two full windows in one pass, and a record that the model takes."""
    import foretell
    from foretell.options import Framing, Reading
    from foretell.server.shapes import shape_of

    model = foretell.load(run, device="cpu")
    predictor, times = model._predictor(model.task, Framing()), []
    codec, example = predictor.codec, shape_of(predictor.codec).example
    (chunk,) = codec.chunks([record(example, 20 * codec.window)] * 2, Reading(), 2)
    packed = codec.in_windows(codec.encode(chunk.inputs).packed)
    longest = packed.take(packed.ids.sizes.argsort()[-2:])
    for _ in range(3):
        began = time.perf_counter()
        predictor.engine(longest)
        times.append(time.perf_counter() - began)
    print(f"{run.name}: two windows, {longest.tokens} tokens, take {1000 * min(times):.0f} ms")
    return min(times), example


def post(connection: http.client.HTTPConnection, body: bytes) -> int:
    connection.request("POST", "/predict", body)
    reply = connection.getresponse()
    reply.read()
    return reply.status


def measure(run: Path, example: Any, requests: list[list[Any]], seconds: float) -> tuple:
    """Return the short texts' latencies, the idle and peak memory, and each request's status."""
    short, *bodies = (json.dumps({"texts": texts}).encode() for texts in [[example], *requests])
    with started("-m", "foretell", "serve", run, "--device", "cpu") as (port, process):
        own, *others = (http.client.HTTPConnection("127.0.0.1", port) for _ in [short, *bodies])
        with closing(own), ThreadPoolExecutor(len(bodies) + 1) as pool:
            for _ in range(5):
                post(own, short)
            sizes, latencies = [process.memory_info().rss], []
            replies = [pool.submit(post, *each) for each in zip(others, bodies, strict=True)]
            ends = time.perf_counter() + seconds

            def watch() -> None:
                while time.perf_counter() < ends and wait(replies, 0.01, FIRST_EXCEPTION).not_done:
                    sizes.append(process.memory_info().rss)

            watching = pool.submit(watch)
            while not (latencies and watching.done()):
                sent = time.perf_counter()
                assert post(own, short) == 200
                latencies.append(time.perf_counter() - sent)
                time.sleep(random.uniform(0, 0.2))
            statuses = [reply.result() if reply.done() else "unfinished" for reply in replies]
            for connection in others:  # the server drops the work of a client that has gone
                with suppress(OSError):
                    connection.sock.shutdown(socket.SHUT_RDWR)
    return latencies, sizes[0], max(sizes), statuses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=60, help="the most for each load")
    given = parser.parse_args()
    for run in given.runs:
        allowed, example = two_windows(run)
        for name, requests in loads(example).items():
            latencies, idle, peak, statuses = measure(run, example, requests, given.seconds)
            median, longest = np.percentile(latencies, [50, 100]) / allowed
            print(
                f"  {name}: {statuses}. Wait {median:.2f} median, {longest:.2f} longest of "
                f"{len(latencies)} ({1000 * max(latencies):.0f} ms). "
                f"Memory {peak / idle:.2f} times {idle / 1e6:.0f} MB.",
                flush=True,
            )


if __name__ == "__main__":
    main()
