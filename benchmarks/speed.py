"""What the fine-tuning speed benchmarks share: sides in fresh processes, and the machine's peak."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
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


def our_step(task: Objective[Any], plan: Plan) -> Step:
    set_up(task.train(), plan)
    optimiser = Optimiser(task, plan)

    def step(examples: Sequence[Any]) -> None:
        accumulate_gradients(task, examples, plan)
        optimiser.clip()
        optimiser.step(1, 1.0)

    return step


def peer_step(model: torch.nn.Module, loss: Callable[[Sequence[Any]], torch.Tensor]) -> Step:
    optimiser = torch.optim.AdamW(model.train().parameters(), 6.25e-5, fused=True)

    def step(examples: Sequence[Any]) -> None:
        loss(examples).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    return step


def allocator_of(side: str) -> AbstractContextManager[None]:
    """Foretell's loop keeps freed memory. The peer's loop leaves the allocator as it is."""
    return freed_memory_kept(torch.device("cpu")) if side == "foretell" else nullcontext()


def seconds_for(step: Step, warm_up: Sequence[Any], batches: Sequence[Sequence[Any]]) -> float:
    step(warm_up)  # allocates the optimiser's state
    started = time.perf_counter()
    for batch in batches:
        step(batch)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def compare(script: str, data: Path, sides: Sequence[str], rounds: int, *flags: str) -> None:
    """Run the sides in turn. Each prints its `per_second`, and "foretell" its `gflops` too."""
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    rates: list[float] = []
    for side in [*sides] * rounds:
        runs[side].append(harness.run_python(script, data, "--side", side, *flags))
        rates += matrix_product_rates()  # after each, so that no one slow moment sets the peak
    means = {
        side: {key: statistics.mean(run[key] for run in each) for key in each[0]}
        for side, each in runs.items()
    }
    ours = means["foretell"]
    for side, it in means.items():
        ratio = f"Foretell is {ours['per_second'] / it['per_second']:.2f} times as fast"
        print(f"{side}: {it['per_second']:.3f} a second, {it['peak_mb']:.0f} MB; {ratio}")
    print(f"Foretell's needed products ran at {ours['gflops']:.0f} GFLOP/s")
    for name, rate in ("peak", max(rates)), ("mean", statistics.harmonic_mean(rates)):
        print(f"  {ours['gflops'] / rate:.0%} of a bare product's {name}, {rate:.0f}")


def matrix_product_rates() -> list[float]:
    square, timings = torch.randn(2048, 2048), []
    for _ in range(12):
        started = time.perf_counter()
        torch.mm(square, square)
        timings.append(time.perf_counter() - started)
    return [2 * 2048**3 / seconds / 1e9 for seconds in timings]
