"""A Transformer that labels each character of a line, built from embeddings and Linear layers.

Read it from the top: an example, the model's three parts, training, and decoding.

Shapes: L characters in a line (20), D `d_model`, K `d_internal`, C classes (3). Any tensor may
have a batch axis in front, so the code counts axes from the end.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from utils import Indexer

if TYPE_CHECKING:  # only the plots need matplotlib, so part 2 runs without it
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage

VOCAB_SIZE, NUM_CLASSES = 27, 3
D_MODEL, D_INTERNAL = 64, 32
STEPS, BATCH_SIZE, LEARNING_RATE = 1200, 64, 0.01


class LetterCountingExample:
    """A line and its labels, each as an array and as a tensor [L]."""

    def __init__(self, input: str, output: np.ndarray, vocab_index: Indexer) -> None:
        self.input = input
        self.input_indexed = np.array([vocab_index.index_of(character) for character in input])
        self.input_tensor = torch.tensor(self.input_indexed, dtype=torch.long)
        self.output = output
        self.output_tensor = torch.tensor(output, dtype=torch.long)


def small_embedding(count: int, d_model: int) -> nn.Embedding:
    """A table of learned vectors. They learn sooner from a small start than from the usual 1."""
    embedding = nn.Embedding(count, d_model)
    nn.init.normal_(embedding.weight, std=0.2)
    return embedding


class PositionalEncoding(nn.Module):
    """Adds a learned vector for each position. Attention alone cannot tell what comes first."""

    def __init__(self, d_model: int, num_positions: int = 20, batched: bool = False) -> None:
        super().__init__()
        self.embedding = small_embedding(num_positions, d_model)
        self.batched = batched  # changes nothing: the sum below broadcasts over a batch

    def forward(self, vectors: Tensor) -> Tensor:
        positions = torch.arange(vectors.shape[-2], device=vectors.device)  # [L]
        return vectors + self.embedding(positions)  # [L, D]


class TransformerLayer(nn.Module):
    """Attention moves information between positions; the MLP then works on each one alone."""

    def __init__(self, d_model: int, d_internal: int) -> None:
        super().__init__()
        self.query = nn.Linear(d_model, d_internal)
        self.key = nn.Linear(d_model, d_internal)
        self.value = nn.Linear(d_model, d_model)
        self.mlp = nn.Sequential(
            nn.Linear(d_model, d_model), nn.ReLU(), nn.Linear(d_model, d_model)
        )

    def forward(self, vectors: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return new vectors [L, D], and the attention map [L, L]: row i is where i looks.

        Only part 2 gives a `mask` [L, L]. It is true at [i, j] if i may not look at j.
        """
        queries = self.query(vectors)  # [L, K] what each position looks for
        keys = self.key(vectors)  # [L, K] what it can be found by
        values = self.value(vectors)  # [L, D] what it hands over when found

        # A dot product of K terms grows like the root of K, and would saturate the softmax.
        scores = queries @ keys.transpose(-2, -1) / math.sqrt(keys.shape[-1])  # [L, L]
        if mask is not None:
            scores = scores.masked_fill(mask, -math.inf)  # which the softmax turns into 0
        attention = scores.softmax(dim=-1)  # each row sums to 1

        # The two residual connections: each step adds to the vectors, and replaces nothing.
        vectors = vectors + attention @ values  # [L, D]
        vectors = vectors + self.mlp(vectors)
        return vectors, attention


class Transformer(nn.Module):
    """There is no mask: every position sees the whole line, and learns what to ignore."""

    def __init__(
        self,
        vocab_size: int,
        num_positions: int,
        d_model: int,
        d_internal: int,
        num_classes: int,
        num_layers: int,
        *,
        positions: bool = True,
    ) -> None:
        super().__init__()
        self.embedding = small_embedding(vocab_size, d_model)
        self.positional_encoding = PositionalEncoding(d_model, num_positions) if positions else None
        self.layers = nn.ModuleList(
            TransformerLayer(d_model, d_internal) for _ in range(num_layers)
        )
        self.classifier = nn.Linear(d_model, num_classes)

    def forward(self, indices: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Turn a line [L] into log-probabilities [L, C] and each layer's attention map [L, L]."""
        vectors = self.embedding(indices)  # [L, D]
        if self.positional_encoding is not None:
            vectors = self.positional_encoding(vectors)
        attention_maps = []
        for layer in self.layers:
            vectors, attention = layer(vectors)
            attention_maps.append(attention)
        return self.classifier(vectors).log_softmax(dim=-1), attention_maps


def train_classifier(
    args: object, train: Sequence[LetterCountingExample], dev: Sequence[LetterCountingExample]
) -> Transformer:
    """Learn whatever labels `train` carries. `dev` is not used.

    `args` may have `layers`, `no_positions`, `steps` and `seed`; the course's driver gives none.
    """
    layers, steps = getattr(args, "layers", 1), getattr(args, "steps", STEPS)
    positions = not getattr(args, "no_positions", False)
    torch.manual_seed(getattr(args, "seed", 0))

    lines = torch.stack([example.input_tensor for example in train])  # [examples, L]
    labels = torch.stack([example.output_tensor for example in train])  # [examples, L]
    length, classes = lines.shape[1], max(NUM_CLASSES, int(labels.max()) + 1)
    model = Transformer(
        VOCAB_SIZE, length, D_MODEL, D_INTERNAL, classes, layers, positions=positions
    )
    rate = LEARNING_RATE / layers  # nothing normalises the layers, so their changes add up
    optimizer = torch.optim.Adam(model.parameters(), lr=rate, betas=(0.9, 0.95), fused=True)
    # The rate rises over the first tenth of the steps, then falls to zero.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / steps, 1 - step / steps)
    )

    for _ in range(steps):
        batch = torch.randint(len(train), (BATCH_SIZE,))
        log_probs, _ = model(lines[batch])  # [batch, L, C]
        loss = nn.functional.nll_loss(log_probs.flatten(0, 1), labels[batch].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def decode(
    model: Transformer,
    dev_examples: Sequence[LetterCountingExample],
    do_print: bool = False,
    do_plot_attn: bool = False,
    do_attention_normalization_test: bool = False,
) -> float:
    """Print and return the fraction of characters that get the right label."""
    correct = total = 0
    for i, example in enumerate(dev_examples):
        log_probs, attention_maps = model.forward(example.input_tensor)
        predicted = log_probs.argmax(dim=-1)  # [L]
        correct += int((predicted == example.output_tensor).sum())
        total += len(predicted)
        if do_print:
            print(f"INPUT {i}: {example.input}")
            print(f"GOLD  {i}: {''.join(map(str, example.output_tensor.tolist()))}")
            print(f"PRED  {i}: {''.join(map(str, predicted.tolist()))}")
        if do_plot_attn:
            for j, attention in enumerate(attention_maps):
                save_attention(Path("plots", f"{i}_attns{j}.png"), example.input, attention)
        if do_attention_normalization_test:
            passed = all(((rows.sum(dim=-1) - 1).abs() <= 0.01).all() for rows in attention_maps)
            print(f"{'Passed' if passed else 'Failed'} normalization test on attention maps")
    accuracy = correct / total if total else math.nan
    print(f"Accuracy: {correct} / {total} = {accuracy:f}")
    return accuracy


def draw_attention(axes: "Axes", line: str, attention: Tensor) -> "AxesImage":
    """Draw a map [L, L] with the line's characters along both sides."""
    characters = list(line.replace(" ", "␣"))
    axes.set_xticks(range(len(line)), characters)
    axes.set_yticks(range(len(line)), characters)
    axes.tick_params(length=0)
    axes.set(xlabel="key: looked at", ylabel="query: looking")
    return axes.imshow(attention.numpy(), cmap="Blues", vmin=0)


def save_attention(path: Path, line: str, attention: Tensor) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 4.8), layout="constrained")
    figure.colorbar(draw_attention(figure.subplots(), line, attention), label="attention weight")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path)
