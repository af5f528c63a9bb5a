"""A language model from scratch against Kneser-Ney n-grams, in perplexity.

Flags that this does not know go to `foretell train`, in place of the set's own.
"""

import gzip
import math
import tempfile
from pathlib import Path

import harness
import kneser_ney

TEXT8_PEERS = {"7-gram, discount 0.85": (7, 0.85), "modified 10-gram": (10, None)}
WIKITEXT_FLAGS = "--tokenizer bpe --layers 4 --width 128 --steps 5000".split()


def text8(data: Path, out: str, flags: list[str]) -> None:
    """Per character, after a minute on 100,000 characters."""
    train = data / "course/text8-100k.txt"
    run = harness.foretell("train", "lm", train, "--out", out, *(flags or ["--time", "60s"]))
    harness.show("Training:", run, "steps", "epochs")
    for test in data / "course/text8-dev.txt", data / "course/text8-valid-50k.txt":
        result = harness.foretell("eval", out, test)
        harness.show(test.name, result, "perplexity", "transformer_perplexity", "counts_weight")
        texts = train.read_text("utf-8"), " " + test.read_text("utf-8")
        for name, settings in TEXT8_PEERS.items():
            print(f"  {name}: {kneser_ney.perplexity(*texts, *settings):.3f}")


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
    peer = kneser_ney.perplexity(words_of(train), ["<eos>", *words], order=5)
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
