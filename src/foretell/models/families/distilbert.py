"""DistilBERT (Sanh et al., 2019): BERT under other names, with no segments."""

from dataclasses import replace
from functools import partial

from foretell.models.families.bert import BERT
from foretell.models.family import Classifier, exported, translated
from foretell.nn import config as presets

_NAMES = {
    "vocab_size": "vocab_size",
    "context": "max_position_embeddings",
    "layers": "n_layers",
    "width": "dim",
    "heads": "n_heads",
    "mlp_width": "hidden_dim",
}

DISTILBERT = replace(
    BERT,
    kind="distilbert",
    class_prefix="DistilBert",
    classifier=Classifier("pre_classifier", "relu"),
    config=lambda settings: presets.bert(**translated(_NAMES, settings), norm_epsilon=1e-12),
    settings=partial(exported, _NAMES),
    supported={"activation": ("gelu",)},
    prefix="distilbert.",
    blocks="transformer.layer",
    block={
        "attention.input": "attention.q_lin attention.k_lin attention.v_lin",
        "attention.output": "attention.out_lin",
        "attention_norm": "sa_layer_norm",
        "mlp.input": "ffn.lin1",
        "mlp.output": "ffn.lin2",
        "mlp_norm": "output_layer_norm",
    },
)
FAMILIES = [DISTILBERT]
