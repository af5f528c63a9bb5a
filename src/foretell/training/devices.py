"""Choosing where to compute."""

import torch

from foretell.errors import InputError
from foretell.options import Device, check_choice


def pick_device(name: Device) -> torch.device:
    check_choice("--device", name, Device)
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind in present if present[kind]))
    if not present[name]:
        raise InputError(f"--device {name} is not available to this PyTorch. Use --device cpu.")
    return torch.device(name)


def seed_dropout(device: torch.device, seed: int) -> None:
    if device.type == "cpu":  # `torch.manual_seed` would spend time on every other backend too
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
