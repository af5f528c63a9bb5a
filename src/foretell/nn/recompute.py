"""Computing activations again in the backward pass, instead of keeping them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint, noop_context_fn


def recomputed(function: Callable[..., Tensor], first: Tensor, *rest: Any) -> Tensor:
    """Call the function. The device of `first` says whose autocast and random state to replay."""
    contexts = _mps_contexts if first.is_mps else noop_context_fn
    return checkpoint(function, first, *rest, use_reentrant=False, context_fn=contexts)


def _mps_contexts() -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """PyTorch does not restore the random state of MPS, so dropout would draw other masks."""
    return nullcontext(), _from_state(torch.mps.get_rng_state())


@contextmanager
def _from_state(state: Tensor) -> Iterator[None]:
    present = torch.mps.get_rng_state()
    torch.mps.set_rng_state(state)
    try:
        yield
    finally:
        torch.mps.set_rng_state(present)
