"""Llama (Touvron et al., 2023), and the models that share its blocks, such as SmolLM2."""

from dataclasses import replace

from foretell.models.family import Family, Settings, exported, rope_settings, translated
from foretell.nn import config as presets

_NAMES = {
    "vocab_size": "vocab_size",
    "context": "max_position_embeddings",
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "mlp_width": "intermediate_size",
    "norm_epsilon": "rms_norm_eps",
    "rope_base": "rope_theta",
    "tied": "tie_word_embeddings",
}
_SCALING = {
    "rope_factor": "factor",
    "rope_original_context": "original_max_position_embeddings",
    "rope_low": "low_freq_factor",
    "rope_high": "high_freq_factor",
}


def _config(settings: Settings) -> presets.Config:
    rope = rope_settings(settings.get("rope_scaling") or settings.get("rope_parameters"), "llama3")
    heads = settings["num_attention_heads"]
    defaults = {"num_key_value_heads": heads, "rms_norm_eps": 1e-6, "rope_theta": 10_000.0}
    names = _NAMES | (_SCALING if rope["rope_type"] == "llama3" else {})
    config = presets.llama(
        **translated(names, settings | rope, **defaults, tie_word_embeddings=False)
    )
    if (head_dim := settings.get("head_dim") or config.head_dim) != config.head_dim:
        return replace(config, own_head_dim=head_dim)
    return config


def _settings(config: presets.Config) -> Settings:
    settings = exported(_NAMES, config) | {"head_dim": config.head_dim}
    if config.rope_factor != 1:
        settings["rope_scaling"] = {"rope_type": "llama3", **exported(_SCALING, config)}
    return settings


LLAMA = Family(
    kind="llama",
    class_prefix="Llama",
    language_model="ForCausalLM",
    config=_config,
    settings=_settings,
    supported={
        "hidden_act": ("silu",),
        "attention_bias": (False,),
        "mlp_bias": (False,),
        "rope_interleaved": (False,),
        "partial_rotary_factor": (1,),
    },
    prefix="model.",
    modules={"embedding": "embed_tokens", "final_norm": "norm"},
    blocks="layers",
    block={
        "attention_norm": "input_layernorm",
        "attention.input": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "attention.output": "self_attn.o_proj",
        "mlp_norm": "post_attention_layernorm",
        "mlp.gate": "mlp.gate_proj",
        "mlp.input": "mlp.up_proj",
        "mlp.output": "mlp.down_proj",
    },
)
FAMILIES = [LLAMA]
