"""GPT-1 (Radford et al., 2018), its way of splitting text, and OpenAI's original release."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import tokenizers
import torch
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from foretell.errors import InputError
from foretell.files.stored import intact, read_json
from foretell.models.families import gpt2
from foretell.models.family import Settings, exported
from foretell.models.files import Weights
from foretell.nn import config as presets
from foretell.tokens.tokenizer import Tokenizer

GPT1 = replace(
    gpt2.GPT2,
    kind="openai-gpt",
    class_prefix="OpenAIGPT",
    config=lambda settings: presets.gpt1(**gpt2.sizes(settings)),
    settings=partial(exported, gpt2.NAMES),
    supported={"afn": ("gelu",)},  # which here means the tanh form
    modules={"embedding": "tokens_embed", "position_embedding": "positions_embed"},
)
FAMILIES = [GPT1]

SHAPES_FILE = "params_shapes.json"
_SHARDS = 10
_HEAD_WIDTH = 64  # the release does not store it

# The original cleaned text with ftfy and split it with spaCy. These rules stand in for both.
_PLAIN_FORMS = {"[‘’´]": "'", "[“”]": '"', "[–—―]": "-", r"\s*\n\s*": "\n"}
_WORD = "|".join(
    [
        r"\b(?:mrs?|ms|dr|st)\.",
        r"\p{L}+(?=n't\b)|n't\b",  # do n't
        r"(?<=[\p{L}\p{N}])'(?:s|m|d|re|ve|ll)\b",  # she 's
        r"\bcan(?=not\b)|\bgon(?=na\b)|\bgot(?=ta\b)",
        r"\p{N}+(?:[.:]\p{N}+)+",  # 3.50
        r"[\p{L}\p{M}\p{N}]+",
        r"\.+|-+|!+|\?+|\*+|_+|\S|\n",
    ]
)


def make_tokenizer(model: models.Model) -> Tokenizer:
    """Put GPT-1's text handling around its BPE. A line break starts and ends a text."""
    backend = tokenizers.Tokenizer(model)
    plain = [normalizers.Replace(Regex(form), to) for form, to in _PLAIN_FORMS.items()]
    backend.normalizer = normalizers.Sequence([*plain, normalizers.NFKC(), normalizers.Lowercase()])
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    backend.decoder = decoders.BPEDecoder("</w>")
    line_break = backend.token_to_id("\n</w>") or 0
    return Tokenizer(backend, start=line_break, end=line_break)


def read_bpe(vocabulary: Path, merges: Path) -> models.Model:
    with intact(merges, Exception):  # the library raises nothing narrower
        lines = merges.read_text(encoding="utf-8").split("\n")[1:]
        pairs = [(left, right) for left, right in map(str.split, filter(None, lines))]
        return models.BPE(
            read_json(vocabulary), pairs, unk_token="<unk>", end_of_word_suffix="</w>"
        )


def release_tokenizer(folder: Path) -> Tokenizer:
    return make_tokenizer(read_bpe(folder / "encoder_bpe_40000.json", folder / "vocab_40000.bpe"))


def release_settings(folder: Path) -> Settings:
    """Return the release's settings as the hub's copy has them."""
    with intact(folder / SHAPES_FILE, ValueError, TypeError):
        (context, width), (vocab_size, _), *block_shapes = read_json(folder / SHAPES_FILE)
    return {
        "model_type": GPT1.kind,
        "vocab_size": vocab_size,
        "n_positions": context,
        "n_layer": len(block_shapes) // (2 * len(GPT1.block)),
        "n_embd": width,
        "n_head": max(1, width // _HEAD_WIDTH),
    }


def release_weights(folder: Path) -> Weights:
    """Return the release's weights as the hub's copy has them."""
    shapes = read_json(folder / SHAPES_FILE)
    with intact(folder / SHAPES_FILE, TypeError):
        sizes = [math.prod(shape) for shape in shapes]
    names = ["positions_embed.weight", "tokens_embed.weight"] + [
        f"h.{layer}.{module}.{kind}"
        for layer in range(release_settings(folder)["n_layer"])
        for module in GPT1.block.values()
        for kind in ("weight", "bias")
    ]
    flat = torch.cat([_read_shard(folder / f"params_{index}.npy") for index in range(_SHARDS)])
    if len(flat) != sum(sizes) or len(names) != len(shapes):
        raise InputError(f"Its shards do not hold the weights that {SHAPES_FILE} describes.")
    return {
        name: part.view(shape[-2:])  # matrices are stored as [1, in, out]
        for name, part, shape in zip(names, flat.split(sizes), shapes, strict=True)
    }


def _read_shard(path: Path) -> torch.Tensor:
    with intact(path, ValueError, EOFError), path.open("rb") as shard:
        return torch.from_numpy(np.lib.format.read_array(shard, allow_pickle=False)).flatten()
