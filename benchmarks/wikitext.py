"""WikiText-2: a BPE model trained for ten minutes, or with --gpt2, GPT-2's test perplexity."""

import gzip
import math
import tempfile

import harness


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--gpt2", action="store_true")
    arguments = parser.parse_args()
    train, valid, test = (
        arguments.data / "wikitext-2" / f"{name}.txt.gz" for name in ("train", "valid", "test-raw")
    )
    if arguments.gpt2:
        text, score = (
            test,
            harness.foretell("score", "openai-community/gpt2", test, "--stride", 1024),
        )
    else:
        with tempfile.TemporaryDirectory() as out:  # it holds out its own share of `train`
            print(
                harness.foretell(
                    "train", "lm", train, "--tokenizer", "bpe", "--time", "10m", "--out", out
                )
            )
            text, score = valid, harness.foretell("score", out, valid)
    content = gzip.decompress(text.read_bytes()).decode()
    words = len(content.split()) + content.count("\n")  # the set counts a line's end as a word
    print(
        f"{text.name}: {score['tokens']:,} tokens, perplexity {score['perplexity']:.2f}; "
        f"{score['bits_per_byte']:.4f} bits per byte; "
        f"{words:,} words, perplexity {math.exp(-score['log_prob'] / words):.1f}"
    )


if __name__ == "__main__":
    main()
