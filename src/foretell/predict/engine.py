"""What runs a model, and how it is given its work.

Shapes: S sequences, U rows of logits, C outputs.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from foretell.metrics.intervals import Values
from foretell.tokens.packed import Packed
from foretell.tokens.ragged import Ids, Ragged, ranges
from foretell.tokens.tree import by_length


class Engine(Protocol):
    """PyTorch, or ONNX Runtime."""

    @property
    def tokens_per_pass(self) -> int:
        """With padding. More would not be quicker."""

    @property
    def has_layers(self) -> bool:
        """Without any, a model costs about as much as reading its input."""

    @property
    def on_cpu(self) -> bool: ...

    def size(self) -> tuple[int, float]:
        """Return the model's parameters, and their megabytes."""

    def __call__(self, packed: Packed) -> Values:
        """Return the logits [U, C] of one pass, sequence by sequence."""


def logits_of(
    engine: Engine, packed: Packed, on_pass: Callable[[float], None] = lambda done: None
) -> Values:
    """Return the logits [U, C] of any number of sequences, which run with others of like length.

    `on_pass` is told the fraction of the tokens that is done.
    """
    if len(packed) and len(packed) * int(packed.ids.sizes.max()) <= engine.tokens_per_pass:
        return engine(packed)
    passes, found, done = list(by_length(packed.ids.sizes, engine.tokens_per_pass)), [], 0
    for sequences in passes:
        part = packed.take(sequences)
        found.append(engine(part))
        done += part.tokens
        on_pass(done / packed.tokens)
    return in_order(packed, passes, found)


def in_order(packed: Packed, passes: Sequence[Ids], found: Sequence[Values]) -> Values:
    """Join the logits that were `found` for the sequences of each pass, in their first order."""
    if not passes:
        return np.empty((0, 0))
    sequences, counts = np.concatenate(passes), packed.output_counts
    places = ranges((counts.cumsum() - counts)[sequences], counts[sequences])
    return np.concatenate(found)[places.argsort()]


def by_row(logits: Values, packed: Packed, rows: int) -> Ragged:
    """Return each row's own logits."""
    return Ragged(logits, np.bincount(packed.owners, packed.output_counts, rows).astype(np.int64))
