"""A linear layer that may be frozen in half precision, carry a low-rank adapter, or be quantised.

Shapes: T tokens, I inputs, O outputs, R rank.
"""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from foretell.nn.kernels import project

LORA_ALPHA = 32  # an update is scaled by this over its rank, so one rate suits every rank


class Linear(nn.Linear):
    """The Transformer initialises it. A layer that stacks several matrices names their `parts`."""

    def __init__(self, inputs: int, parts: int | Sequence[int], bias: bool = True) -> None:
        self.parts = [parts] if isinstance(parts, int) else list(parts)
        super().__init__(inputs, sum(self.parts), bias)
        self.adapter: Adapter | None = None
        self.quick_product: Callable[[Tensor], Tensor] | None = None  # in bf16 or int8

    def reset_parameters(self) -> None:
        pass

    def forward(self, inputs: Tensor) -> Tensor:
        if self.quick_product is not None:
            return self.quick_product(inputs)
        device = inputs.device.type
        if torch.is_autocast_enabled(device):
            inputs = inputs.to(torch.get_autocast_dtype(device))
        weight = self.weight
        if weight.dtype == inputs.dtype or (weight.requires_grad and weight.dtype == torch.float32):
            outputs = project(inputs, weight, self.bias)
        else:
            outputs = _FrozenProduct.apply(inputs, weight, self.bias)
        return outputs if self.adapter is None else self.adapter(inputs, outputs)

    def add_adapter(self, rank: int) -> None:
        if self.adapter is None:
            self.adapter = Adapter(self.in_features, self.parts, rank).to(self.weight.device)

    @torch.no_grad()
    def merge_adapter(self) -> None:
        """bf16 would round much of the update away. fp16 is as small, and eight times as fine."""
        if self.adapter is not None:
            merged = torch.addmm(self.weight.float(), self.adapter.stacked_up(), self.adapter.down)
            self.weight.data = merged if self.weight.dtype == torch.float32 else merged.half()
            self.adapter = None


class Adapter(nn.Module):
    """LoRA (Hu et al., 2021): an update of rank R to each part of a frozen matrix, from zero."""

    def __init__(self, inputs: int, parts: list[int], rank: int) -> None:
        super().__init__()
        self.parts, bound = parts, inputs**-0.5
        self.down = nn.Parameter(torch.empty(len(parts) * rank, inputs).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(sum(parts), rank))

    def stacked_up(self) -> Tensor:
        """Return [O, parts * R], in which each part reads only its own R channels."""
        up = self.up * (LORA_ALPHA / self.up.size(1))
        return torch.block_diag(*up.split(self.parts)) if len(self.parts) > 1 else up

    def forward(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """Add the update for inputs [T, I] to their outputs [T, O], in place."""
        return outputs.addmm_(inputs @ self.down.T, self.stacked_up().T.to(outputs.dtype))


class _FrozenProduct(torch.autograd.Function):
    """Casts the weight again going backward, so that no copy of it is kept."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(weight)
        # Only in training: a buffer made in inference mode could not be written to outside it.
        cast = _cast_briefly if ctx.needs_input_grad[0] else Tensor.to
        return project(inputs, cast(weight, inputs.dtype), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient @ _cast_briefly(ctx.saved_tensors[0], gradient.dtype), None, None


def _cast_briefly(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a copy that lasts until the next call.

    On a CPU, fresh copies would leave holes between the saved activations: a quarter of the peak.
    """
    if not weight.is_cpu or torch.compiler.is_compiling():
        return weight.to(dtype)
    return _buffer(weight.shape, dtype, threading.get_ident()).copy_(weight)


@lru_cache(maxsize=8)  # a block has at most four shapes
def _buffer(shape: torch.Size, dtype: torch.dtype, thread: int) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")
