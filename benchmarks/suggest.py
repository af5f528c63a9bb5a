"""Labelling more rows: those that `foretell suggest` picks, against as many drawn at random.

A model trains on a few rows of each Banking77 class. Each side then adds rows from the pool, whose
labels `suggest` never sees, and a new model trains on them all.
"""

import random
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import harness
from harness import Row

import foretell


def trained(run: Path, rows: list[Row], base: str | None, seed: int) -> foretell.Model:
    foretell.train("classify", rows, out=run, base=base, seed=seed, device="cpu")
    return foretell.load(run, device="cpu", precision="auto")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--base")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--per-class", type=int, default=3)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--pool", type=int, help="read only so many rows of the pool")
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    given = parser.parse_args()
    folder = given.data / "few-labels/banking77"
    pool = harness.read_rows(folder / "pool.jsonl")[: given.pool]
    texts = [row["text"] for row in pool]
    by_class, accuracies = defaultdict(list), defaultdict(list)
    for row in harness.read_rows(folder / "train.jsonl"):
        by_class[row["label"]].append(row)

    for seed in given.seeds:
        draw = random.Random(seed)
        start = [row for rows in by_class.values() for row in draw.sample(rows, given.per_class)]
        with tempfile.TemporaryDirectory() as scratch:
            first = trained(Path(scratch, "first"), start, given.base, seed)
            picks = foretell.suggest(first, unlabelled=texts, count=given.count)
            sides = {
                "suggest": [pool[pick["row"] - 1] for pick in picks],
                "random": draw.sample(pool, given.count),
            }
            for side, added in sides.items():
                model = trained(Path(scratch, side), start + added, given.base, seed)
                result = model.evaluate(folder / f"{given.split}.jsonl")
                accuracies[side].append(result["accuracy"])
                harness.show(f"{side}, seed {seed}", result, "accuracy")
    harness.show("mean accuracy", {side: fmean(each) for side, each in accuracies.items()})


if __name__ == "__main__":
    main()
