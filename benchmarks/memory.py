"""Peak memory and time of training on very long examples, or on very many options."""

import gzip
import json
import random
import tempfile
from pathlib import Path

import harness

TINY = "--base scratch --tokenizer char --layers 1 --width 32 --heads 2 --steps 3".split()


def reviews(data: Path) -> list[dict[str, str]]:
    with gzip.open(data / "imdb" / "train.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def long_reviews(data: Path, scratch: Path) -> None:
    """A decoder on reviews that fill 1,024 tokens: a batch of 32, then one of 2."""
    longest = sorted(reviews(data), key=lambda review: -len(review["text"]))
    train, valid = (
        harness.write_rows(scratch / "a.jsonl", longest[:34]),
        harness.write_rows(scratch / "b.jsonl", longest[34:35]),
    )
    given = "--valid", valid, "--max-tokens", 1024, "--batch-size", 32, "--steps", 2
    given += "--base", "HuggingFaceTB/SmolLM2-135M"
    run = harness.foretell("train", "classify", train, "--out", scratch / "run", *given)
    harness.show("long reviews", run, "peak_mb", "tokens_per_second")


def made_up_words(count: int, seed: int = 0) -> list[str]:
    draw = random.Random(seed)
    return ["".join(draw.choices("abcdefghij", k=draw.randint(2, 7))) for _ in range(count)]


def train_tiny(name: str, task: str, records: list[dict], scratch: Path, *flags: object) -> None:
    """The last record is for validation."""
    train, valid = (
        harness.write_rows(scratch / "a.jsonl", records[:-1]),
        harness.write_rows(scratch / "b.jsonl", records[-1:]),
    )
    given = "--valid", valid, "--out", scratch / "run", "--overwrite", *TINY, *flags
    harness.show(name, harness.foretell("train", task, train, *given), "peak_mb", "seconds")


def long_sentence(_: Path, scratch: Path) -> None:
    sentences = (made_up_words(count, seed) for seed, count in enumerate([50_000, 9, 9, 9]))
    records = [
        {"tokens": words, "labels": ["B-x" if word[0] == "a" else "O" for word in words]}
        for words in sentences
    ]
    train_tiny("50,000 words", "tag", records, scratch)


def long_cell(_: Path, scratch: Path) -> None:
    counts = enumerate([100_000, 9, 9, 9, 9])
    texts = (" ".join(made_up_words(count, seed))[:500_000] for seed, count in counts)
    records = [{"text": text, "label": "ab"[at % 2]} for at, text in enumerate(texts)]
    train_tiny("500,000 characters", "classify", records, scratch, "--long", "windows")


def many_options(_: Path, scratch: Path) -> None:
    for count in 100, 1000:
        options = [f"{word} {at}" for at, word in enumerate(made_up_words(count))]
        records = [
            {"context": " ".join(made_up_words(9, seed)), "choices": options, "label": seed}
            for seed in range(9)
        ]
        train_tiny(f"{count:,} options", "choose", records, scratch, "--label-base", 0)


def main() -> None:
    every = long_reviews, long_sentence, long_cell, many_options
    cases = {case.__name__: case for case in every}
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    arguments = parser.parse_args()
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
