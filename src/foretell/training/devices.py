"""Where to compute, and how."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import nn

from foretell.checks import check_choice
from foretell.errors import InputError
from foretell.options import Device, Training
from foretell.training.plan import Plan


def pick_device(name: Device) -> torch.device:
    check_choice("--device", name, Device)
    present: dict[Device, bool] = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.mps.is_available() and "LOCAL_RANK" not in os.environ,  # it has no backend
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind in present if present[kind])
    if not present[name]:
        raise InputError(f"--device {name} is not available to this PyTorch. Use --device cpu.")
    if name != "cuda" or "LOCAL_RANK" not in os.environ:
        return torch.device(name)
    index, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"This machine has {count} GPUs. Lower torchrun's --nproc-per-node.")
    return torch.device(name, index)


def is_quick_at_bf16(device: torch.device) -> bool:
    """NVIDIA's GPUs are from Ampere on. Most CPUs are several times slower at it than at fp32."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def autocast(device: torch.device, *, bf16: bool) -> AbstractContextManager[object]:
    """A precision that the caller has set, as fastai's `to_fp16` does, stands."""
    if not bf16 or torch.is_autocast_enabled(device.type):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16)


def fitted_to(device: torch.device, plan: Plan, options: Training) -> Plan:
    usual = plan.micro_batch_tokens * (8 if device.type == "cuda" else 1)
    bf16 = options.precision == "bf16" or (options.precision == "auto" and is_quick_at_bf16(device))
    return replace(plan, micro_batch_tokens=options.micro_batch_tokens or usual, bf16=bf16)


@contextmanager
def compiled(blocks: nn.ModuleList, wanted: bool) -> Iterator[None]:
    """Compile for training alone: sampling and attention pictures take other paths."""
    if not wanted:
        yield
        return
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=True)
    try:
        yield
    except torch._dynamo.exc.TorchDynamoException as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"--compile failed ({reason}). Leave it out.") from None
    finally:
        for block in blocks:
            del block.forward


def seed_dropout(device: torch.device, seed: int) -> None:
    if device.type == "cpu":  # `torch.manual_seed` would spend time on every other backend too
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
