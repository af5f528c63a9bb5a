"""Temperature scaling (Guo et al., 2017). Shapes: N rows, C classes."""

import torch
from torch import Tensor
from torch.nn import functional

_TEMPERATURES = torch.logspace(-1, 2, 301).tolist()  # 2% apart


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """Return the divisor of the logits [N, C] that gives the lowest cross-entropy.

    The targets are smoothed as if one more example had been wrong, or a few examples that were all
    right would ask for total certainty.
    """

    def loss(index: int) -> float:
        scaled, doubt = logits / _TEMPERATURES[index], 1 / (len(targets) + 1)
        return float(functional.cross_entropy(scaled, targets, label_smoothing=doubt))

    low, high = 0, len(_TEMPERATURES) - 1
    while low < high:  # the loss has one minimum
        middle = (low + high) // 2
        low, high = (low, middle) if loss(middle) <= loss(middle + 1) else (middle + 1, high)
    return float(_TEMPERATURES[low])
