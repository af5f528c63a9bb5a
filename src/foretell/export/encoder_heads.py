"""Our heads on an encoder, built from the layers that transformers has.

Its BERT-like classifiers read the first token through a dense layer and an activation. Ours read
the normalised mean of all tokens. So the export gets one more block, in which the first token
takes that mean, and a dense layer that keeps the activation in its linear range. Where ours reads
the first token too, that block only normalises it.
Shapes: W width.
"""

from dataclasses import replace

import torch

from foretell.models.backbone import Backbone
from foretell.models.family import Family, Settings
from foretell.models.files import Weights
from foretell.models.pretrained import POOLING_BLOCK
from foretell.nn.block import Block
from foretell.nn.config import Config
from foretell.tasks.spec import Export

_MEAN_GAIN = 2.0**24  # beside this much of the mean, a token's own state is lost in rounding
_TANH_SCALE = 2.0**-14  # keeps a normalised state in tanh's linear range


def encoder_with_head(
    family: Family, backbone: Backbone, weights: Weights, model: Export
) -> tuple[Weights, Settings]:
    """Return the weights and settings of the whole model, under transformers' names."""
    layers, config = family.classifier, backbone.transformer.config
    assert layers and model.weight is not None and model.bias is not None
    weight, bias, width = model.weight.cpu(), model.bias.cpu(), config.width
    if backbone.depth < config.layers and "final_norm.weight" in weights:
        weights["final_norm.weight"] = torch.ones(width)
    config, head = replace(config, layers=backbone.depth), {}
    settings: Settings = {}

    if layers.activation == "norm":  # ModernBERT's heads take the mean and normalise it themselves
        head = {f"{layers.dense}.weight": torch.eye(width), "head.norm.weight": torch.ones(width)}
        settings = {"classifier_pooling": backbone.pooling}
    elif model.head == "sequence":
        block = _pooling_block(config, _MEAN_GAIN if backbone.pooling == "mean" else 0.0)
        for name, tensor in block.items():
            weights[f"blocks.{config.layers}.{name}"] = tensor
        config, settings = replace(config, layers=config.layers + 1), {POOLING_BLOCK: True}
        head = {
            f"{layers.dense}.weight": torch.eye(width),
            f"{layers.dense}.bias": torch.zeros(width),
        }
        if layers.activation == "tanh":
            head[f"{layers.dense}.weight"] *= _TANH_SCALE
            weight = weight / _TANH_SCALE
        else:  # no channel of a normalised state is below minus the root of W, so ReLU passes all
            head[f"{layers.dense}.bias"] += width**0.5
            weight = weight - weight.mean(dim=1, keepdim=True)  # which ignores such a shift
    output = layers.output if model.head == "sequence" else "classifier"
    head |= {f"{output}.weight": weight, f"{output}.bias": bias}
    return family.weights_for(weights, config) | head, family.settings(config) | settings


def _pooling_block(config: Config, gain: float) -> Weights:
    """With no queries, attention is uniform. The block's norms then leave the normalised mean."""
    weights = Block(config, config.layers).state_dict()
    for name, tensor in weights.items():
        tensor.fill_(1 if name.endswith("norm.weight") else 0)
    weights["attention.input.weight"][-config.width :] = torch.eye(config.width)  # the values
    weights["attention.output.weight"] = gain * torch.eye(config.width)
    return weights
