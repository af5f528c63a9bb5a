"""Perplexity after one minute on 100,000 characters of text8, against a Kneser-Ney 7-gram."""

import math
import tempfile
from collections import Counter, defaultdict

import harness

ORDER, DISCOUNT, ALPHABET = 7, 0.85, 27


def kneser_ney_perplexity(train: str, test: str) -> float:
    followers: dict[str, Counter[str]] = defaultdict(Counter)
    grams = [train[at : at + ORDER] for at in range(len(train) - ORDER + 1)]
    for _ in range(ORDER):
        for gram in grams:
            followers[gram[:-1]][gram[-1]] += 1
        grams = [gram[1:] for gram in set(grams)]  # lower orders count distinct extensions

    log_prob, text = 0.0, " " + test
    for at in range(1, len(text)):
        probability = 1 / ALPHABET
        for length in range(min(ORDER, at + 1)):
            if seen := followers.get(text[at - length : at]):
                kept = max(0, seen[text[at]] - DISCOUNT)
                probability = (kept + DISCOUNT * len(seen) * probability) / seen.total()
        log_prob += math.log(probability)
    return math.exp(-log_prob / len(test))


def main() -> None:
    folder = harness.parser(__doc__).parse_args().data / "course"
    train = folder / "text8-100k.txt"
    with tempfile.TemporaryDirectory() as out:
        harness.foretell("train", "lm", train, "--time", "60s", "--out", out)
        for test in folder / "text8-dev.txt", folder / "text8-valid-50k.txt":
            ours = harness.foretell("eval", out, test)["perplexity"]
            peer = kneser_ney_perplexity(train.read_text("utf-8"), test.read_text("utf-8"))
            print(f"{test.name}: foretell {ours:.3f}, 7-gram {peer:.3f}")


if __name__ == "__main__":
    main()
