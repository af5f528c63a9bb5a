"""DeBERTa-v2 and v3 (He et al., 2021 and 2023): BERT's blocks, with disentangled attention."""

from dataclasses import replace

from foretell.errors import InputError
from foretell.models.families.bert import BERT, SIZES
from foretell.models.family import Classifier, Settings, exported, require, translated
from foretell.nn import config as presets

_NAMES = SIZES | {
    "segments": "type_vocab_size",
    "relative_buckets": "position_buckets",
    "relative_reach": "max_relative_positions",
}
_AS_PUBLISHED = {
    "relative_attention": True,
    "position_biased_input": False,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "pos_att_type": ["c2p", "p2c"],
}
_IF_ABSENT: Settings = {
    "relative_attention": False,
    "position_biased_input": True,
    "share_att_key": False,
    "norm_rel_ebd": "none",
    "pos_att_type": [],
    "conv_act": "tanh",
}
_CONVOLUTION = {"conv_kernel_size": 3, "conv_act": "gelu", "conv_groups": 1}  # v2 has it


def _config(settings: Settings) -> presets.Config:
    settings = _IF_ABSENT | {name: value for name, value in settings.items() if value is not None}
    terms = settings["pos_att_type"]
    settings["pos_att_type"] = sorted(terms.split("|") if isinstance(terms, str) else terms)
    if settings.get("max_relative_positions", -1) < 1:
        settings["max_relative_positions"] = settings["max_position_embeddings"]
    convolution = settings.get("conv_kernel_size", 0) > 0
    config = presets.deberta(
        **translated(_NAMES, settings, layer_norm_eps=1e-7, type_vocab_size=0),
        convolution=convolution,
    )
    wanted = _AS_PUBLISHED | {
        "embedding_size": config.width,
        "attention_head_size": config.head_dim,
    }
    wanted |= _CONVOLUTION if convolution else {}
    require(settings, {name: (value,) for name, value in wanted.items()})
    if config.relative_buckets < 2:
        raise InputError("Its relative positions have no buckets, which is not supported.")
    return config


def _settings(config: presets.Config) -> Settings:
    head = {"pooler_hidden_act": "tanh", "pooler_hidden_size": config.width}
    convolution = _CONVOLUTION if config.convolution else {}
    return exported(_NAMES, config) | _AS_PUBLISHED | head | convolution


DEBERTA = replace(
    BERT,
    kind="deberta-v2",
    class_prefix="DebertaV2",
    classifier=Classifier("pooler.dense", "tanh"),
    config=_config,
    settings=_settings,
    supported={"hidden_act": ("gelu",)},
    prefix="deberta.",
    unused=("position_embeddings.weight", "_embeddings._weight"),  # mDeBERTa has the second
    modules=BERT.modules
    | {
        "relative_embedding": "encoder.rel_embeddings",
        "relative_embedding_norm": "encoder.LayerNorm",
        "blocks.0.convolution": "encoder.conv.conv",
        "blocks.0.convolution_norm": "encoder.conv.LayerNorm",
    },
    block=BERT.block
    | {
        "attention.input": (
            "attention.self.query_proj attention.self.key_proj attention.self.value_proj"
        )
    },
)
FAMILIES = [DEBERTA]
