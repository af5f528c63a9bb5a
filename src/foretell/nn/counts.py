"""An n-gram model as a table, and its mix with a Transformer's probabilities.

The table is one sorted array of keys, so all that follows a context lies in one run of it:

    key    the context's length (4 bits) | a hash of the context (39) | the next token (20)

Shapes: N predictions, V vocabulary, E entries, C tokens of context (the order, less one).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretell.nn.batch import Batch

Integers = NDArray[np.int64]

NO_TOKEN = -1  # in a context, the places before the first token
TOKEN_MASK = (1 << 20) - 1
_LENGTH_SHIFT, _LONGEST_CONTEXT = 59, 15
_HASH_MASK = (1 << _LENGTH_SHIFT) - 1 - TOKEN_MASK
# Column k hashes a context's nearest k tokens, with products that wrap. Stored runs depend on it.
_POWERS = np.full(_LONGEST_CONTEXT, 0x9E3779B97F4A7C15, np.uint64).cumprod().view(np.int64)
_MULTIPLIERS = np.triu(_POWERS[:, None].repeat(_LONGEST_CONTEXT + 1, axis=1), k=1)
_LENGTH_BITS = np.arange(_LONGEST_CONTEXT + 1) << _LENGTH_SHIFT
_MIN_BACKOFF = 1e-7  # rounding must not leave a token with no probability


def context_keys(contexts: Integers, lengths: slice) -> Integers:
    """Return a key for each context [N, C], nearest token first, cut to each of these lengths."""
    hashes = contexts @ _MULTIPLIERS[: contexts.shape[1], lengths]
    return _LENGTH_BITS[lengths] | ((hashes >> (64 - _LENGTH_SHIFT)) & _HASH_MASK)


@dataclass(frozen=True, eq=False)
class Counts:
    """An interpolated n-gram model. What a context's entries leave over goes to a shorter one."""

    order: int  # the tokens in its longest n-grams
    keys: Integers  # [E]
    discounted: NDArray[np.float32]  # [E] each n-gram's discounted count, over its context's count
    unigrams: NDArray[np.float32]  # [V] the probabilities after no context
    weight: float = 0.5  # in the mix; the Transformer has the rest

    @classmethod
    def from_tensors(cls, stored: Mapping[str, Tensor], vocab_size: int) -> "Counts":
        arrays = (stored[name].numpy().copy() for name in ("keys", "discounted", "unigrams"))
        keys, discounted, unigrams = arrays
        counts = cls(int(stored["order"]), keys, discounted, unigrams, float(stored["weight"]))
        if not (
            1 < counts.order <= _LONGEST_CONTEXT + 1
            and 0 < counts.weight < 1
            and keys.shape == discounted.shape
            and unigrams.shape == (vocab_size,)
            and (keys & TOKEN_MASK < vocab_size).all()
        ):
            raise ValueError("its n-gram counts do not fit the model")
        return counts

    def as_tensors(self) -> dict[str, Tensor]:
        names = "order", "keys", "discounted", "unigrams", "weight"
        return {name: torch.from_numpy(np.asarray(getattr(self, name))) for name in names}

    def contexts_in(self, batch: Batch, rows: Tensor | None = None) -> Integers:
        """Return the context [N, C] that ends in each of these rows of a batch, along its tree."""
        tokens, previous = batch.tokens.cpu().numpy(), batch.previous.cpu().numpy()
        places = [np.arange(len(tokens)) if rows is None else rows.cpu().numpy()]
        for _ in range(self.order - 2):
            places.append(previous[places[-1]])
        exists = np.arange(self.order - 1) <= batch.positions.cpu().numpy()[places[0], None]
        return np.where(exists, tokens[np.stack(places, axis=1)], NO_TOKEN)

    def probabilities(self, contexts: Integers) -> NDArray[np.float32]:
        """Return each token's probability [N, V] after contexts of at most C tokens."""
        keys = context_keys(contexts, slice(contexts.shape[1], 0, -1))  # the longest first
        starts, stops = self.keys.searchsorted(keys), self.keys.searchsorted(keys + TOKEN_MASK)
        backoffs = np.maximum(1 - (self._sums[stops] - self._sums[starts]), _MIN_BACKOFF)
        passed_on = backoffs.cumprod(axis=1)  # [N, C] what is left for still shorter contexts
        probabilities = passed_on[:, -1:].astype(np.float32) * self.unigrams

        # Add the entries of every context that was found, each scaled by what reached it.
        sizes = (stops - starts).ravel()
        found_in = np.arange(len(sizes)).repeat(sizes)
        entries = np.arange(len(found_in)) + (stops.ravel() - sizes.cumsum())[found_in]
        cells = found_in // keys.shape[1] * len(self.unigrams) + (self.keys[entries] & TOKEN_MASK)
        reached = (passed_on / backoffs).astype(np.float32).ravel()
        np.add.at(probabilities.reshape(-1), cells, self.discounted[entries] * reached[found_in])
        return probabilities

    def mixed(self, probabilities: Tensor, contexts: Integers) -> NDArray[np.float32]:
        """Return the mix's log-probabilities [N, V], given a Transformer's probabilities."""
        mix = self.probabilities(contexts)
        mix *= self.weight
        mix += (1 - self.weight) * probabilities.cpu().numpy()
        return np.log(mix, out=mix)

    @cached_property
    def _sums(self) -> NDArray[np.float64]:
        """The sum of `discounted` before each entry [E + 1]."""
        return np.append(0, self.discounted.cumsum(dtype=np.float64))
