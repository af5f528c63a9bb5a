"""WikiText-2: a BPE model from scratch against a 5-gram, or with --gpt2, GPT-2's perplexity."""

import gzip
import math
import tempfile
from pathlib import Path
from typing import Any

import harness
import kneser_ney

TRAINING = "--tokenizer", "bpe", "--layers", 4, "--width", 128, "--steps", 5000


def words_of(path: Path) -> list[str]:
    """The set counts a line's end as a word."""
    return gzip.decompress(path.read_bytes()).decode().replace("\n", " <eos> ").split()


def show(text: Path, score: dict[str, Any]) -> None:
    words = len(words_of(text))
    print(f"{text.name}: {score['tokens']:,} tokens, {words:,} words")
    print(f"{score['bits_per_byte']:.4f} bits per byte")
    for name in "perplexity", "transformer_perplexity":
        if per_token := score.get(name):
            per_word = math.exp(math.log(per_token) * score["tokens"] / words)
            print(f"{name}: {per_token:.2f} per token, {per_word:.1f} per word")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--gpt2", action="store_true")
    parser.add_argument("--run", type=Path, help="a folder to keep the run in, or to resume")
    arguments = parser.parse_args()
    train, valid, test = (
        arguments.data / "wikitext-2" / f"{name}.txt.gz" for name in ("train", "valid", "test-raw")
    )
    if arguments.gpt2:
        show(test, harness.foretell("score", "openai-community/gpt2", test, "--stride", 1024))
        return
    with tempfile.TemporaryDirectory() as folder:  # it holds out its own share of `train`
        out = arguments.run or folder
        run = harness.foretell("train", "lm", train, *TRAINING, "--out", out, "--resume")
        harness.show("Training:", run, "steps", "epochs", "seconds")
        show(valid, harness.foretell("eval", out, valid))
    peer = kneser_ney.perplexity(words_of(train), ["<eos>", *words_of(valid)], order=5)
    print(f"Modified Kneser-Ney 5-gram of words: {peer:.1f} per word")


if __name__ == "__main__":
    main()
