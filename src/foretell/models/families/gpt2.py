"""GPT-2 (Radford et al., 2019)."""

from typing import Any

from foretell.models.family import Family, Settings, exported, translated
from foretell.nn import config as presets

NAMES = {  # our setting -> theirs
    "vocab_size": "vocab_size",
    "context": "n_positions",
    "layers": "n_layer",
    "width": "n_embd",
    "heads": "n_head",
    "mlp_width": "n_inner",
    "norm_epsilon": "layer_norm_epsilon",
    "tied": "tie_word_embeddings",
}


def sizes(settings: Settings) -> dict[str, Any]:
    defaults = {"n_inner": 4 * settings["n_embd"], "layer_norm_epsilon": 1e-5}
    return translated(NAMES, settings, **defaults, tie_word_embeddings=True)


GPT2 = Family(
    kind="gpt2",
    class_prefix="GPT2",
    language_model="LMHeadModel",
    config=lambda settings: presets.gpt2(**sizes(settings)),
    # Their default spells the same GELU out in Python, which rounds differently from our kernel.
    settings=lambda config: exported(NAMES, config) | {"activation_function": "gelu_pytorch_tanh"},
    supported={
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
    },
    prefix="transformer.",
    modules={"embedding": "wte", "position_embedding": "wpe", "final_norm": "ln_f"},
    blocks="h",
    block={  # in the order of GPT-1's original release
        "attention.input": "attn.c_attn",
        "attention.output": "attn.c_proj",
        "attention_norm": "ln_1",
        "mlp.input": "mlp.c_fc",
        "mlp.output": "mlp.c_proj",
        "mlp_norm": "ln_2",
    },
    transposed=True,
)
FAMILIES = [GPT2]
