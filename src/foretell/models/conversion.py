"""Weights from a published family's names and layout to ours, and back."""

import torch
from torch import Tensor

from foretell.errors import InputError
from foretell.models.families import SUPPORTED, Family
from foretell.models.files import Weights
from foretell.nn.config import Config

_CONSTANTS = (".attn.bias", ".attn.masked_bias", ".inv_freq", "position_ids")  # not learned


def weight_names(family: Family, config: Config) -> dict[str, tuple[str, ...]]:
    """Map each of our weights to theirs."""
    modules: dict[str, tuple[str, ...]] = {
        f"blocks.{layer}.{ours}": tuple(f"{family.blocks}.{layer}.{name}" for name in theirs)
        for layer in range(config.layers)
        for ours, theirs in family.block.items()
    }
    if family.final_norm:
        modules["final_norm"] = (family.final_norm,)
    tables = family.tables | ({} if config.tied else {"unembedding": "lm_head"})
    return {ours: (f"{theirs}.weight",) for ours, theirs in tables.items()} | {
        f"{ours}.{kind}": tuple(f"{name}.{kind}" for name in theirs)
        for ours, theirs in modules.items()
        for kind in (["weight", "bias"] if config.bias else ["weight"])
    }


def convert(family: Family, config: Config, stored: Weights) -> Weights:
    """Give their weights our names and layout."""
    theirs = {
        name.removeprefix(family.prefix): tensor
        for name, tensor in stored.items()
        if not name.endswith(_CONSTANTS)
    }
    names = weight_names(family, config)
    needed = {name for sources in names.values() for name in sources}
    if missing := needed - theirs.keys():
        raise InputError(f"It lacks the weight {min(missing)}. {SUPPORTED}")
    if config.tied and "lm_head.weight" in theirs:
        if torch.equal(theirs["lm_head.weight"], theirs[names["embedding"][0]]):
            del theirs["lm_head.weight"]
    if extra := theirs.keys() - needed:
        raise InputError(f"Its weight {min(extra)} is left over. {SUPPORTED}")

    def adapted(name: str) -> Tensor:
        return _relaid(family, name, theirs[name], (2, config.head_width // 2))

    return {
        ours: torch.cat([adapted(name) for name in sources]) if sources[1:] else adapted(sources[0])
        for ours, sources in names.items()
    }


def revert(family: Family, config: Config, weights: Weights) -> Weights:
    """Give our weights their names and layout."""
    stacked = [count * config.head_width for count in (config.heads, *[config.kv_heads] * 2)]
    theirs = {}
    for ours, names in weight_names(family, config).items():
        parts = weights[ours].split(stacked) if names[1:] else [weights[ours]]
        for name, part in zip(names, parts, strict=True):
            prefix = "" if name.startswith("lm_head") else family.prefix
            relaid = _relaid(family, name, part, (config.head_width // 2, 2))
            theirs[prefix + name] = relaid.clone(memory_format=torch.contiguous_format)
    return theirs


def _relaid(family: Family, name: str, tensor: Tensor, head_shape: tuple[int, int]) -> Tensor:
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        # They rotate channel i with i + D / 2; we rotate neighbours, as complex numbers.
        return tensor.unflatten(0, (-1, *head_shape)).transpose(1, 2).flatten(0, 2)
    return tensor.t() if family.transposed and name.startswith(f"{family.blocks}.") else tensor
