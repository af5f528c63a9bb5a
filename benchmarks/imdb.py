"""IMDB: train on 24,000 reviews, validate on 500 others, and score the test file beside TF-IDF.

Flags that this does not know go to `foretell train`. With --resume, it goes on in the same --out.
"""

import gzip
import json
import random
from pathlib import Path

import harness

Review = dict[str, str]


def read(path: Path) -> list[Review]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def tf_idf_accuracy(train: list[Review], test: list[Review]) -> float:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    def columns(reviews: list[Review]) -> tuple[list[str], list[str]]:
        return [review["text"] for review in reviews], [review["label"] for review in reviews]

    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    model = make_pipeline(words, LogisticRegression(C=10)).fit(*columns(train))
    return model.score(*columns(test))


def draw(folder: Path, count: int, *, apart_from: Path, to: Path) -> Path:
    """Write so many of the 25,000 training reviews, none of which is in the other file."""
    seen = {review["text"] for review in read(apart_from)}
    others = [review for review in read(folder / "train.jsonl.gz") if review["text"] not in seen]
    with gzip.open(to, "wt", encoding="utf-8") as file:
        for review in random.Random(0).sample(others, count):
            print(json.dumps(review), file=file)
    return to


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--labels", type=int, default=24_000, help="the reviews to train on")
    parser.add_argument("--out", type=Path, default=Path("runs/imdb"), help="for the files and run")
    arguments, flags = parser.parse_known_args()
    folder, out = arguments.data / "imdb", arguments.out
    out.mkdir(parents=True, exist_ok=True)
    valid = draw(folder, 500, apart_from=folder / "train-1k.jsonl.gz", to=out / "valid.jsonl.gz")
    train = draw(folder, arguments.labels, apart_from=valid, to=out / "train.jsonl.gz")
    test = folder / "test-2k.jsonl.gz"

    run = harness.foretell(
        "train", "classify", train, "--valid", valid, "--out", out / "run", *flags
    )
    shown = "accuracy", "accuracy_interval"
    harness.show("validation", run["valid"] | run, *shown, "rows_used", "seconds", "peak_mb")
    harness.show("test", harness.foretell("eval", out / "run", test), *shown)
    harness.show("tf-idf", {"accuracy": tf_idf_accuracy(read(train), read(test))}, "accuracy")


if __name__ == "__main__":
    main()
