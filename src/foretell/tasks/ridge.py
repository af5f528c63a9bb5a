"""Ridge regression on frozen states, which tells cheaply how much they say about some labels.

Shapes: N rows, W width, C outputs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_PENALTIES = torch.logspace(-2, 1.5, 8)  # for each feature


class Ridge(NamedTuple):
    error: float  # the mean squared error on a row that is left out
    penalty: float  # on the squared weights


def least_error(states: Tensor, wanted: Tensor, scored: int) -> Ridge:
    """Find the penalty with the least leave-one-out error on the first `scored` rows of [N, C].

    That error has a closed form, so it costs one decomposition and no training.
    """
    features, wanted = standardised(states)[0].double(), wanted.double()
    wanted = wanted - wanted.mean(dim=0)
    variances, axes = torch.linalg.eigh(features.T @ features)
    rotated = features @ axes  # [N, W], with orthogonal columns
    projected, fits = rotated.T @ wanted, []
    for penalty in (_PENALTIES * states.size(1)).tolist():
        shrinking = 1 / (variances + penalty)
        leverage = rotated.square() @ shrinking + 1 / len(states)  # [N]
        residuals = wanted - (rotated * shrinking) @ projected
        errors = residuals / (1 - leverage[:, None]).clamp(min=1e-9)
        fits.append(Ridge(float(errors[:scored].square().mean()), penalty))
    return min(fits)


def standardised(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mean, deviation = states.mean(dim=0), states.std(dim=0, correction=0) + 1e-4
    return (states - mean) / deviation, mean, deviation
