"""Perplexity after one minute on 100,000 characters of text8, against Kneser-Ney n-grams.

Then the speed of sampling from that model, with its counts and without them.
"""

import statistics
import tempfile
import time

import harness
import kneser_ney

import foretell

PEERS = {"7-gram, discount 0.85": (7, 0.85), "modified 10-gram": (10, None)}
TOKENS, ROUNDS = 1000, 5


def sampling_speed(run: str) -> None:
    models = {name: foretell.LanguageModel.load(run, device="cpu") for name in ("mix", "alone")}
    models["alone"]._checkpoint.backbone.transformer.counts = None
    speeds: dict[str, list[float]] = {name: [] for name in models}
    for name, model in [*models.items()] * ROUNDS:
        started = time.perf_counter()
        text = model.generate(max_tokens=TOKENS, seed=0)
        speeds[name].append(len(text) / (time.perf_counter() - started))
    mix, alone = map(statistics.median, speeds.values())
    print(f"Sampling: {mix:,.0f} tokens/s, and {alone:,.0f} without counts: {mix / alone:.2f}")


def main() -> None:
    folder = harness.parser(__doc__).parse_args().data / "course"
    train = folder / "text8-100k.txt"
    with tempfile.TemporaryDirectory() as out:
        run = harness.foretell("train", "lm", train, "--time", "60s", "--out", out)
        harness.show("Training:", run, "steps", "epochs")
        for test in folder / "text8-dev.txt", folder / "text8-valid-50k.txt":
            ours = harness.foretell("eval", out, test)
            harness.show(test.name, ours, "perplexity", "transformer_perplexity", "counts_weight")
            texts = train.read_text("utf-8"), " " + test.read_text("utf-8")
            for name, settings in PEERS.items():
                print(f"  {name}: {kneser_ney.perplexity(*texts, *settings):.3f}")
        sampling_speed(out)


if __name__ == "__main__":
    main()
