"""LoRA of rank 16 on E2E's replies, against transformers with peft.

Both sides adapt every matrix in the blocks, on the same batches, with the loss on replies alone.
The peer pads each batch to its longest row, and holds the base in the precision that it uses.
"""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import harness
import numpy as np
import speed
import torch
from torch.nn.utils.rnn import pad_sequence

from foretell.nn.linear import LORA_ALPHA
from foretell.options import Reading, Training
from foretell.tasks.spec import prepare

RANK, STEPS = 16, 4
SIDES = "peft", "foretell"


def peer_step(base: str, precision: str) -> speed.Step:
    import peft
    import transformers

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model = peft.get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype),
        peft.LoraConfig(r=RANK, lora_alpha=LORA_ALPHA, target_modules="all-linear"),
    )

    def loss(groups: Sequence[Any]) -> torch.Tensor:
        members = [member for group in groups for member in group.members]
        ids = pad_sequence([torch.tensor(it.tokens) for it in members], batch_first=True)
        labels = [torch.tensor(np.where(it.in_reply, it.tokens, -100)) for it in members]
        # Padding is on the right, so causal attention needs no mask.
        return model(ids, labels=pad_sequence(labels, True, -100), use_cache=False).loss

    return speed.peer_step(model, loss, precision)


def measure(side: str, data: Path, base: str, precision: str) -> dict[str, float]:
    files = data / "e2e" / "train.jsonl", data / "e2e" / "valid.jsonl"
    (stage,) = prepare("lm", *files, Training(base=base, lora=RANK), Reading()).stages
    size = stage.plan.batch_size
    groups = random.Random(0).sample(stage.draw(np.random.default_rng(0)), size * (STEPS + 1))
    warm_up, *batches = (groups[at : at + size] for at in range(0, len(groups), size))
    step = speed.our_step(stage.task, stage.plan, precision) if side == "foretell" else None
    del stage  # so that the peer's memory holds nothing of ours
    step = step or peer_step(base, precision)
    with speed.same_allocator():
        seconds = speed.seconds_for(step, warm_up, batches)
    return {"per_second": sum(len(group.members) for group in groups[size:]) / seconds}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--side", choices=SIDES, help="measure only this")
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    if given.side:
        print(json.dumps(measure(given.side, given.data, given.base, given.precision)))
    else:
        flags = "--base", given.base, "--precision", given.precision
        speed.compare(__file__, given.data, SIDES, given.rounds, *flags)


if __name__ == "__main__":
    main()
