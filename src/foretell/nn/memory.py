"""Refusing work that cannot fit in memory, and naming the remedy when it runs out."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from foretell.errors import InputError

# Each backend has its own words.
_SYMPTOMS = "out of memory", "can't allocate memory", "not enough memory"


def require_memory(size: int, what: str, remedy: str, device: torch.device | None = None) -> None:
    if device is not None and device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    else:
        free = psutil.virtual_memory().available + psutil.swap_memory().free
    if size > free:
        raise InputError(
            f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            f"{remedy}."
        )


@contextmanager
def memory_remedy(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in _SYMPTOMS):
            raise InputError(f"Out of memory. {remedy}.") from None
        raise
