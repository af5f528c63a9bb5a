"""What class names and unlabelled text give a classifier.

Each case is trained without and with --unlabelled, and scored on its set's test file. Flags that
this does not know go to `foretell train`.
"""

import csv
import gzip
import tempfile
import time
from collections import Counter
from pathlib import Path

import harness
from few_labels import tf_idf
from harness import Row

CASES = {"names": "banking77", "two": "banking77", "ten": "banking77"}  # and each one's set
CASES |= {"sst2": "sst2", "emotion": "emotion"}


def first_of_each_class(rows: list[Row], count: int) -> list[Row]:
    seen, kept = Counter[str](), []
    for row in rows:
        seen[row["label"]] += 1
        if seen[row["label"]] <= count:
            kept.append(row)
    return kept


def unlabelled_file(data: Path, name: str, scratch: Path) -> Path:
    if name != "sst2":  # emotion has no spare text but its validation file
        return data / "few-labels" / name / ("valid.jsonl" if name == "emotion" else "pool.jsonl")
    # Foretell passes over the texts that have a label already.
    with gzip.open(data / "glue/sst2-train.tsv.gz", "rt", encoding="utf-8") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return harness.write_rows(scratch / "texts.jsonl", [{"text": row["text"]} for row in rows])


def measure(test: Path, *arguments: object) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        run = harness.foretell("train", "classify", *arguments, "--out", out)
        result = {"seconds": time.perf_counter() - started, "peak_mb": run["peak_mb"]}
        result["unlabelled"] = run.get("unlabelled")
        return {"accuracy": harness.foretell("eval", out, test)["accuracy"]} | result


def main(scratch: Path) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", default=["0"])
    given, flags = parser.parse_known_args()
    for case in given.cases:
        folder = given.data / "few-labels" / CASES[case]
        rows, test = harness.read_rows(folder / "train.jsonl"), folder / "test.jsonl"
        if case == "names":
            classes = scratch / "classes.txt"
            classes.write_text("\n".join(sorted({row["label"] for row in rows})), encoding="utf-8")
            labelled = ["--classes", classes]
        else:
            rows = first_of_each_class(rows, 2) if case == "two" else rows
            labelled = [harness.write_rows(scratch / "train.jsonl", rows)]
            harness.show(case, {"tf-idf": tf_idf(rows, harness.read_rows(test))})
        texts = unlabelled_file(given.data, CASES[case], scratch)
        for seed in given.seeds:
            for side, extra in ("without", []), ("with", ["--unlabelled", texts]):
                result = measure(test, *labelled, *extra, "--seed", seed, *flags)
                harness.show(f"{case}, {side}, seed {seed}", result)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
