"""Where to compute, and how."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import nn

from foretell.checks import check_choice
from foretell.errors import InputError
from foretell.nn.precision import is_quick_at_bf16
from foretell.nn.transformer import Transformer
from foretell.options import Device, Training
from foretell.progress import notify
from foretell.threads import allowed_cores
from foretell.training.plan import Plan

_WIDE_ENOUGH_FOR_BF16 = 192  # on a CPU; in a narrower model, casts cost more than bf16 saves
_ADAPTED_AT_FULL_PASS = 112_000_000  # weights; about those in the blocks of a base-sized model
_MIN_TOKENS = 256  # below this, a pass is spent on reading the weights


def pick_device(name: Device, precision: str = "fp32") -> torch.device:
    check_choice("--device", name, Device)
    present: dict[Device, bool] = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.mps.is_available() and "LOCAL_RANK" not in os.environ,  # it has no backend
        "cpu": True,
    }
    if present["cuda"] and name in ("auto", "cuda") and not _has_kernels():
        present["cuda"] = False
        notify("This PyTorch has no kernels for this GPU. To use it, install a build that has.")
    if name == "auto":
        name = "cpu" if precision == "int8" else next(kind for kind in present if present[kind])
    if not present[name]:
        raise InputError(f"--device {name} is not available to this PyTorch. Use --device cpu.")
    if name != "cuda" or "LOCAL_RANK" not in os.environ:
        return torch.device(name)
    index, count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"This machine has {count} GPUs. Lower torchrun's --nproc-per-node.")
    return torch.device(name, index)


def limit_torch_threads(threads: int | None) -> None:
    """PyTorch has one limit for the whole process. By itself, it ignores a container's quota."""
    if threads:
        torch.set_num_threads(threads)
    elif torch.get_num_threads() > (cores := allowed_cores()):
        torch.set_num_threads(cores)


def _has_kernels() -> bool:
    """Binaries (sm) run on later GPUs of their major version, and PTX (compute) on any later."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    gpu = torch.cuda.get_device_capability()
    return not built or any(  # ROCm names its targets otherwise
        (int(major), int(minor)) <= gpu and (kind == "compute" or int(major) == gpu[0])
        for kind, major, minor in built
    )


def autocast(device: torch.device, *, bf16: bool) -> AbstractContextManager[object]:
    """Keep any precision that the caller has set, as fastai's `to_fp16` does."""
    if not bf16 or torch.is_autocast_enabled(device.type):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16)


def trains_in_bf16(transformer: Transformer, options: Training, stored: bool | None = None) -> bool:
    """A resumed run keeps its `stored` choice, unless this processor would be slow at it."""
    if options.precision != "auto":
        return options.precision == "bf16"
    pays = not transformer.embedding.is_cpu or transformer.config.width >= _WIDE_ENOUGH_FOR_BF16
    return is_quick_at_bf16(transformer.device) and (pays if stored is None else stored)


def fitted_to(
    transformer: Transformer, plan: Plan, options: Training, *, resumed: bool = False
) -> Plan:
    default = _tokens_per_pass(transformer, plan)
    if transformer.device.type == "cuda":
        default *= 8
    bf16 = trains_in_bf16(transformer, options, plan.bf16 if resumed else None)
    return replace(plan, micro_batch_tokens=options.micro_batch_tokens or default, bf16=bf16)


def _tokens_per_pass(transformer: Transformer, plan: Plan) -> int:
    """With LoRA, activations are most of the memory, so a larger model takes fewer at once."""
    config = transformer.config
    adapted = config.block_weights * (config.layers - plan.freeze) // max(1, config.layers)
    if not plan.lora or adapted <= _ADAPTED_AT_FULL_PASS:
        return plan.micro_batch_tokens
    return max(_MIN_TOKENS, plan.micro_batch_tokens * _ADAPTED_AT_FULL_PASS // adapted)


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
