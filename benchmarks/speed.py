"""What the fine-tuning speed benchmarks share: each side's step, timed in a fresh process."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import torch

from foretell.nn.memory import freed_memory_kept
from foretell.training.loop import accumulate_gradients, set_up
from foretell.training.objective import Objective
from foretell.training.optimisers import Optimiser
from foretell.training.plan import Plan

Step = Callable[[Sequence[Any]], None]


def our_step(task: Objective[Any], plan: Plan, precision: str = "fp32") -> Step:
    plan = replace(plan, bf16=precision == "bf16")
    set_up(task.train(), plan)
    optimiser = Optimiser(task, plan)

    def step(examples: Sequence[Any]) -> None:
        accumulate_gradients(task, examples, plan)
        optimiser.clip()
        optimiser.step(1, 1.0)

    return step


def peer_step(
    model: torch.nn.Module, loss: Callable[[Sequence[Any]], torch.Tensor], precision: str = "fp32"
) -> Step:
    trained = [it for it in model.train().parameters() if it.requires_grad]
    optimiser = torch.optim.AdamW(trained, 6.25e-5, fused=True)

    def step(examples: Sequence[Any]) -> None:
        with torch.autocast(trained[0].device.type, torch.bfloat16, precision == "bf16"):
            value = loss(examples)
        value.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()

    return step


def same_allocator() -> AbstractContextManager[None]:
    """Foretell's loop keeps freed memory, which saves page faults. So the peer's does too."""
    return freed_memory_kept(torch.device("cpu"))


def seconds_for(step: Step, warm_up: Sequence[Any], batches: Sequence[Sequence[Any]]) -> float:
    step(warm_up)  # allocates the optimiser's state
    started = _now()
    for batch in batches:
        step(batch)
    return _now() - started


def _now() -> float:
    """Return the time, once a GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def compare(script: str, data: Path, sides: Sequence[str], rounds: int, *flags: str) -> None:
    """Run the sides in turn, each in a fresh process that prints its `per_second`."""
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    for side in [*sides] * rounds:
        runs[side].append(harness.run_python(script, data, "--side", side, *flags))
    means = {
        side: {key: statistics.mean(run[key] for run in each) for key in each[0]}
        for side, each in runs.items()
    }
    for side, it in means.items():
        ratio = (
            f"Foretell is {means['foretell']['per_second'] / it['per_second']:.2f} times as fast"
        )
        print(
            f"{side}: {it['per_second']:.3f} a second, {it['peak_mb']:.0f} MB; {ratio}", flush=True
        )
