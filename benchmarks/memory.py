"""Peak memory of training on very long examples, or on very many options."""

import argparse
import random
import tempfile
from pathlib import Path

import harness

TINY = "--base scratch --tokenizer char --layers 1 --width 32 --heads 2 --steps 3".split()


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
    harness.show(name, harness.foretell("train", task, train, *given), "peak_mb")


def long_sentence(scratch: Path) -> None:
    sentences = (made_up_words(count, seed) for seed, count in enumerate([50_000, 9, 9, 9]))
    records = [
        {"tokens": words, "labels": ["B-x" if word[0] == "a" else "O" for word in words]}
        for words in sentences
    ]
    train_tiny("50,000 words", "tag", records, scratch)


def long_cell(scratch: Path) -> None:
    counts = enumerate([100_000, 9, 9, 9, 9])
    texts = (" ".join(made_up_words(count, seed))[:500_000] for seed, count in counts)
    records = [{"text": text, "label": "ab"[at % 2]} for at, text in enumerate(texts)]
    train_tiny("500,000 characters", "classify", records, scratch, "--long", "windows")


def many_options(scratch: Path) -> None:
    for count in 100, 1000:
        options = [f"{word} {at}" for at, word in enumerate(made_up_words(count))]
        records = [
            {"context": " ".join(made_up_words(9, seed)), "choices": options, "label": seed}
            for seed in range(9)
        ]
        train_tiny(f"{count:,} options", "choose", records, scratch, "--label-base", 0)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for case in long_sentence, long_cell, many_options:
        with tempfile.TemporaryDirectory() as scratch:
            case(Path(scratch))


if __name__ == "__main__":
    main()
