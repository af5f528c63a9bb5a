"""Labelling more rows: those that `foretell suggest` picks, beside as many drawn at random.

A model trains on a few rows of each class. Each side then adds rows from the pool, whose labels
`suggest` never sees, and a new model trains on them all. Flags that this does not know go to
`foretell train`.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import harness

Rows = list[dict[str, str]]


def read(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def written(path: Path, rows: Rows) -> Path:
    path.write_text(json.dumps(rows), encoding="utf-8")
    return path


def trained(run: Path, rows: Rows, flags: list[str]) -> Path:
    data = written(run.with_suffix(".json"), rows)
    harness.foretell("train", "classify", data, "--out", run, *flags)
    return run


def suggested(run: Path, pool: Rows, count: int) -> Rows:
    path = written(run.with_name("pool.json"), [{"text": row["text"]} for row in pool])
    command = "-m", "foretell", "suggest", run, path, f"--count={count}", "--device=cpu", "--json"
    picked = json.loads(subprocess.check_output([sys.executable, *command]))
    return [pool[it["row"] - 1] for it in picked]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--per-class", type=int, default=3)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--pool", type=int, help="read only so many rows of the pool")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    given, flags = parser.parse_known_args()
    folder = given.data / "few-labels" / "banking77"
    pool, members = read(folder / "pool.jsonl")[: given.pool], defaultdict(list)
    for row in read(folder / "train.jsonl"):
        members[row["label"]].append(row)
    accuracies = defaultdict(list)
    for seed in given.seeds:
        draw, seeded = random.Random(seed), [f"--seed={seed}", *flags]
        start = [row for rows in members.values() for row in draw.sample(rows, given.per_class)]
        with tempfile.TemporaryDirectory() as scratch:
            first = trained(Path(scratch, "first"), start, seeded)
            sides = {
                "suggest": suggested(first, pool, given.count),
                "random": draw.sample(pool, given.count),
            }
            for side, added in sides.items():
                run = trained(Path(scratch, side), start + added, seeded)
                result = harness.foretell("eval", run, folder / f"{given.split}.jsonl")
                accuracies[side].append(result["accuracy"])
                harness.show(f"{side} {seed}", result, "accuracy")
    means = {side: fmean(each) for side, each in accuracies.items()}
    means["difference"] = means["suggest"] - means["random"]
    harness.show("mean accuracy", means, *means)


if __name__ == "__main__":
    main()
