"""On a CUDA GPU: GPT-2's training speed in bf16 against transformers, and time to loss 1.47."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import harness
import numpy as np
import speed
import torch
import transformers

import foretell
from foretell.inference.windows import Window
from foretell.runs.loading import load_backbone
from foretell.tasks.choose.recipe import GPT1_PLAN
from foretell.tasks.lm.model import LanguageModelling

MODEL, BATCH, LENGTH, STEPS = "openai-community/gpt2", 8, 1024, 30


def tokens_per_second(device: str) -> dict[str, float]:
    backbone = load_backbone(MODEL)
    task = LanguageModelling(backbone).to(device)
    plan = replace(GPT1_PLAN, optimiser="adamw", bf16=True, micro_batch_tokens=BATCH * LENGTH)
    peer = transformers.GPT2LMHeadModel.from_pretrained(MODEL).to(device)

    def loss(windows: Sequence[Window]) -> torch.Tensor:
        ids = torch.from_numpy(np.stack([window.tokens[:-1] for window in windows])).to(device)
        with torch.autocast(device, torch.bfloat16):
            return peer(ids, labels=ids, use_cache=False).loss

    batch = list(map(Window, np.random.default_rng(0).integers(50_000, size=(BATCH, LENGTH + 1))))
    steps = {"foretell": speed.our_step(task, plan), "transformers": speed.peer_step(peer, loss)}
    return {
        side: STEPS * BATCH * LENGTH / speed.seconds_for(step, batch, [batch] * STEPS)
        for side, step in steps.items()
    }


def seconds_to_loss(folder: Path, device: str) -> float | None:
    """At the size of nanoGPT's Shakespeare model."""
    size = {"layers": 6, "width": 384, "context": 256, "batch_size": 64, "steps": 2000}
    with tempfile.TemporaryDirectory() as out:
        train, valid = folder / "train.txt", folder / "valid.txt"
        foretell.train("lm", train, valid=valid, out=out, device=device, progress=True, **size)
        log = map(json.loads, Path(out, "metrics.jsonl").read_bytes().splitlines())
    return next((it["seconds"] for it in log if it.get("valid", {}).get("loss", 9) <= 1.47), None)


if __name__ == "__main__":
    data = harness.parser(__doc__).parse_args().data
    print("tokens a second:", tokens_per_second("cuda"))
    print("seconds to loss 1.47:", seconds_to_loss(data / "shakespeare", "cuda"))
