"""What class names, unlabelled text and an earlier run add to a classifier.

Each case is trained with no other flag, and scored on its set's test file. Flags that this does
not know go to `foretell train`, except in five-draws.
"""

import csv
import gzip
import json
import random
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import harness
from few_labels import Rows, read, tf_idf

import foretell

CASES = "names two ten sst2 emotion month-two five-draws".split()


def write(path: Path, rows: Rows) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def first_of_each_class(rows: Rows, count: int) -> Rows:
    seen, kept = Counter[str](), []
    for row in rows:
        seen[row["label"]] += 1
        kept += [row] * (seen[row["label"]] <= count)
    return kept


def five_draws(banking: Path, split: str) -> None:
    """Set names alone beside rows for two of five classes, and text that is 80% one class."""
    rows, pool, test = (read(banking / f"{name}.jsonl") for name in ("train", "pool", split))
    for draw in range(5):
        names = random.Random(draw).sample(sorted({row["label"] for row in rows}), 5)
        common, *rare = ([row["text"] for row in pool if row["label"] == name] for name in names)
        skewed = common + [text for texts in rare for text in texts[: len(common) // 16]]
        sides: dict[str, Any] = {
            "names": {},
            "some rows": {"data": [row for row in rows if row["label"] in names[:2]]},
            "skewed text": {"unlabelled": skewed},
        }
        scored, result = [row for row in test if row["label"] in names], {}
        for side, given in sides.items():
            model = foretell.train("classify", classes=names, device="cpu", **given)
            result[side] = model.evaluate(scored)["accuracy"]
        harness.show(f"five-draws {draw}", result, *result)


def main(scratch: Path) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--sides", nargs="+", default=["without", "with"])
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    given, flags = parser.parse_known_args()
    banking, runs = given.data / "few-labels/banking77", given.keep or scratch
    rows = read(banking / "train.jsonl")
    names = sorted({row["label"] for row in rows})

    def run(name: str, test: Path, *arguments: Any) -> Path:
        out, started = runs / name.replace(" ", "-"), time.perf_counter()
        summary = harness.foretell("train", "classify", *arguments, "--out", out, *flags)
        result = {"seconds": time.perf_counter() - started, "peak_mb": summary["peak_mb"]}
        result |= {"reported": summary["valid"].get("accuracy")}
        result |= {"unlabelled": summary.get("unlabelled")}
        result |= {"accuracy": harness.foretell("eval", out, test)["accuracy"]}
        harness.show(name, result, *result)
        return out

    for case in given.cases:
        folder = banking.with_name(case) if case in ("sst2", "emotion") else banking
        test, train = folder / f"{given.split}.jsonl", folder / "train.jsonl"
        if case == "five-draws":
            five_draws(banking, given.split)
            continue
        if case == "month-two":  # every eighth class comes later
            early = [row for row in rows if row["label"] not in names[::8]]
            first, second = runs / "67-classes", runs / "77-classes"
            train_with = partial(harness.foretell, "train", "classify", *flags)
            train_with(write(scratch / "67.jsonl", early), "--out", first)
            train_with(train, "--base", first, "--out", second)
            result = harness.foretell("compare", test, first, second)
            for it in *result["models"], *result["differences"]:
                harness.show(case, it, "model", "accuracy", "difference", "shared")
            continue
        data, pool = [train], banking / "pool.jsonl"
        if case == "names":
            (listed := scratch / "classes.txt").write_text("\n".join(names))
            data = ["--classes", listed]
        elif case == "two":
            data = [write(scratch / "two.jsonl", first_of_each_class(rows, 2))]
        elif case == "sst2":  # Foretell passes over the texts that have a label already
            with gzip.open(given.data / "glue/sst2-train.tsv.gz", "rt", encoding="utf-8") as file:
                table = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
                pool = write(scratch / "sst2.jsonl", [{"text": row["text"]} for row in table])
        elif case == "emotion":  # it has no other spare text
            pool = folder / {"test": "valid.jsonl", "valid": "test.jsonl"}[given.split]
        if case != "names":
            print(case, "tf-idf", tf_idf(read(data[0]), read(test)), flush=True)
        for seed in given.seeds:
            for side in given.sides:
                more = ["--unlabelled", pool] * (side == "with")
                run(f"{case} {side} {seed}", test, *data, *more, "--seed", seed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
