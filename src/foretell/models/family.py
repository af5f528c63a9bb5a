"""A family of published models: its settings and weights in Hugging Face's format, and in ours.

Each table works both ways, so whatever can be loaded can be exported.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from foretell.errors import InputError
from foretell.models.files import Weights
from foretell.nn.config import Config

Settings = dict[str, Any]  # a config.json
OWN_SETTINGS = "foretell"  # the key in config.json for an exported head's task and settings

_CONSTANTS = ".attn.bias", ".attn.masked_bias", ".inv_freq", "position_ids", "token_type_ids"
_OLDER_NAMES = {"gamma": "weight", "beta": "bias"}


class Classifier(NamedTuple):
    """The layers of an encoder's sequence classifier in transformers."""

    dense: str
    activation: Literal["tanh", "relu", "norm"]
    output: str = "classifier"


@dataclass(frozen=True, kw_only=True)
class Family:
    kind: str  # their model_type
    class_prefix: str
    config: Callable[[Settings], Config]
    settings: Callable[[Config], Settings]  # the other way
    supported: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # settings we do not vary
    prefix: str  # of all weights but a head's
    # Our modules -> theirs. Where either side names several, their rows are stacked.
    modules: dict[str, str]
    block: dict[str, str]
    blocks: str
    transposed: bool = False  # their matrices are [in, out]
    unused_positions: int = 0  # at the start of their table
    unused: tuple[str, ...] = ()  # weights that they may store, and never read
    pair_separators: int = 1  # between two texts, if the tokenizer's files do not say
    language_model: str = ""  # how a decoder's class name ends
    classifier: Classifier | None = None  # only encoders have one

    def weights_from(self, stored: Weights, config: Config, wanted: Iterable[str]) -> Weights:
        """Give their weights our names and layout. `stored` is emptied, so none is held twice."""
        theirs = {
            _current_name(name).removeprefix(self.prefix): tensor
            for name, tensor in stored.items()
            if not name.endswith(_CONSTANTS + self.unused)
        }
        stored.clear()
        pairs = list(self._pairs(wanted))
        needed = {name for _, names in pairs for name in names}
        embedding = f"{self.modules['embedding']}.weight"
        if self.classifier:  # whatever head it came with is not ours
            body = {name.partition(".")[0] for name in needed}
            theirs = {
                name: tensor for name, tensor in theirs.items() if name.partition(".")[0] in body
            }
        elif config.tied and (head := theirs.get("lm_head.weight")) is not None:
            # a file may have either, or both
            if torch.equal(head, theirs.setdefault(embedding, head)):
                del theirs["lm_head.weight"]
        if missing := needed - theirs.keys():
            raise InputError(f"It lacks the weight {min(missing)}, which its config.json implies.")
        if extra := theirs.keys() - needed:
            raise InputError(f"Its weight {min(extra)} is left over, by its config.json.")

        weights: Weights = {}
        for ours, names in pairs:
            parts = [self._oriented(name, theirs.pop(name)) for name in names]
            stacked = torch.cat(parts) if len(parts) > 1 else parts[0]
            if ours == ["position_embedding"]:
                stacked = stacked[self.unused_positions :]
            stacked = _reordered(ours[0], stacked, config, (2, -1))
            weights |= dict(zip(ours, stacked.chunk(len(ours)), strict=True))
        return weights

    def weights_for(self, weights: Weights, config: Config) -> Weights:
        """Give our weights their names and layout."""
        theirs = {}
        for ours, names in self._pairs(weights):
            stacked = _reordered(
                ours[0], torch.cat([weights[name] for name in ours]), config, (-1, 2)
            )
            if ours == ["position_embedding"]:
                stacked = functional.pad(stacked, (0, 0, self.unused_positions, 0))
            parts = stacked.split(_qkv_rows(config)) if len(names) > 1 else [stacked]
            for name, part in zip(names, parts, strict=True):
                prefix = "" if name.startswith("lm_head") else self.prefix
                oriented = self._oriented(name, part)
                theirs[prefix + name] = oriented.clone(memory_format=torch.contiguous_format)
        return theirs

    def _pairs(self, weights: Iterable[str]) -> Iterator[tuple[list[str], list[str]]]:
        """Yield the names of these weights of ours, with those that they have there."""
        weights = set(weights)
        layers = {name.split(".")[1] for name in weights if name.startswith("blocks.")}
        tables = [("", "", self.modules | {"unembedding": "lm_head"})]
        tables += [
            (f"blocks.{layer}.", f"{self.blocks}.{layer}.", self.block) for layer in sorted(layers)
        ]
        for our_place, their_place, table in tables:
            for ours, theirs in table.items():
                for kind in "", ".weight", ".bias":  # our embeddings are bare parameters
                    names = [our_place + module + kind for module in ours.split()]
                    if names[0] in weights:
                        suffix = kind or ".weight"
                        yield names, [their_place + module + suffix for module in theirs.split()]

    def _oriented(self, name: str, tensor: Tensor) -> Tensor:
        return tensor.t() if self.transposed and name.startswith(f"{self.blocks}.") else tensor


def translated(names: dict[str, str], settings: Settings, **defaults: Any) -> dict[str, Any]:
    """Return their settings under our names. `defaults` has the values of those left out."""
    given = defaults | {name: value for name, value in settings.items() if value is not None}
    sizes = {ours: given[theirs] for ours, theirs in names.items()}
    return {"kv_heads": sizes["heads"]} | sizes


def exported(names: dict[str, str], config: Config) -> Settings:
    return {theirs: getattr(config, ours) for ours, theirs in names.items()}


def require(settings: Settings, supported: dict[str, tuple[Any, ...]]) -> None:
    for name, values in supported.items():
        if settings.get(name) not in (None, *values):
            raise InputError(
                f"Its setting {name} = {settings[name]!r} is not supported; "
                f"Foretell supports {' or '.join(map(repr, values))}."
            )


def rope_settings(rope: Settings | None, *scalings: str) -> Settings:
    """Return the settings of rotary positions, unless they are partial or scaled some other way."""
    rope = {"rope_type": (rope or {}).get("type")} | (rope or {})
    require(rope, {"rope_type": ("default", *scalings), "partial_rotary_factor": (1,)})
    return rope


def _current_name(name: str) -> str:
    module, dot, kind = name.rpartition(".")
    return module + dot + _OLDER_NAMES.get(kind, kind)


def _qkv_rows(config: Config) -> list[int]:
    return [heads * config.head_dim for heads in (config.heads, config.kv_heads, config.kv_heads)]


def _reordered(name: str, tensor: Tensor, config: Config, pairs: tuple[int, int]) -> Tensor:
    """They rotate channel i of a query or key with i + D / 2. We rotate neighbours."""
    if config.positions != "rotary":
        return tensor
    if ".attention.input." in name:
        size, rotated = sum(_qkv_rows(config)), sum(_qkv_rows(config)[:2])
    elif ".query_norm." in name or ".key_norm." in name:
        size = rotated = config.head_dim
    else:
        return tensor
    if len(tensor) != size:  # loading will say so
        return tensor
    heads = tensor[:rotated].unflatten(0, (-1, config.head_dim)).unflatten(1, pairs)
    return torch.cat([heads.transpose(1, 2).flatten(0, 2), tensor[rotated:]])
