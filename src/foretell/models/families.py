"""Each pretrained family's settings and module names in Hugging Face's format, and in ours."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foretell.errors import InputError
from foretell.nn import config as presets
from foretell.nn.config import Config

Settings = dict[str, Any]  # a config.json


@dataclass(frozen=True)
class Family:
    config: Callable[[Settings], Config]
    settings: Callable[[Config], Settings]  # the other way
    supported: dict[str, tuple[Any, ...]]  # settings that we do not vary, and what they may be
    classes: tuple[str, str]  # how their class names start, and how a language model's ends
    prefix: str  # of all weights but a head's
    tables: dict[str, str]  # our name -> theirs, for the embeddings
    final_norm: str
    blocks: str
    block: dict[str, tuple[str, ...]]  # our module -> theirs; several are stacked into one
    transposed: bool  # their matrices are [in, out]


_GPT_NAMES = {  # our setting -> theirs
    "vocab_size": "vocab_size",
    "context": "n_positions",
    "layers": "n_layer",
    "width": "n_embd",
    "heads": "n_head",
    "mlp_width": "n_inner",
    "norm_epsilon": "layer_norm_epsilon",
    "tied": "tie_word_embeddings",
}
_LLAMA_NAMES = {
    "vocab_size": "vocab_size",
    "context": "max_position_embeddings",
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "mlp_width": "intermediate_size",
    "norm_epsilon": "rms_norm_eps",
    "rotary_base": "rope_theta",
    "tied": "tie_word_embeddings",
}


def _translated(names: dict[str, str], settings: Settings, **usual: Any) -> dict[str, Any]:
    """Return their settings under our names. `usual` has the values of those left out."""
    given = usual | {name: value for name, value in settings.items() if value is not None}
    return {ours: given[theirs] for ours, theirs in names.items()}


def _gpt_sizes(settings: Settings) -> dict[str, Any]:
    usual = {"n_inner": 4 * settings["n_embd"], "layer_norm_epsilon": 1e-5}
    sizes = _translated(_GPT_NAMES, settings, **usual, tie_word_embeddings=True)
    return sizes | {"kv_heads": sizes["heads"]}


def _gpt_settings(config: Config) -> Settings:
    return {theirs: getattr(config, ours) for ours, theirs in _GPT_NAMES.items()}


def _gpt2_settings(config: Config) -> Settings:
    # Their default spells the same GELU out in Python, which rounds differently from our kernel.
    return _gpt_settings(config) | {"activation_function": "gelu_pytorch_tanh"}


def _llama_settings(config: Config) -> Settings:
    return {theirs: getattr(config, ours) for ours, theirs in _LLAMA_NAMES.items()}


def _llama_config(settings: Settings) -> Config:
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    heads = settings["num_attention_heads"]
    _require({"rope_type": kind}, {"rope_type": ("default",)})
    _require(rope, {"partial_rotary_factor": (1,)})
    _require(settings, {"head_dim": (settings["hidden_size"] // heads,)})
    settings = settings | {name: rope[name] for name in rope.keys() & {"rope_theta"}}
    usual = {"num_key_value_heads": heads, "rms_norm_eps": 1e-6, "rope_theta": 10_000.0}
    return presets.llama(**_translated(_LLAMA_NAMES, settings, **usual, tie_word_embeddings=False))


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
        settings=_gpt_settings,
        classes=("OpenAIGPT", "LMHeadModel"),
        prefix="transformer.",
        supported={"afn": ("gelu",)},  # which here means the tanh form
        tables={"embedding": "tokens_embed", "position_embedding": "positions_embed"},
        final_norm="",
        blocks="h",
        block=GPT_BLOCK,
        transposed=True,
    ),
    "gpt2": Family(
        config=lambda settings: presets.gpt2(**_gpt_sizes(settings)),
        settings=_gpt2_settings,
        classes=("GPT2", "LMHeadModel"),
        prefix="transformer.",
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
        settings=_llama_settings,
        classes=("Llama", "ForCausalLM"),
        prefix="model.",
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

SUPPORTED = "Foretell reads GPT-1 (openai-gpt), GPT-2 (gpt2) and Llama (llama) language models."


def recognise(settings: Settings) -> tuple[Family, Config]:
    kind = settings.get("model_type")
    if kind not in FAMILIES:
        raise InputError(f"Its architecture, {kind!r}, is not supported. {SUPPORTED}")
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
