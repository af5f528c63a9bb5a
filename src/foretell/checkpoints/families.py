"""Each pretrained family's settings and weight names in Hugging Face's format, and in ours."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from foretell.checkpoints.files import Weights
from foretell.errors import InputError
from foretell.nn import config as presets
from foretell.nn.config import Config

Settings = dict[str, Any]  # a config.json


@dataclass(frozen=True)
class Family:
    config: Callable[[Settings], Config]
    supported: dict[str, tuple[Any, ...]]  # settings that we do not vary, and what they may be
    tables: dict[str, str]  # our name -> theirs, for the embeddings
    final_norm: str
    blocks: str
    block: dict[str, tuple[str, ...]]  # our module -> theirs; several are stacked into one
    transposed: bool  # their matrices are [in, out]


def _gpt_sizes(settings: Settings) -> dict[str, Any]:
    return {
        "vocab_size": settings["vocab_size"],
        "context": settings["n_positions"],
        "layers": settings["n_layer"],
        "width": settings["n_embd"],
        "heads": settings["n_head"],
        "kv_heads": settings["n_head"],
        "mlp_width": settings.get("n_inner") or 4 * settings["n_embd"],
        "norm_epsilon": settings.get("layer_norm_epsilon", 1e-5),
        "tied": settings.get("tie_word_embeddings", True),
    }


def _llama_config(settings: Settings) -> Config:
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    heads = settings["num_attention_heads"]
    _require({"rope_type": kind}, {"rope_type": ("default",)})
    _require(rope, {"partial_rotary_factor": (1,)})
    _require(settings, {"head_dim": (settings["hidden_size"] // heads,)})
    return presets.llama(
        vocab_size=settings["vocab_size"],
        context=settings["max_position_embeddings"],
        layers=settings["num_hidden_layers"],
        width=settings["hidden_size"],
        heads=heads,
        kv_heads=settings.get("num_key_value_heads") or heads,
        mlp_width=settings["intermediate_size"],
        norm_epsilon=settings.get("rms_norm_eps", 1e-6),
        rotary_base=rope.get("rope_theta") or settings.get("rope_theta", 10_000.0),
        tied=settings.get("tie_word_embeddings", False),
    )


GPT_BLOCK: dict[str, tuple[str, ...]] = {  # in the order of OpenAI's original release
    "attention.input": ("attn.c_attn",),
    "attention.output": ("attn.c_proj",),
    "attention_norm": ("ln_1",),
    "mlp.input": ("mlp.c_fc",),
    "mlp.output": ("mlp.c_proj",),
    "mlp_norm": ("ln_2",),
}

FAMILIES = {
    "openai-gpt": Family(
        config=lambda settings: presets.gpt1(**_gpt_sizes(settings)),
        supported={"afn": ("gelu",)},  # which here means the tanh form
        tables={"embedding": "tokens_embed", "position_embedding": "positions_embed"},
        final_norm="",
        blocks="h",
        block=GPT_BLOCK,
        transposed=True,
    ),
    "gpt2": Family(
        config=lambda settings: presets.gpt2(**_gpt_sizes(settings)),
        supported={
            "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
            "scale_attn_weights": (True,),
            "scale_attn_by_inverse_layer_idx": (False,),
            "add_cross_attention": (False,),
        },
        tables={"embedding": "wte", "position_embedding": "wpe"},
        final_norm="ln_f",
        blocks="h",
        block=GPT_BLOCK,
        transposed=True,
    ),
    "llama": Family(
        config=_llama_config,
        supported={
            "hidden_act": ("silu",),
            "attention_bias": (False,),
            "mlp_bias": (False,),
            "rope_interleaved": (False,),
            "partial_rotary_factor": (1,),
        },
        tables={"embedding": "embed_tokens"},
        final_norm="norm",
        blocks="layers",
        block={
            "attention_norm": ("input_layernorm",),
            "attention.input": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            "attention.output": ("self_attn.o_proj",),
            "mlp_norm": ("post_attention_layernorm",),
            "mlp.gate": ("mlp.gate_proj",),
            "mlp.input": ("mlp.up_proj",),
            "mlp.output": ("mlp.down_proj",),
        },
        transposed=False,
    ),
}

_SUPPORTED = "Foretell reads GPT-1 (openai-gpt), GPT-2 (gpt2) and Llama (llama) language models."
_CONSTANTS = (".attn.bias", ".attn.masked_bias", ".inv_freq", "position_ids")  # not learned


def recognise(settings: Settings) -> tuple[Family, Config]:
    kind = settings.get("model_type")
    if kind not in FAMILIES:
        raise InputError(f"Its architecture, {kind!r}, is not supported. {_SUPPORTED}")
    family = FAMILIES[kind]
    _require(settings, family.supported | {"quantization_config": (None,)})
    try:
        return family, family.config(settings)
    except KeyError as missing:
        raise InputError(f"Its config.json does not give {missing}.") from None


def _require(settings: Settings, supported: dict[str, tuple[Any, ...]]) -> None:
    for name, values in supported.items():
        if settings.get(name) not in (None, *values):
            raise InputError(
                f"Its setting {name} = {settings[name]!r} is not supported; "
                f"Foretell supports {' or '.join(map(repr, values))}."
            )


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
        name.removeprefix("transformer.").removeprefix("model."): tensor
        for name, tensor in stored.items()
        if not name.endswith(_CONSTANTS)
    }
    names = weight_names(family, config)
    needed = {name for sources in names.values() for name in sources}
    if missing := needed - theirs.keys():
        raise InputError(f"It lacks the weight {min(missing)}. {_SUPPORTED}")
    if config.tied and "lm_head.weight" in theirs:
        if torch.equal(theirs["lm_head.weight"], theirs[names["embedding"][0]]):
            del theirs["lm_head.weight"]
    if extra := theirs.keys() - needed:
        raise InputError(f"Its weight {min(extra)} is left over. {_SUPPORTED}")

    def adapt(name: str) -> Tensor:
        tensor = theirs[name]
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # They rotate channel i with i + D / 2; we rotate neighbours, as complex numbers.
            return (
                tensor.unflatten(0, (-1, 2, config.head_width // 2)).transpose(1, 2).flatten(0, 2)
            )
        in_block = name.startswith(f"{family.blocks}.")
        return tensor.t() if family.transposed and in_block else tensor

    return {
        ours: torch.cat([adapt(name) for name in sources]) if sources[1:] else adapt(sources[0])
        for ours, sources in names.items()
    }
