"""The processes that torchrun starts. Without it there is one, and all of this is free."""

import gc
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from foretell.errors import InputError

Given = TypeVar("Given")
Result = TypeVar("Result")


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def count() -> int:
    return distributed.get_world_size() if _joined() else 1


def index() -> int:
    return distributed.get_rank() if _joined() else 0


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or _joined():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    nccl = device.type == "cuda" and distributed.is_nccl_available()
    # A group that outlives this block keeps its threads, which can abort Python as it exits.
    # PyTorch would import this module later, and its default arguments would hold on to the group.
    importlib.import_module("torch.distributed.nn")
    # The others wait while rank 0 evaluates or saves.
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=timedelta(hours=6)
    )
    try:
        yield
    finally:
        gc.collect()  # a model that `parallel` wrapped holds on to it too
        distributed.destroy_process_group()


def parallel(model: nn.Module) -> nn.Module:
    """Return the model such that its backward pass averages the gradients of all ranks."""
    return DistributedDataParallel(model) if count() > 1 else model


def summed(values: dict[str, float]) -> dict[str, float]:
    if count() == 1:
        return values
    totals = torch.tensor(list(values.values()), dtype=torch.float64)
    distributed.all_reduce(totals)
    return dict(zip(values, totals.tolist(), strict=True))


def all_gather(own: Result) -> list[Result]:
    """Return every rank's value."""
    values: list[Any] = [own] * count()
    if count() > 1:
        distributed.all_gather_object(values, own)
    return values


def map_across_ranks(
    work: Callable[[Sequence[Given]], list[Result]], items: Sequence[Given]
) -> list[Result]:
    """Work on each item once, on some rank, and give every rank all the results in order."""
    ranks = count()
    parts = all_gather(work(items[index() :: ranks]))
    return [parts[number % ranks][number // ranks] for number in range(len(items))]


def on_leader(work: Callable[[], Result]) -> Result:
    """Work on rank 0 alone, and give every rank its result or its `InputError`."""
    if count() == 1:
        return work()
    outcome: list[Any] = [None]
    if index() == 0:
        try:
            outcome = [work()]
        except InputError as error:
            outcome = [error]
    distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return outcome[0]
