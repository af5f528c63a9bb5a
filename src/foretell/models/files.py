"""Reading and writing a model's weights."""

import os
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from foretell.errors import InputError
from foretell.files.stored import intact

Weights = dict[str, Tensor]


def read_weights(path: Path) -> Weights:
    """Copy the weights into memory. Mapped ones would change, or vanish, with the file."""
    with intact(path, SafetensorError), path.open("rb") as file:
        written = os.fstat(file.fileno()).st_mtime_ns
        weights = safetensors.torch.load_file(path, backend="pread")
        if os.fstat(file.fileno()).st_mtime_ns != written:
            raise InputError(f"{path} was overwritten while it was being read. Try again.")
    return weights


def write_weights(path: Path, weights: Weights, **header: str) -> None:
    path.touch()
    usual_mode = path.stat().st_mode
    # A language model that has been used keeps its matrices by columns.
    by_rows = {name: weight.contiguous() for name, weight in weights.items()}
    try:
        safetensors.torch.save_file(by_rows, path, {"format": "pt"} | header)
    except SafetensorError as error:  # as when the disk is full
        raise OSError(str(error)) from error
    path.chmod(usual_mode)  # the library makes it owner-only


def fill(module: nn.Module, weights: Weights, source: object, *, share: bool = False) -> None:
    """Copy the weights in as fp32. Each one must be there, with its shape, and no other.

    To `share` is to take the matrices as they are, with no copy, even in half precision.
    """
    wanted = module.state_dict()
    for name in sorted(wanted.keys() | weights.keys()):
        found, needed = (
            list(side[name].shape) if name in side else "nothing" for side in (weights, wanted)
        )
        if found != needed:
            raise InputError(
                f"{source} has {found} for the weight {name}, where its configuration calls for "
                f"{needed}. Its files may come from different models."
            )
    if share:
        weights = {name: _shared(weight) for name, weight in weights.items()}
    module.load_state_dict(weights, assign=share)


def _shared(weight: Tensor) -> Tensor:
    """Return a floating-point matrix as it is, and anything else as a copy in fp32."""
    if weight.ndim == 2 and weight.dtype in (torch.float32, torch.bfloat16, torch.float16):
        return weight
    return weight.float().clone()
