"""The mechanisms that a Transformer is made of, and the families that combine them."""

from dataclasses import dataclass
from functools import partial
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that decides a Transformer's weights and how they are used."""

    vocab_size: int
    context: int
    layers: int
    width: int
    heads: int
    kv_heads: int
    mlp_width: int
    activation: Literal["gelu", "gelu_tanh", "squared_relu", "swiglu", "geglu"]
    positions: Literal["learned", "rotary", "relative"]
    norm: Literal["layer", "rms"]
    norm_place: Literal["pre", "post"] = "pre"
    norm_epsilon: float = 1e-5
    rope_base: float = 10_000.0
    bias: bool = False
    tied: bool = True  # the output projection is the embedding matrix
    mix_previous: bool = False  # token shift: each sublayer also reads the previous token
    causal: bool = True
    embedding_norm: bool = False
    segments: int = 0  # learned embeddings that tell the two texts of a pair apart
    distance_buckets: int = 0  # each head has a learned attention bias for each
    relative_buckets: int = 0  # in each direction; relative positions have a vector for each
    relative_reach: int = 0  # the distance at which those buckets end
    convolution: bool = False  # the first block also adds one, over each token and its neighbours
    local_reach: int = 0  # in a local block, a token sees this many on either side
    global_every: int = 1  # the other blocks are local
    local_rope_base: float = 10_000.0
    own_head_dim: int = 0  # where it is not width / heads
    qkv_bias: bool = False  # even without `bias`
    qk_norm: bool = False  # QK norm: each head's query and key are normalised
    # Llama 3 slows the rotations that took under `low` turns in its original context by a factor,
    # leaves those that took over `high`, and blends the rest.
    rope_factor: float = 1.0
    rope_original_context: int = 0
    rope_low: float = 1.0
    rope_high: float = 4.0
    longest_ngram: int = 1  # each token's input also embeds the n-grams that end in it
    ngram_rows: int = 0  # that those of each length are hashed into

    @property
    def gated(self) -> bool:
        return self.activation in ("swiglu", "geglu")

    @property
    def head_dim(self) -> int:
        return self.own_head_dim or self.width // self.heads

    @property
    def block_weights(self) -> int:
        """The weights in all blocks' matrices."""
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        mlp = (3 if self.gated else 2) * self.mlp_width
        return self.layers * self.width * (attention + mlp)

    @property
    def weights(self) -> int:
        """The weights in all matrices and tables."""
        positions = self.context if self.positions == "learned" else 2 * self.relative_buckets
        tables = 1 if self.tied else 2
        rows = tables * self.vocab_size + (self.longest_ngram - 1) * self.ngram_rows
        return self.block_weights + self.width * (rows + positions)


gpt2 = partial(Config, activation="gelu_tanh", positions="learned", norm="layer", bias=True)
gpt1 = partial(gpt2, norm_place="post")
llama = partial(Config, activation="swiglu", positions="rotary", norm="rms")
encoder = partial(Config, norm="layer", causal=False, embedding_norm=True)
bert = partial(encoder, activation="gelu", positions="learned", norm_place="post", bias=True)
deberta = partial(bert, positions="relative")
modernbert = partial(encoder, activation="geglu", positions="rotary")
# The from-scratch default. It takes LayerNorm because PyTorch fuses that on a CPU, not RMSNorm.
modern = partial(
    Config,
    activation="squared_relu",
    positions="rotary",
    norm="layer",
    tied=False,
    mix_previous=True,
)
