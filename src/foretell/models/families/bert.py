"""BERT (Devlin et al., 2019), on whose architecture MiniLM and E5 are built too."""

from functools import partial

from foretell.models.family import Classifier, Family, Settings, exported, translated
from foretell.nn import config as presets

SIZES = {
    "vocab_size": "vocab_size",
    "context": "max_position_embeddings",
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
    "norm_epsilon": "layer_norm_eps",
}
_NAMES = SIZES | {"segments": "type_vocab_size"}


def _config(settings: Settings) -> presets.Config:
    return presets.bert(**translated(_NAMES, settings, layer_norm_eps=1e-12, type_vocab_size=2))


BERT = Family(
    kind="bert",
    class_prefix="Bert",
    classifier=Classifier("bert.pooler.dense", "tanh"),
    config=_config,
    settings=partial(exported, _NAMES),
    supported={
        "hidden_act": ("gelu",),
        "position_embedding_type": ("absolute",),
        "is_decoder": (False,),
        "add_cross_attention": (False,),
    },
    prefix="bert.",
    modules={
        "embedding": "embeddings.word_embeddings",
        "position_embedding": "embeddings.position_embeddings",
        "segment_embedding": "embeddings.token_type_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
    },
    blocks="encoder.layer",
    block={
        "attention.input": "attention.self.query attention.self.key attention.self.value",
        "attention.output": "attention.output.dense",
        "attention_norm": "attention.output.LayerNorm",
        "mlp.input": "intermediate.dense",
        "mlp.output": "output.dense",
        "mlp_norm": "output.LayerNorm",
    },
)
FAMILIES = [BERT]
