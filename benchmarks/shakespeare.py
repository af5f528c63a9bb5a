"""Validation loss on Tiny Shakespeare, against nanoGPT's CPU recipe and the time that it takes."""

import math
import statistics
import tempfile
import time
from fractions import Fraction
from pathlib import Path

import harness
import torch
import transformers
from torch.nn import functional

CONTEXT, BATCH, STEPS, WARMUP = 64, 12, 2000, 100


def nanogpt_recipe(train_text: str, valid_text: str) -> tuple[float, float]:
    """Return the seconds of training, and the validation loss over disjoint windows."""
    ids = {character: index for index, character in enumerate(sorted(set(train_text + valid_text)))}
    train, valid = (
        torch.tensor([ids[letter] for letter in text]) for text in (train_text, valid_text)
    )
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=len(ids),
        n_positions=CONTEXT,
        n_embd=128,
        n_layer=4,
        n_head=4,
        activation_function="gelu",  # nanoGPT's, and the quickest that this class offers
        resid_pdrop=0,
        embd_pdrop=0,
        attn_pdrop=0,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
    )
    model = transformers.GPT2LMHeadModel(config)
    weights = list(model.parameters())
    groups = [
        {"params": [weight for weight in weights if weight.ndim == 2], "weight_decay": 0.1},
        {"params": [weight for weight in weights if weight.ndim < 2], "weight_decay": 0},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        logits = model(rows[:, :-1]).logits
        return functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())

    windows = train.unfold(0, CONTEXT + 1, 1)
    started = time.perf_counter()
    for step in range(STEPS):
        cosine = (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2
        for group in optimiser.param_groups:
            group["lr"] = 1e-3 * (step + 1) / WARMUP if step < WARMUP else 1e-4 + 9e-4 * cosine
        loss(windows[torch.randint(len(windows), (BATCH,))]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    seconds = time.perf_counter() - started
    with torch.no_grad():
        model.eval()
        return seconds, float(loss(valid.unfold(0, CONTEXT + 1, CONTEXT)))


def our_losses(train: Path, valid: Path, seconds: float, seed: int) -> tuple[float, float]:
    """Return the loss of the saved model, and that of its Transformer without the counts."""
    with tempfile.TemporaryDirectory() as out:
        flags = "--valid", valid, "--time", f"{seconds:.2f}s", "--seed", seed, "--out", out
        window = harness.foretell("train", "lm", train, *flags)["valid"]["window"]
        metrics = harness.foretell("eval", out, valid, "--stride", window)
    return metrics["loss"], math.log(metrics.get("transformer_perplexity", metrics["perplexity"]))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--shares",
        nargs="+",
        type=Fraction,
        default=[Fraction(1, 50), Fraction(1, 30), Fraction(1), Fraction(2)],
        help="our budgets, as multiples of the recipe's time; those below 1 get three seeds",
    )
    arguments = parser.parse_args()
    train, valid = (arguments.data / "shakespeare" / name for name in ("train.txt", "valid.txt"))
    seconds, loss = nanogpt_recipe(train.read_text("utf-8"), valid.read_text("utf-8"))
    print(f"nanoGPT's recipe, {seconds:.1f} s: loss {loss:.4f}", flush=True)
    for share in arguments.shares:
        seeds = range(3 if share < 1 else 1)
        losses = [our_losses(train, valid, seconds * share, seed) for seed in seeds]
        mixed, alone = map(statistics.median, zip(*losses, strict=True))
        print(f"foretell, {share} of that: median {mixed:.4f}, and {alone:.4f} without counts")


if __name__ == "__main__":
    main()
