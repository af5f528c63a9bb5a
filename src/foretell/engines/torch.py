"""A task's model as an engine, in PyTorch. Shapes: U rows of logits, C outputs."""

import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn

from foretell.metrics.intervals import Values
from foretell.nn.batch import inference_tokens
from foretell.nn.memory import release_cache
from foretell.nn.transformer import Transformer
from foretell.tokens.packed import Packed


class TorchEngine:
    def __init__(
        self, model: nn.Module, transformer: Transformer, run: Callable[[Packed], Tensor]
    ) -> None:
        """`run` gives the logits [U, C] of the `model`, which is the `transformer` and a head."""
        self._model, self._run, self._device = model.eval(), run, transformer.device
        self.has_layers, self.on_cpu = bool(transformer.blocks), self._device.type == "cpu"
        # With no attention, nothing is padded.
        self.tokens_per_pass = inference_tokens(self._device) if self.has_layers else sys.maxsize

    def size(self) -> tuple[int, float]:
        return size_of(self._model)

    @torch.no_grad()
    def __call__(self, packed: Packed) -> Values:
        logits = self._run(packed).cpu().double().numpy()
        release_cache(self._device)
        return logits


def size_of(model: nn.Module) -> tuple[int, float]:
    """Return its parameters, and their megabytes in memory."""
    weights = list(model.parameters())
    return sum(weight.numel() for weight in weights), sum(weight.nbytes for weight in weights) / 1e6
