"""Sampling SmolLM2-135M in int8 against llama.cpp's Q8_0, and what int8 costs in perplexity.

The perplexity takes its logits as sampling does, so the vocabulary is projected in int8 too.
"""

import gzip
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import harness
import torch
from torch.nn import functional

import foretell
from foretell.inference.windows import Window, read_windows

MODEL, TOKENS, ROUNDS, WINDOWS = "HuggingFaceTB/SmolLM2-135M", 128, 3, 6


def our_speed(model: foretell.Model) -> float:
    tokenizer = model._checkpoint.backbone.tokenizer
    tokenizer.end, tokenizer.other_ends = -1, []  # so that no sample ends early
    model.generate(max_tokens=2)
    started = time.perf_counter()
    model.generate(max_tokens=TOKENS, temperature=0)
    return TOKENS / (time.perf_counter() - started)


def their_speed(programs: Path, file: str) -> float:
    flags = "-p", 0, "-n", TOKENS, "-t", torch.get_num_threads(), "-r", 1, "-o", "json"
    command = programs / "llama-bench", "-m", file, *map(str, flags)
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))[0]["avg_ts"]


@torch.no_grad()
def perplexity(model: foretell.Model, text: str) -> float:
    backbone, losses = model._checkpoint.backbone, []
    for tokens in backbone.tokenizer.encode(text)[: 512 * WINDOWS].reshape(WINDOWS, -1):
        tokens[0] = backbone.tokenizer.start
        hidden, targets = read_windows(backbone.transformer, [Window(tokens)])
        losses.append(functional.cross_entropy(backbone.transformer.logits(hidden), targets))
    return float(torch.stack(losses).mean().exp())


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("programs", type=Path, help="the folder that holds llama-bench")
    given = parser.parse_args()
    models = {it: foretell.load(MODEL, device="cpu", precision=it) for it in ("fp32", "int8")}
    with tempfile.TemporaryDirectory() as out:
        models["fp32"].export(out, format="gguf", precision="int8")
        rounds = [
            [their_speed(given.programs, f"{out}/model.gguf"), *map(our_speed, models.values())]
            for _ in range(ROUNDS)
        ]
    theirs, *ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"llama.cpp Q8_0: {theirs:.1f} tokens a second")
    text = gzip.decompress((given.data / "wikitext-2/test-raw.txt.gz").read_bytes()).decode()
    for (name, model), speed in zip(models.items(), ours, strict=True):
        found = perplexity(model, text[:30_000])
        print(f"{name}: {speed:.1f}, {speed / theirs:.2f} times; perplexity {found:.3f}")


if __name__ == "__main__":
    main()
