"""Matrix products in bf16 and int8, for a model that is in use. All else stays in fp32.

Shapes: T tokens, I inputs, O outputs.
"""

import math
import platform
import warnings
from collections.abc import Mapping
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from foretell.errors import InputError

_MIXED_CHANNELS = 64
_WEIGHT_LEVELS = 100  # of 127; without VNNI, x86 adds pairs of products in 16 bits
# In a narrow row many weights lie near the largest. With so few levels, no pair can overflow.
_NARROW, _NARROW_LEVELS = 128, 64


def is_quick_at_bf16(device: torch.device) -> bool:
    """NVIDIA's GPUs are from Ampere on. A CPU without instructions for it is many times slower."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    # Only AMD has SSE4a. Intel's chips without AMX run AVX512-BF16 little faster than fp32.
    # Not every version of PyTorch has get_capabilities.
    has: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(has.get("amx_bf16") or (has.get("avx512_bf16") and has.get("sse4a")))


class Bf16Product:
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight = weight.to(torch.bfloat16, memory_format=torch.contiguous_format)
        self._bias = None if bias is None else bias.bfloat16()

    def __call__(self, inputs: Tensor) -> Tensor:
        return functional.linear(inputs.bfloat16(), self._weight, self._bias)


class Int8Product:
    """Weights have a scale for each output, and inputs one for each token.

    A few channels of a Transformer are far larger than the rest, and would leave the rest no
    precision. So both sides are first rotated alike, which spreads those channels out and leaves
    the product as it was (as in QuaRot; Ashkboos et al., 2024).

    PyTorch has deprecated this kernel, but its other int8 kernels are slower on short inputs.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        weight, self._rotation, scales = prepared_for_int8(weight)
        self._bias = None if bias is None else bias.detach()
        zeros = torch.zeros(len(scales), dtype=torch.long)
        try:
            is_arm = platform.machine().lower() in ("arm64", "aarch64")
            if is_arm or torch.backends.quantized.engine == "none":
                torch.backends.quantized.engine = "qnnpack"
            with warnings.catch_warnings(action="ignore"):
                rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
                self._packed = torch.ops.quantized.linear_prepack(rounded, None)
            self._product = torch.ops.quantized.linear_dynamic
        except (AttributeError, RuntimeError) as error:
            raise InputError(
                f"This PyTorch cannot compute in int8 ({error!s:.100}). Give --precision fp32."
            ) from None

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = _rotated(inputs, self._rotation)
        if inputs.size(0) == 1:
            outputs: Tensor = self._product(inputs, self._packed)
            return outputs if self._bias is None else outputs.add_(self._bias)
        scales = _largest(inputs)  # [T, 1]; the kernel has one scale for all tokens
        outputs = self._product(inputs.div_(scales), self._packed)
        if self._bias is None:
            return outputs.mul_(scales)
        return torch.addcmul(self._bias, outputs, scales, out=outputs)


PRODUCTS: dict[str, type[Bf16Product | Int8Product]] = {"bf16": Bf16Product, "int8": Int8Product}


def prepared_for_int8(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rotated weight [O, I], the rotation, and each output's scale [O]."""
    rotation = _hadamard(math.gcd(weight.size(1), _MIXED_CHANNELS))
    weight = _rotated(weight.float(), rotation)
    levels = _NARROW_LEVELS if weight.size(1) < _NARROW else _WEIGHT_LEVELS
    return weight, rotation, _largest(weight)[:, 0] / levels


def _rotated(rows: Tensor, rotation: Tensor) -> Tensor:
    return rows.reshape(-1, rotation.size(0)).mm(rotation).view_as(rows)


def _largest(rows: Tensor) -> Tensor:
    return rows.abs().amax(dim=1, keepdim=True).clamp_(min=1e-20)


@cache
def _hadamard(size: int) -> Tensor:
    """Return the orthogonal matrix that spreads each channel evenly over all."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5, _hadamard(size // 2))
