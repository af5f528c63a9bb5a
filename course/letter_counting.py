"""Train a Transformer to count, at each character of a line, that character's other occurrences."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from transformer import STEPS, LetterCountingExample, decode, train_classifier
from utils import alphabet_index, built_in_text, find_data, read_lines, write_json

LINE_LENGTH = 20
TRAIN, DEV = Path("data/lettercounting-train.txt"), Path("data/lettercounting-dev.txt")


def count_letters(line: str, task: str) -> np.ndarray:
    """How often each character occurs before it (BEFORE) or anywhere else, capped at 2."""
    if task == "BEFORE":
        counts = [line[:index].count(character) for index, character in enumerate(line)]
    else:
        counts = [line.count(character) - 1 for character in line]
    return np.minimum(counts, 2.0)


def make_examples(lines: Sequence[str], task: str) -> list[LetterCountingExample]:
    vocab_index = alphabet_index()
    return [LetterCountingExample(line, count_letters(line, task), vocab_index) for line in lines]


def load_lines(given: Path | None, default: Path, stand_in: slice) -> list[str]:
    if path := find_data(given, default):
        return read_lines(path, LINE_LENGTH)
    text = built_in_text()
    ends = range(LINE_LENGTH, len(text), LINE_LENGTH)
    return [text[end - LINE_LENGTH : end] for end in ends][stand_in]


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--task", choices=["BEFORE", "BEFOREAFTER"], default="BEFORE", help="default: BEFORE")
    add("--train", type=Path, help=f"default: {TRAIN}")
    add("--dev", type=Path, help=f"default: {DEV}")
    add("--output_bundle_path", type=Path, default="classifier-output.json", help="results file")
    add("--layers", type=int, default=1, help="default: 1")
    add("--no-positions", action="store_true", help="leave out the positional encoding")
    add("--steps", type=int, default=STEPS, help=f"default: {STEPS}")
    add("--seed", type=int, default=0, help="default: 0")
    args = parser.parse_args(arguments)
    if min(args.layers, args.steps) < 1:
        parser.error("--layers and --steps must be at least 1")
    return args


def main(arguments: Sequence[str] | None = None) -> None:
    args = parse_arguments(arguments)
    train = make_examples(load_lines(args.train, TRAIN, stand_in=slice(-1000)), args.task)
    dev = make_examples(load_lines(args.dev, DEV, stand_in=slice(-1000, None)), args.task)
    print(f"Training on {len(train):,} lines for {args.steps:,} steps.", flush=True)
    model = train_classifier(args, train, dev)

    print("\nThe first dev examples, with their attention maps in plots/:")
    decode(model, dev[:5], do_print=True, do_plot_attn=True, do_attention_normalization_test=True)
    print(f"\nThe first {len(train[:100])} training examples:")
    train_accuracy = decode(model, train[:100])
    print(f"\nAll {len(dev):,} dev examples:")
    dev_accuracy = decode(model, dev)
    results = {"train_accuracy": train_accuracy, "dev_accuracy": dev_accuracy}
    write_json(args.output_bundle_path, results)


if __name__ == "__main__":
    main()
