"""What held-out rows decide about entities: how readily to find one, and how sure to be of it.

Shapes: N entities that were found.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foretell.metrics.scores import Ratio

ENOUGH_TO_CALIBRATE = 100  # entities found; with fewer, the curve can be far off
_BALANCES = np.arange(-4, 9) / 2
_DOUBT = 0.1  # standard errors of F1 that each unit of balance must gain
_ENOUGH_ENTITIES = 10
_MAX_MIN_PROBABILITY = 0.6


def fit_balance(ratio_with: Callable[[float], Ratio]) -> float:
    """Return how much to lower the logit of "no entity" for the best F1.

    F1 is jagged on few entities, so neighbours are averaged, and a larger change must earn more.
    """
    f1 = {balance: ratio_with(balance) for balance in _BALANCES.tolist()}
    scores = np.pad([ratio.value for ratio in f1.values()], 1, "edge")
    smooth = np.convolve(scores, [0.25, 0.5, 0.25], "valid")
    if (error := _standard_error(f1[0])) is None:
        return 0.0
    return float(_BALANCES[np.argmax(smooth - _DOUBT * error * abs(_BALANCES))])


def fit_min_probability(f1: Ratio) -> float:
    """Return how likely an entity must be for a tagger with this F1 to give it.

    A weak tagger doubts even its right entities, and a strong one is too sure of its wrong ones.
    The square of F1 suited both on validation files. Few rows cannot search for a better value.
    """
    if (error := _standard_error(f1)) is None:
        return 0.0
    return min(max(0.0, f1.value - error) ** 2, _MAX_MIN_PROBABILITY)


def _standard_error(f1: Ratio) -> float | None:
    """Return a rough one, or None if there are too few entities to fit anything."""
    entities = float(f1.wholes.sum()) / 2
    return 0.5 / entities**0.5 if entities >= _ENOUGH_ENTITIES else None


@torch.enable_grad()
def fit_curve(confidence: Tensor, right: Tensor) -> Tensor:
    """Platt's scaling, with his softened targets, so that few entities claim no certainty."""
    hits, misses = int(right.sum()), int((~right).sum())
    wanted = torch.where(right, (hits + 1) / (hits + 2), 1 / (misses + 2)).double()
    change = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], line_search_fn="strong_wolfe")

    def curve() -> Tensor:
        return torch.stack([change[0].exp(), change[1]])  # so the order of entities stays

    def loss() -> Tensor:
        optimiser.zero_grad()
        slope, shift = curve()
        found = (confidence.logit(eps=1e-12) * slope + shift).sigmoid()
        total = functional.binary_cross_entropy(found, wanted, reduction="sum")
        total = total + change.square().sum() / 2
        total.backward()
        return total.detach()

    optimiser.step(loss)
    return curve().detach()
