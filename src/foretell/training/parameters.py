"""Which parameters train: for freezing and unfreezing, LoRA, layer decay and fastai's groups."""

import math
import re
from collections import defaultdict
from typing import Any

from torch import Tensor, nn

from foretell.errors import InputError
from foretell.training import ranks
from foretell.training.objective import Objective
from foretell.training.plan import Plan


def height(name: str) -> float:
    """Embeddings are at 0, the blocks from 1 up, and the rest above them all."""
    if block := re.search(r"\.blocks\.(\d+)", name):
        return int(block[1]) + 1
    return 0 if re.search(r"[._]embedding|distance_bias", name) else math.inf


def freeze(model: Objective[Any], layers: int) -> None:
    """Train all that the loss depends on; with `layers`, all but those and the embeddings.

    If there are adapters, only they and the head train. What is frozen keeps its precision.
    """
    backbone = model.backbone
    has_adapters = any(linear.adapter for linear in model.transformer.linears())
    unused = set()
    if backbone.depth < model.transformer.config.layers:
        unused.add("final_norm")
    if not backbone.with_lm_loss:
        unused.add("unembedding")
    for name, parameter in model.named_parameters():
        is_used = name.split(".")[1] not in unused and not backbone.depth < height(name) < math.inf
        is_free = not has_adapters or ".adapter." in name or name.startswith("head.")
        parameter.requires_grad_(is_used and is_free and (not layers or height(name) > layers))
        if parameter.requires_grad:
            parameter.data = parameter.data.float()


def add_adapters(model: Objective[Any], plan: Plan) -> None:
    if plan.lora > (width := model.transformer.config.width):
        raise InputError(f"--lora {plan.lora} is past the model's width of {width}. Try 16.")
    linears = model.transformer.linears(slice(plan.freeze, model.backbone.depth))
    if plan.lora and not linears:
        raise InputError(f"--freeze {plan.freeze} leaves --lora no layer to adapt. Lower it.")
    if plan.lora:
        for linear in linears:
            linear.add_adapter(plan.lora)


def layer_groups(model: nn.Module) -> list[list[Tensor]]:
    """Return the trained parameters by height: embeddings, each block, and all above them."""
    by_height = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            by_height[height(name)].append(parameter)
    return [list(by_height[level]) for level in sorted(by_height)]


class Unfreezing:
    """Gives the model to train at each point of the budget."""

    def __init__(self, model: Objective[Any], plan: Plan) -> None:
        self._model, self._plan = model, plan
        self._trained_blocks = max(0, model.backbone.depth - plan.freeze)
        self._wrapped: dict[int, nn.Module] = {}

    def model(self, spent: float) -> nn.Module:
        waiting = math.ceil(self._trained_blocks * self._plan.frozen_fraction(spent))
        if waiting not in self._wrapped:
            self._wrapped.clear()  # DistributedDataParallel is tied to one set of trained weights
            freeze(self._model, self._plan.freeze + waiting)
            self._wrapped[waiting] = ranks.parallel(self._model)
        return self._wrapped[waiting]
