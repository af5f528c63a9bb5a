"""Temperature scaling (Guo et al., 2017). Shapes: N rows, C classes."""

import torch
from torch import Tensor
from torch.nn import functional

_TEMPERATURES = torch.logspace(-1, 2, 301).tolist()  # 2% apart


def fit_temperature(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> float:
    """Return the divisor of the logits [N, C] that gives the lowest cross-entropy.

    The targets are smoothed as if one more example had been wrong, or a few examples that were all
    right would ask for total certainty. Each row counts by its `weights` [N], if there are any.
    """

    def loss(index: int) -> float:
        scaled, smoothing = logits / _TEMPERATURES[index], 1 / (len(targets) + 1)
        losses = functional.cross_entropy(
            scaled, targets, reduction="none", label_smoothing=smoothing
        )
        return float((losses if weights is None else losses * weights).mean())

    low, high = 0, len(_TEMPERATURES) - 1
    while low < high:  # the loss has one minimum
        middle = (low + high) // 2
        low, high = (low, middle) if loss(middle) <= loss(middle + 1) else (middle + 1, high)
    return float(_TEMPERATURES[low])
