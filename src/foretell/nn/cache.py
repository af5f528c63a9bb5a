"""What a Transformer remembers between the steps of sampling. The caller owns it.

Shapes: B rows, L new tokens a row, G key-value heads, D head width, W width.
"""

import torch
from torch import Tensor


class LayerCache:
    """One block's keys and values, and the last input of each sublayer."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self._keys_values: Tensor | None = None  # [2, B, G, capacity, D]
        self._last_inputs: dict[object, Tensor] = {}

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Append keys and values [B, G, L, D], and return all that are held."""
        rows, heads, added, width = keys.shape
        if self._keys_values is None:
            self._keys_values = keys.new_empty(2, rows, heads, self.capacity, width)
        start, self.length = self.length, self.length + added
        held_keys, held_values = self._keys_values.narrow(3, 0, self.length).unbind()
        held_keys.narrow(2, start, added).copy_(keys)
        held_values.narrow(2, start, added).copy_(values)
        return held_keys, held_values

    def shift(self, sublayer: object, inputs: Tensor) -> Tensor:
        """Return each token's previous input [B, L, W], reaching back into the last call."""
        before = self._last_inputs.get(sublayer, inputs[:, :1])
        self._last_inputs[sublayer] = inputs[:, -1:]
        return torch.cat([before, inputs[:, :-1]], dim=1)

    @property
    def rows(self) -> int:
        return 0 if self._keys_values is None else self._keys_values.size(1)

    def select(self, rows: list[int], capacity: int) -> None:
        """Keep these rows, each as often as it is named, with room for `capacity` tokens."""
        assert self._keys_values is not None
        keys, values = self._keys_values[:, rows, :, : self.length]
        self._keys_values, self.length, self.capacity = None, 0, capacity
        self.extend(keys, values)
        for sublayer, inputs in self._last_inputs.items():
            self._last_inputs[sublayer] = inputs[rows]

    def rewind(self, length: int) -> bool:
        """Forget all after so many tokens, unless that needs an input which was not kept."""
        if self._last_inputs and length != self.length:
            return False
        self.length = length
        return True


class KVCache:
    """The memory of every block, for rows of equal length and at most `capacity` tokens."""

    def __init__(self, layers: int, capacity: int) -> None:
        self.layers = [LayerCache(capacity) for _ in range(layers)]

    @property
    def length(self) -> int:
        return self.layers[0].length

    @property
    def rows(self) -> int:
        return self.layers[0].rows

    def select(self, rows: list[int], capacity: int) -> None:
        for layer in self.layers:
            layer.select(rows, capacity)

    def rewind(self, length: int) -> bool:
        """Go back to the first `length` tokens. If that is none, or fails, use a new cache."""
        return length > 0 and all(layer.rewind(length) for layer in self.layers)
