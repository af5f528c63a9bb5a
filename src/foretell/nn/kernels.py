"""Quicker CPU forms of plain operations. Tests hold each equal to the plain form."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LARGE_MATRIX = 1 << 17  # weights
_CACHE_LINE = 16  # weights
_FEW_ROWS = 16
_ONE_TEXT = 48  # rows; with more, MKL's copy of the weights pays for itself
_VECTOR = 8  # floats in an AVX2 register
_CPU_HAS: Any = getattr(torch.cpu, "get_capabilities", dict)()  # not in every version
_IS_AMD = bool(_CPU_HAS.get("sse4a"))  # which no other maker has
_HAS_AVX512 = bool(_CPU_HAS.get("avx512_f"))
_ROW_MULTIPLE = 16  # oneDNN builds and keeps a kernel for each shape, so there should be few


def project(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `inputs @ weight.T + bias`. For a few rows, that is bound by reading the weights."""
    if not weight.is_contiguous() and inputs.size(0) <= _FEW_ROWS:
        return _by_columns(inputs, weight, bias)
    is_plain = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_grad_enabled()
    if _IS_AMD and is_plain and not torch.compiler.is_compiling():  # an export cannot count rows
        if weight.numel() >= _LARGE_MATRIX and torch.backends.mkldnn.is_available():
            if weight.is_contiguous() and 1 < inputs.size(0) <= _ONE_TEXT:
                return _by_rows(inputs, weight, bias)
            if _HAS_AVX512 and inputs.size(0) > _ONE_TEXT:
                return _with_avx512(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def _with_avx512(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """On AMD's processors, oneDNN uses these instructions. MKL takes twice as long."""
    rows = inputs.size(0)
    padded = functional.pad(inputs, (0, 0, 0, -rows % _ROW_MULTIPLE))
    outputs = torch.ops.mkldnn._linear_pointwise(padded, weight, bias, "none", [], "")
    return outputs[:rows].detach()  # an adapter adds to it in place, which a view would forbid


def _by_rows(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """With the operands swapped, oneDNN reads the weights once, where they lie. MKL copies them."""
    rows = inputs.size(0)
    columns = functional.pad(inputs.T, (0, -rows % _VECTOR)).contiguous()  # [ins, whole vectors]
    outputs = torch.ops.mkldnn._linear_pointwise(weight, columns.T, None, "none", [], "").T[:rows]
    return torch.add(outputs, 0 if bias is None else bias, out=inputs.new_empty(outputs.shape))


def _by_columns(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """BLAS splits this badly among threads, so give each a contiguous slice of the weights."""
    outs, ins = weight.shape
    parts = _even_parts(ins, torch.get_num_threads())
    pieces = inputs.view(-1, parts, ins // parts).transpose(0, 1)  # [parts, rows, ins / parts]
    partials = torch.bmm(pieces, weight.T.view(parts, -1, outs))  # [parts, rows, outs]
    return partials.sum(dim=0) if bias is None else partials.sum(dim=0).add_(bias)


@cache
def _even_parts(size: int, most: int) -> int:
    return max(parts for parts in range(1, most + 1) if size % parts == 0)


@torch.no_grad()
def store_by_columns(module: nn.Module) -> None:
    """Lay large matrices out in fp32 as `project` reads them quickest. Training needs rows."""
    for weight in module.parameters():
        if weight.is_cpu and weight.ndim == 2 and weight.numel() >= _LARGE_MATRIX:
            # NumPy asks the system for huge pages, and PyTorch does not.
            memory = torch.from_numpy(np.empty(weight.numel() + _CACHE_LINE, np.float32))
            start = -memory.data_ptr() // 4 % _CACHE_LINE
            columns = memory[start : start + weight.numel()].view(weight.T.shape).T
            weight.data = columns.copy_(weight)


class _SquaredRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        positive = inputs.relu()
        ctx.save_for_backward(positive)
        return positive * positive

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (positive,) = ctx.saved_tensors
        return torch.addcmul(gradient.new_zeros(()), gradient, positive, value=2)


def squared_relu(inputs: Tensor) -> Tensor:
    """Compute `relu(inputs) ** 2`, with one pass over memory going backward instead of four."""
    outputs: Tensor = _SquaredRelu.apply(inputs)
    return outputs


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        lengths = torch.linalg.vector_norm(inputs, dim=1, keepdim=True)  # [rows, 1]
        scales = (lengths.square() / len(weight) + epsilon).rsqrt()
        units = inputs * scales
        ctx.save_for_backward(units, scales, weight)
        return units * weight

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        units, scales, weight = ctx.saved_tensors
        products = gradient * units
        along = products @ weight[:, None] / len(weight)  # the part that normalising takes out
        inputs_gradient = (gradient * weight).addcmul_(units, along, value=-1).mul_(scales)
        return inputs_gradient, products.sum(dim=0) if ctx.needs_input_grad[1] else None, None


class RMSNorm(nn.RMSNorm):
    """On a CPU, PyTorch's own is not fused, and takes twice as many passes over memory."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_cpu:
            return super().forward(inputs)
        if torch.is_inference_mode_enabled() and inputs.size(0) == 1:  # the fewest calls win
            mean_square = torch.linalg.vector_norm(inputs).item() ** 2 / inputs.size(1)
            return (inputs * self.weight).mul_((mean_square + (self.eps or 0)) ** -0.5)
        outputs: Tensor = _RMSNorm.apply(inputs, self.weight, self.eps)
        return outputs
