"""A language model from scratch against Kneser-Ney n-grams, in perplexity.

Flags that this does not know go to `foretell train`, in place of the set's own.
"""

import gzip
import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import harness

WIKITEXT_FLAGS = "--tokenizer bpe --layers 4 --width 128 --steps 5000".split()


def kneser_ney(train: Sequence[str], test: Sequence[str], order: int) -> float:
    """Return the perplexity of `test` after its first token, with every n-gram kept.

    The discounts are Chen and Goodman's.
    """
    wanted = [tuple(test[max(0, at + 1 - order) : at + 1]) for at in range(1, len(test))]
    counts = Counter(zip(*(train[skip:] for skip in range(order)), strict=False))
    levels = []
    for length in range(order, 0, -1):
        ngrams = {ngram[-length:] for ngram in wanted if len(ngram) >= length}
        levels.append(probabilities_and_backoffs(counts, ngrams))
        counts = Counter(ngram[1:] for ngram in counts)  # lower orders count distinct extensions

    log_prob, uniform = 0.0, 1 / len({*train, *test})
    for ngram in wanted:
        probability = uniform
        for length in range(1, len(ngram) + 1):
            discounted, backoff = levels[-length].get(ngram[-length:], (0, 1))
            probability = discounted + backoff * probability
        log_prob += math.log(probability)
    return math.exp(-log_prob / len(wanted))


def probabilities_and_backoffs(
    counts: Counter[tuple[str, ...]], ngrams: set[tuple[str, ...]]
) -> dict[tuple[str, ...], tuple[float, float]]:
    """Return each n-gram's discounted probability, and what its context leaves to a shorter one."""
    having = Counter(counts.values())
    n1, n2, n3, n4 = (max(1, having[count]) for count in range(1, 5))
    ratio = n1 / (n1 + 2 * n2)
    estimates = 1 - 2 * ratio * n2 / n1, 2 - 3 * ratio * n3 / n2, 3 - 4 * ratio * n4 / n3
    taken = [0, *(max(0.1, estimate) for estimate in estimates)]

    contexts = {ngram[:-1]: [0, 0.0] for ngram in ngrams}  # the count, and what is taken off it
    for ngram, count in counts.items():
        if sums := contexts.get(ngram[:-1]):
            sums[0] += count
            sums[1] += taken[min(3, count)]
    found = {}
    for ngram in ngrams:
        (total, left), count = contexts[ngram[:-1]], counts[ngram]
        if total:
            found[ngram] = (count - taken[min(3, count)]) / total, left / total
    return found


def text8(data: Path, out: str, flags: list[str]) -> None:
    """Per character, after a minute on 100,000 characters."""
    train = data / "course/text8-100k.txt"
    run = harness.foretell("train", "lm", train, "--out", out, *(flags or ["--time", "60s"]))
    harness.show("Training:", run, "steps", "epochs")
    for test in data / "course/text8-dev.txt", data / "course/text8-valid-50k.txt":
        result = harness.foretell("eval", out, test)
        harness.show(test.name, result, "perplexity", "transformer_perplexity", "counts_weight")
        texts = train.read_text("utf-8"), " " + test.read_text("utf-8")
        print(f"Modified Kneser-Ney 10-gram: {kneser_ney(*texts, order=10):.3f}")


def words_of(path: Path) -> list[str]:
    """WikiText counts a line's end as a word."""
    return gzip.decompress(path.read_bytes()).decode().replace("\n", " <eos> ").split()


def wikitext(data: Path, out: str, flags: list[str]) -> None:
    """Per word. The run holds out its own share of the training file."""
    train, valid = data / "wikitext-2/train.txt.gz", data / "wikitext-2/valid.txt.gz"
    run = harness.foretell("train", "lm", train, "--out", out, *(flags or WIKITEXT_FLAGS))
    harness.show("Training:", run, "steps", "epochs", "seconds")
    result, words = harness.foretell("eval", out, valid), words_of(valid)
    for name in "perplexity", "transformer_perplexity":
        if per_token := result.get(name):
            per_word = math.exp(math.log(per_token) * result["tokens"] / len(words))
            print(f"{name}: {per_token:.2f} per token, {per_word:.1f} per word")
    peer = kneser_ney(words_of(train), ["<eos>", *words], order=5)
    print(f"Modified Kneser-Ney 5-gram of words: {peer:.1f} per word")


def main() -> None:
    sets = {"text8": text8, "wikitext-2": wikitext}
    parser = harness.parser(__doc__)
    parser.add_argument("name", choices=sets)
    given, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as out:
        sets[given.name](given.data, out, flags)


if __name__ == "__main__":
    main()
