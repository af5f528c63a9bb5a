"""MPNet (Song et al., 2020): RoBERTa's blocks, which share an attention bias for each distance."""

from dataclasses import replace

from foretell.models.families.roberta import ROBERTA
from foretell.models.family import Settings
from foretell.nn.config import Config

_BUCKETS = 32  # transformers uses this many, whatever its setting says


def _config(settings: Settings) -> Config:
    return replace(ROBERTA.config(settings), segments=0, distance_buckets=_BUCKETS)


MPNET = replace(
    ROBERTA,
    kind="mpnet",
    class_prefix="MPNet",
    config=_config,
    supported={"hidden_act": ("gelu",), "relative_attention_num_buckets": (_BUCKETS,)},
    prefix="mpnet.",
    modules=ROBERTA.modules | {"distance_bias": "encoder.relative_attention_bias"},
    block=ROBERTA.block
    | {
        "attention.input": "attention.attn.q attention.attn.k attention.attn.v",
        "attention.output": "attention.attn.o",
        "attention_norm": "attention.LayerNorm",
    },
)
FAMILIES = [MPNET]
