"""`train tag` with default settings. Flags that it does not know go to `foretell train`."""

import json
import tempfile
from pathlib import Path
from typing import Any

import harness

ENTITIES = {  # the files to train on and to score
    "wnut17": ("wnut17/train.conll", "wnut17/dev.conll"),
    "music": ("entities/music/train.conll", "entities/music/test.conll"),
    "spans": ("spans/banking/train.jsonl", "spans/banking/test.jsonl"),
}


def counted(lines: Path, task: str, scratch: Path) -> Path:
    """Label each character with how often it occurs before, or anywhere else, up to 2."""
    path = scratch / f"{lines.stem}.jsonl"
    with path.open("w", encoding="utf-8") as file:
        for text in lines.read_text("utf-8").splitlines():
            before = [text[:at].count(letter) for at, letter in enumerate(text)]
            counts = before if task == "before" else [text.count(letter) - 1 for letter in text]
            labels = "".join(str(min(2, count)) for count in counts)
            file.write(json.dumps({"text": text, "labels": labels}) + "\n")
    return path


def calibration_error(result: dict[str, Any]) -> float:
    """The mean gap between confidence and the share that is right, over the bins of `eval`."""
    bins = result["reliability"]
    gaps = sum(it["count"] * abs(it["predicted"] - it["actual"]) for it in bins)
    return gaps / max(1, sum(it["count"] for it in bins))


def main() -> None:
    parser = harness.parser(__doc__)
    tasks = ["before", "before-after", *ENTITIES]
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    arguments, flags = parser.parse_known_args()
    for task in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            train, test = (
                arguments.data / ENTITIES[task][at]
                if task in ENTITIES
                else counted(
                    arguments.data / f"course/lettercounting-{it}.txt", task, Path(scratch)
                )
                for at, it in enumerate(("train", "dev"))
            )
            run = harness.foretell("train", "tag", train, "--out", Path(scratch, "run"), *flags)
            result = harness.foretell("eval", Path(scratch, "run"), test)
        result |= {"seconds": run["seconds"], "calibration_error": calibration_error(result)}
        result["reported"] = harness.reported(run, "entity_f1" if task in ENTITIES else "accuracy")
        entity = (f"entity_{name}" for name in ("precision", "recall", "f1"))
        shown = "calibration_error", "reported", "seconds"
        harness.show(task, result, "examples", "accuracy", *entity, *shown)


if __name__ == "__main__":
    main()
