"""Train a character language model, check that it is one, and report its perplexity."""

import argparse
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from transformer_lm import STEPS, TRAINING_SECONDS, LanguageModel, UniformLanguageModel, train_lm
from utils import ALPHABET, alphabet_index, built_in_text, find_data, read_lines, write_json

TRAIN, DEV = Path("data/text8-100k.txt"), Path("data/text8-dev.txt")
CONTEXTS = "", " ", " the cat ", "a context that is longer than the window " * 20
SEQUENCES = "s", "sat", " and then a sequence that crosses into the next window"
LEAST_PERPLEXITY = 3.5  # below this, the course suspects that a model sees what it predicts


def is_sane(model: LanguageModel, sequence: str, context: str) -> bool:
    """Whether the sequence's score is a log-probability, and the sum of its characters' scores."""
    whole = model.get_log_prob_sequence(sequence, context)
    parts = sum(
        model.get_next_char_log_probs(context + sequence[:index])[ALPHABET.index(character)]
        for index, character in enumerate(sequence)
    )
    return bool(whole <= 0 and abs(whole - parts) <= 1e-3)


def normalizes(model: LanguageModel, context: str) -> bool:
    """Whether the next character's probabilities sum to 1, by both methods."""
    at_once = model.get_next_char_log_probs(context)
    one_by_one = [model.get_log_prob_sequence(character, context) for character in ALPHABET]
    return all(abs(np.exp(log_probs).sum() - 1) <= 0.01 for log_probs in (at_once, one_by_one))


def evaluate(model: LanguageModel, text: str) -> dict[str, float]:
    log_prob = model.get_log_prob_sequence(text, " ")
    perplexity = math.exp(-log_prob / len(text))
    return {
        "sane": all(
            is_sane(model, sequence, context) for sequence in SEQUENCES for context in CONTEXTS
        ),
        "normalizes": all(normalizes(model, context) for context in CONTEXTS),
        "range": perplexity >= LEAST_PERPLEXITY,
        "log_prob": log_prob,
        "avg_log_prob": log_prob / len(text),
        "perplexity": perplexity,
    }


def load_text(given: Path | None, default: Path, stand_in: slice) -> str:
    path = find_data(given, default)
    return " ".join(read_lines(path)) if path else built_in_text()[stand_in]


def duration(text: str) -> float:
    """Return the seconds in a time such as 90, 90s, 2m or 1h."""
    match = re.fullmatch(r"(\d*\.?\d+) *(s|sec|m|min|h|)", text.strip().lower())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text} is not a duration such as 90s or 2m")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1], 1)


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", choices=["UNIFORM", "NEURAL"], default="UNIFORM", help="default: UNIFORM")
    add("--train_path", type=Path, help=f"default: {TRAIN}")
    add("--dev_path", type=Path, help=f"default: {DEV}")
    add("--output_bundle_path", type=Path, default="output.json", help="results file")
    add("--steps", type=int, default=STEPS, help=f"default: {STEPS}")
    time_help = f"the longest to train; default: {TRAINING_SECONDS}s"
    add("--time", type=duration, default=TRAINING_SECONDS, help=time_help)
    add("--seed", type=int, default=0, help="default: 0")
    args = parser.parse_args(arguments)
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    return args


def main(arguments: Sequence[str] | None = None) -> None:
    args = parse_arguments(arguments)
    train_text = load_text(args.train_path, TRAIN, stand_in=slice(100_000))
    dev_text = load_text(args.dev_path, DEV, stand_in=slice(-20_000, None))
    model: LanguageModel = UniformLanguageModel(len(ALPHABET))
    if args.model == "NEURAL":
        model = train_lm(args, train_text, dev_text, alphabet_index())
    results = evaluate(model, dev_text)
    print("=====Results=====")
    print(json.dumps(results, indent=2))
    write_json(args.output_bundle_path, results)


if __name__ == "__main__":
    main()
