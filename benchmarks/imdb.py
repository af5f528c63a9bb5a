"""IMDB from few labels: test accuracy beside TF-IDF, or a decoder's recipes on other reviews.

Flags that this does not know go to `foretell train`.
"""

import gzip
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import harness

CUE = "--prompt", "Overall, the sentiment of this review is"
WORDS = "--label-words", "pos=positive,neg=negative"
SMALL_BASE = "distilbert/distilgpt2"
RECIPES = {
    "head-tail": (),
    "cut": ("--long", "head", "--max-tokens", 256),
    "ulmfit": ("--recipe", "ulmfit"),
}


def read(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def tf_idf(train: list[dict[str, str]], test: list[dict[str, str]]) -> dict[str, Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    model = make_pipeline(words, LogisticRegression(C=10))
    model.fit([it["text"] for it in train], [it["label"] for it in train])
    return {"accuracy": model.score([it["text"] for it in test], [it["label"] for it in test])}


def drawn(folder: Path, count: int, *, apart_from: Path, to: Path) -> Path:
    """Write so many of the 25,000 training reviews, none of which is in the other file."""
    seen = {review["text"] for review in read(apart_from)}
    others = [review for review in read(folder / "train.jsonl.gz") if review["text"] not in seen]
    with gzip.open(to, "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(it) + "\n" for it in random.Random(0).sample(others, count))
    return to


def held_out(folder: Path, scratch: Path) -> Path:
    train = folder / "train-1k.jsonl.gz"
    return drawn(folder, 500, apart_from=train, to=scratch / "valid.jsonl.gz")


def compare(name: str, folder: Path, scratch: Path, flags: list[str]) -> dict[str, Any]:
    train, valid = folder / "train-1k.jsonl.gz", held_out(folder, scratch)
    if name == "tf-idf":
        return tf_idf(read(train), read(valid))
    if name == "zero-shot":
        return harness.foretell("eval", SMALL_BASE, valid, "--task", "classify", *CUE, *WORDS)
    given = "--base", SMALL_BASE, "--valid", valid, *CUE, *WORDS, *RECIPES[name], *flags
    run = harness.foretell("train", "classify", train, "--out", scratch / name, *given)
    return run["valid"] | {"seconds": run["seconds"]}


def headline(folder: Path, scratch: Path, flags: list[str], labels: int | None) -> dict[str, Any]:
    train, test, out = folder / "train-1k.jsonl.gz", folder / "test-2k.jsonl.gz", scratch / "run"
    if labels:
        valid = held_out(folder, scratch)
        train = drawn(folder, labels, apart_from=valid, to=scratch / "train.jsonl.gz")
        flags = ["--valid", str(valid), *flags]
    run = harness.foretell("train", "classify", train, "--out", out, *flags)
    print(f"{run['settings']['base']}, {run['peak_mb']:.0f} MB", flush=True)
    harness.show("validation", run["valid"] | run, "accuracy", "accuracy_interval", "rows_used")
    harness.show("tf-idf", tf_idf(read(train), read(test)), "accuracy")
    return harness.foretell("eval", out, test) | {"seconds": run["seconds"]}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--compare", nargs="+", choices=[*RECIPES, "zero-shot", "tf-idf"])
    parser.add_argument("--prompted", action="store_true", help="a decoder, with label words")
    parser.add_argument("--labels", type=int, help="train on so many, and validate on 500 others")
    arguments, flags = parser.parse_known_args()
    flags += [*CUE, *WORDS] if arguments.prompted else []
    folder = arguments.data / "imdb"
    for name in arguments.compare or ["default"]:
        with tempfile.TemporaryDirectory() as scratch:
            if arguments.compare:
                result = compare(name, folder, Path(scratch), flags)
            else:
                result = headline(folder, Path(scratch), flags, arguments.labels)
        harness.show(name, result, "accuracy", "accuracy_interval", "loss", "seconds")


if __name__ == "__main__":
    main()
