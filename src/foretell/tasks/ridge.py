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


def least_error(
    states: Tensor, wanted: Tensor, scored: int, weights: Tensor | None = None
) -> Ridge:
    """Find the penalty with the least leave-one-out error on the first `scored` rows of [N, C].

    That error has a closed form, so it costs one decomposition and no training.
    Each row counts by its `weights` [N], if there are any.
    """
    counts = (torch.ones(len(states)) if weights is None else weights).double()
    features = standardised(states, weights)[0].double() * counts.sqrt()[:, None]
    wanted = (wanted - counts @ wanted.double() / counts.sum()) * counts.sqrt()[:, None]
    variances, axes = torch.linalg.eigh(features.T @ features)
    rotated = features @ axes  # [N, W], with orthogonal columns
    projected, fits = rotated.T @ wanted, []
    for penalty in (_PENALTIES * states.size(1)).tolist():
        shrinking = 1 / (variances + penalty)
        leverage = rotated.square() @ shrinking + counts / counts.sum()  # [N]
        residuals = wanted - (rotated * shrinking) @ projected
        errors = residuals / (1 - leverage[:, None]).clamp(min=1e-9)
        fits.append(Ridge(float(errors[:scored].square().mean()), penalty))
    return min(fits)


def standardised(states: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    if weights is None:
        mean, deviation = states.mean(dim=0), states.std(dim=0, correction=0) + 1e-4
    else:
        mean = weights @ states / weights.sum()
        deviation = (weights @ (states - mean).square() / weights.sum()).sqrt() + 1e-4
    return (states - mean) / deviation, mean, deviation
