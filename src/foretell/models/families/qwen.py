"""Qwen2 (Yang et al., 2024) and Qwen3 (Yang et al., 2025): Llama, with changes to attention."""

from dataclasses import replace

from foretell.models.families.llama import LLAMA

QWEN2 = replace(
    LLAMA,
    kind="qwen2",
    class_prefix="Qwen2",
    config=lambda settings: replace(LLAMA.config(settings), qkv_bias=True),
    supported={"hidden_act": ("silu",), "use_sliding_window": (False,)},
)
QWEN3 = replace(
    LLAMA,
    kind="qwen3",
    class_prefix="Qwen3",
    config=lambda settings: replace(LLAMA.config({"head_dim": 128} | settings), qk_norm=True),
    supported=QWEN2.supported | {"attention_bias": (False,)},
    block=LLAMA.block
    | {"attention.query_norm": "self_attn.q_norm", "attention.key_norm": "self_attn.k_norm"},
)
FAMILIES = [QWEN2, QWEN3]
