"""A Transformer that predicts the next character, built on the layers of part 1.

Two things make part 1's model a language model. Its label at each position is the character that
comes next, and a causal mask hides that character from it.

Read it from the top: the interface, the network, scoring, and training.

Shapes: B chunks in a batch, L characters in a chunk, D `d_model`, V characters in the vocabulary.
"""

import math
import time
from collections.abc import Sequence

import numpy as np  # the course's driver gets `np` by star-importing this file
import torch
from torch import Tensor, nn
from transformer import PositionalEncoding, TransformerLayer, small_embedding
from utils import Indexer

START = " "  # the start-of-sequence token: what the first character of a chunk is predicted from
CHUNK_LENGTH = 16  # 100,000 characters teach little about a longer context
D_MODEL, D_INTERNAL, NUM_LAYERS, DROPOUT = 96, 32, 3, 0.15
STEPS, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 8000, 64, 0.007, 0.2
TRAINING_SECONDS = 105  # at most; a slow computer takes fewer steps
SCORING_BATCH_SIZE = 256


class LanguageModel:
    """Natural log-probabilities of characters, after a context of any length."""

    def get_next_char_log_probs(self, context: str) -> np.ndarray:
        """Return one for each character that could come next, in the indexer's order."""
        raise NotImplementedError

    def get_log_prob_sequence(self, next_chars: str, context: str) -> float:
        """Return that of all of `next_chars`, each following the ones before."""
        raise NotImplementedError


class UniformLanguageModel(LanguageModel):
    def __init__(self, voc_size: int) -> None:
        self.voc_size = voc_size

    def get_next_char_log_probs(self, context: str) -> np.ndarray:
        return np.full(self.voc_size, -math.log(self.voc_size))

    def get_log_prob_sequence(self, next_chars: str, context: str) -> float:
        return -math.log(self.voc_size) * len(next_chars)


def causal_mask(length: int) -> Tensor:
    """Return a mask [L, L] that is true above its diagonal, where a key comes after its query.

    Position i predicts the character at position i + 1. If it could look there, it would learn to
    copy the answer, and be lost on a text whose next character is not yet written.
    """
    positions = torch.arange(length)
    return positions[None, :] > positions[:, None]


class CausalTransformer(nn.Module):
    """Part 1's Transformer with a mask, and with one class for each character."""

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.embedding = small_embedding(vocab_size, D_MODEL)
        self.positional_encoding = PositionalEncoding(D_MODEL, CHUNK_LENGTH)
        # Training reads the text many times over. Noise makes it harder to learn by heart.
        self.dropout = nn.Dropout(DROPOUT)
        self.layers = nn.ModuleList(
            TransformerLayer(D_MODEL, D_INTERNAL) for _ in range(NUM_LAYERS)
        )
        # Each layer adds to the vectors. Scaling them back lets all layers learn at a high rate.
        self.norms = nn.ModuleList(nn.LayerNorm(D_MODEL) for _ in range(NUM_LAYERS))
        self.classifier = nn.Linear(D_MODEL, vocab_size)

    def forward(self, indices: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Turn chunks [B, L] into next-character log-probabilities [B, L, V] and attention maps."""
        mask = causal_mask(indices.shape[-1])
        vectors = self.dropout(self.positional_encoding(self.embedding(indices)))  # [B, L, D]
        attention_maps = []
        for layer, norm in zip(self.layers, self.norms, strict=True):
            vectors, attention = layer(vectors, mask)
            vectors = norm(vectors)
            attention_maps.append(attention)
        return self.classifier(vectors).log_softmax(dim=-1), attention_maps


def index_text(text: str, vocab_index: Indexer) -> Tensor:
    indices = [vocab_index.index_of(character) for character in text]
    if -1 in indices:
        raise ValueError(f"{text[indices.index(-1)]!r} is not in the vocabulary.")
    return torch.tensor(indices, dtype=torch.long)


class NeuralLanguageModel(LanguageModel):
    """Predicts each character from the start token and as many before it as fit in a chunk."""

    def __init__(self, network: CausalTransformer, vocab_index: Indexer) -> None:
        self.network = network.eval()  # which turns dropout off, so that scores repeat
        self.vocab_index = vocab_index

    def get_next_char_log_probs(self, context: str) -> np.ndarray:
        return self.log_probs_after([last_characters(context, len(context))])[0].numpy()

    def get_log_prob_sequence(self, next_chars: str, context: str) -> float:
        """By the chain rule, it is the sum of each character's, given all that comes before it."""
        text, total = context + next_chars, 0.0
        for first in range(len(context), len(text), SCORING_BATCH_SIZE):
            places = range(first, min(first + SCORING_BATCH_SIZE, len(text)))
            log_probs = self.log_probs_after([last_characters(text, place) for place in places])
            targets = index_text(text[places.start : places.stop], self.vocab_index)  # [B]
            total += log_probs[torch.arange(len(targets)), targets].sum().item()
        return total

    @torch.no_grad()
    def log_probs_after(self, contexts: Sequence[str]) -> Tensor:
        """Return the log-probabilities [B, V] of what follows each context that fits in a chunk."""
        # A short one is filled up on the right. The mask keeps that from changing its prediction.
        chunks = [(START + context).ljust(CHUNK_LENGTH) for context in contexts]
        indices = torch.stack([index_text(chunk, self.vocab_index) for chunk in chunks])  # [B, L]
        log_probs, _ = self.network(indices)
        last_positions = [len(context) for context in contexts]
        return log_probs[torch.arange(len(contexts)), last_positions].double()


def last_characters(text: str, stop: int) -> str:
    """Return the characters before `stop`, as many as fit in a chunk after the start token."""
    return text[max(0, stop - (CHUNK_LENGTH - 1)) : stop]


def random_chunks(text: Tensor, start_index: int) -> tuple[Tensor, Tensor]:
    """Return inputs [B, L] and their targets [B, L], which are the same but one position ahead.

    input   ␣ c a t ␣ s a
    target  c a t ␣ s a t
    """
    length = min(CHUNK_LENGTH, len(text))
    firsts = torch.randint(len(text) - length + 1, (BATCH_SIZE, 1))
    targets = text[firsts + torch.arange(length)]
    starts = torch.full((BATCH_SIZE, 1), start_index)
    return torch.cat([starts, targets[:, :-1]], dim=1), targets


def train_lm(
    args: object, train_text: str, dev_text: str, vocab_index: Indexer
) -> NeuralLanguageModel:
    """Learn to predict `train_text`. `dev_text` is not used.

    `args` may have `time` in seconds, `steps` and `seed`; the course's driver gives none.
    """
    seconds, steps = getattr(args, "time", TRAINING_SECONDS), getattr(args, "steps", STEPS)
    torch.manual_seed(getattr(args, "seed", 0))
    text = index_text(train_text, vocab_index)
    network = CausalTransformer(len(vocab_index))
    optimizer = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.95), weight_decay=WEIGHT_DECAY, fused=True
    )

    started = time.perf_counter()
    for step in range(steps):
        progress = max(step / steps, (time.perf_counter() - started) / seconds)
        if progress >= 1:
            break
        # The rate rises over the first twentieth of training, then falls to zero.
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(20 * (step + 1) / steps, 1 - progress)

        # With the mask, one pass makes all L predictions of a chunk, and each is a fair one.
        inputs, targets = random_chunks(text, vocab_index.index_of(START))
        log_probs, _ = network(inputs)  # [B, L, V]
        loss = nn.functional.nll_loss(log_probs.flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if (step + 1) % 1000 == 0:
            print(f"Step {step + 1:,}: perplexity {loss.exp().item():.2f} on a batch", flush=True)
    return NeuralLanguageModel(network, vocab_index)
