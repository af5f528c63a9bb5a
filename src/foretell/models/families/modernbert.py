"""ModernBERT (Warner et al., 2024): rotary positions, gated MLPs, and mostly local attention."""

from foretell.errors import InputError
from foretell.models.families.bert import SIZES
from foretell.models.family import Classifier, Family, Settings, exported, rope_settings, translated
from foretell.nn import config as presets

_NAMES = SIZES | {
    "norm_epsilon": "norm_eps",
    "global_every": "global_attn_every_n_layers",
    "rope_base": "global_rope_theta",
    "local_rope_base": "local_rope_theta",
}
_DEFAULTS = {
    "norm_eps": 1e-5,
    "global_attn_every_n_layers": 3,
    "global_rope_theta": 160_000.0,
    "local_rope_theta": 10_000.0,
}


def _config(settings: Settings) -> presets.Config:
    rope_settings(settings.get("rope_scaling"))
    newer = {}  # transformers 5 saves the same settings in another form
    for kind, rope in (settings.get("rope_parameters") or {}).items():
        scope = "global" if kind == "full_attention" else "local"
        newer[f"{scope}_rope_theta"] = rope_settings(rope)["rope_theta"]
    if is_global := [kind == "full_attention" for kind in settings.get("layer_types") or ()]:
        # The period is the place of the second global layer.
        every = is_global.index(True, 1) if any(is_global[1:]) else len(is_global)
        newer[_NAMES["global_every"]] = every
        if is_global != [layer % every == 0 for layer in range(len(is_global))]:
            raise InputError(
                "Its layer_types are not supported: global layers must be evenly spaced."
            )
    reach = settings.get("local_attention", 128) // 2
    return presets.modernbert(
        **translated(_NAMES, settings | newer, **_DEFAULTS), local_reach=reach
    )


def _settings(config: presets.Config) -> Settings:
    head = {"classifier_activation": "linear"}
    return exported(_NAMES, config) | head | {"local_attention": 2 * config.local_reach}


MODERNBERT = Family(
    kind="modernbert",
    class_prefix="ModernBert",
    classifier=Classifier("head.dense", "norm"),
    config=_config,
    settings=_settings,
    supported={
        "hidden_activation": ("gelu",),
        "attention_bias": (False,),
        "mlp_bias": (False,),
        "norm_bias": (False,),
    },
    prefix="model.",
    modules={
        "embedding": "embeddings.tok_embeddings",
        "embedding_norm": "embeddings.norm",
        "final_norm": "final_norm",
    },
    blocks="layers",
    block={
        "attention_norm": "attn_norm",
        "attention.input": "attn.Wqkv",
        "attention.output": "attn.Wo",
        "mlp_norm": "mlp_norm",
        "mlp.gate mlp.input": "mlp.Wi",
        "mlp.output": "mlp.Wo",
    },
)
FAMILIES = [MODERNBERT]
