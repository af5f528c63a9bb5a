"""What the labelling page's picks are worth, beside rows drawn at random.

A data set's own labels answer the page through its HTTP routes, with no class named at the start.
A model then trains on the first rows that it picked, and another on random rows. Flags that this
does not know go to `foretell train`.
"""

import random
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import harness
import httpx
from harness import Row

from foretell.annotation.routes import application
from foretell.annotation.session import Session
from foretell.api.annotating import opened_store, started
from foretell.api.serving import listening
from foretell.data.tag.entities import spans_of
from foretell.data.tag.records import read_sequences
from foretell.options import Reading
from foretell.options.calls import Label
from foretell.server.connections import Server, local_only

SETS = {  # the unlabelled files, and the test file
    "banking77": (["few-labels/banking77/pool.jsonl"], "few-labels/banking77/test.jsonl"),
    "emotion": (
        ["few-labels/emotion/train.jsonl", "few-labels/emotion/valid.jsonl"],
        "few-labels/emotion/test.jsonl",
    ),
    "music": (
        ["entities/music/train.conll", "entities/music/dev.conll"],
        "entities/music/test.conll",
    ),
}


def read(path: Path) -> list[Row]:
    if path.suffix == ".jsonl":
        return harness.read_rows(path)
    sentences = read_sequences(path, Reading(), labels=True)
    return [{"text": row.raw, "spans": spans_of(row.labels, row.offsets)} for row in sentences]


@contextmanager
def client_of(session: Session) -> Iterator[httpx.Client]:
    server = Server(local_only(application(session, None), "127.0.0.1"))
    with listening("127.0.0.1", 0) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, trust_env=False, timeout=600) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def chosen(pool: list[Row], count: int, options: Label, pace: int) -> Path:
    texts = [{"text": row["text"]} for row in pool]
    with opened_store(texts, options) as store, started(texts, store, options) as session:
        with client_of(session) as client:
            state = client.get("state").json()
            while state["reading"]:  # as it would have by the time that a person got far
                threading.Event().wait(1)
                state = client.get("state").json()
            while state["train"] < count:
                row = pool[int(state["current"]["row"]) - 1]
                answer = {"spans": row["spans"]} if "spans" in row else {"labels": [row["label"]]}
                action = {"action": "label", "version": state["version"], **answer}
                state = client.post("action", json=action).raise_for_status().json()
                if state["train"] % pace == 0:
                    client.get("progress")  # which waits for the probe
    return Path(options.out)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("name", choices=SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--chosen", type=int, default=400)
    parser.add_argument("--random", nargs="*", type=int, default=[800])
    parser.add_argument("--pool", type=int, help="read only so many rows of the pool")
    parser.add_argument("--pace", type=int, default=5, help="labels between waits for the probe")
    given, flags = parser.parse_known_args()
    sources, test = SETS[given.name]
    pool = [row for source in sources for row in read(given.data / source)][: given.pool]
    task, metric = ("tag", "entity_f1") if "spans" in pool[0] else ("classify", "accuracy")
    scores = defaultdict(list)
    for seed in given.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            folder, files = Path(scratch), {}
            options = Label(out=folder / "chosen.jsonl", task=task, seed=seed, device="cpu")
            if given.chosen:
                files[f"{given.chosen} chosen"] = chosen(pool, given.chosen, options, given.pace)
            for count in given.random:
                rows = random.Random(seed).sample(pool, count)
                files[f"{count} random"] = harness.write_rows(
                    folder / f"random-{count}.jsonl", rows
                )
            for side, file in files.items():
                run = file.with_suffix("")
                harness.foretell("train", task, file, "--out", run, f"--seed={seed}", *flags)
                scores[side].append(score(run, file, read(given.data / test), metric))
                harness.show(f"{side}, seed {seed}", {metric: scores[side][-1]})
    means = {side: fmean(each) for side, each in scores.items()}
    harness.show(f"mean {metric}", means)


def score(run: Path, trained: Path, test: list[Row], metric: str) -> float:
    """A test row in a class that the model never saw counts as a mistake."""
    known = {row.get("label") for row in read(trained)}
    rows = [row for row in test if row.get("label") in known]
    file = harness.write_rows(run.with_name("test.jsonl"), rows)
    result = harness.foretell("eval", run, file, "--precision=auto")
    return result[metric] * len(rows) / len(test)


if __name__ == "__main__":
    main()
