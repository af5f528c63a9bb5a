"""Peak memory of `foretell score`, for a text and for one ten times longer."""

import tempfile
from pathlib import Path

import harness


def main() -> None:
    train = harness.parser(__doc__).parse_args().data / "shakespeare" / "train.txt"
    with tempfile.TemporaryDirectory() as folder:
        small, text = Path(folder, "run"), Path(folder, "text.txt")
        harness.foretell("train", "lm", train, "--steps", 1, "--out", small)
        for name, model, length in (
            ("characters", small, 100_000),
            ("GPT-2", "openai-community/gpt2", 4000),
        ):
            peaks = []
            for factor in 1, 10:
                text.write_text(train.read_text("utf-8")[:length] * factor, encoding="utf-8")
                peaks.append(harness.foretell("score", model, text)["peak_mb"])
            print(
                f"{name}: {peaks[0]:.0f} MB for {length:,} characters, {peaks[1]:.0f} for 10 times"
            )


if __name__ == "__main__":
    main()
