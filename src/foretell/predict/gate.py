"""Whether a model answers: a threshold, and for a classifier the score that it applies to.

Shapes: N texts, C classes, D classes that a direction reads, F features, K folds.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from foretell.metrics.intervals import Values
from foretell.metrics.scores import Flags
from foretell.predict.arrays import sigmoid, softmax
from foretell.runs.learned import Fingerprints, without_punctuation
from foretell.runs.schema import Json

Indices = NDArray[np.intp]

_SHARED_PENALTY, _CLASS_PENALTY = 0.5, 0.05  # chosen on BANKING77-OOS's validation files
_FOLDS = 10
_MIN_OF_A_CLASS = 3  # texts; a direction from fewer would be close to one text's own logits
_MAX_WEIGHTS = 25_000  # in all directions together, since they are stored as JSON


@dataclass(frozen=True)
class Gate:
    threshold: float
    weights: list[list[float]] = field(default_factory=list)  # [C, 3 + D], by likeliest class
    target: float | None = None  # the accuracy or precision that it was calibrated for
    columns: list[list[int]] = field(default_factory=list)  # [C, D]; if empty, each reads all
    abstains: list[int] = field(default_factory=list)  # classes that mean "no class", and score 0
    none_label: str | None = None  # that it was calibrated with
    precision: str | None = None  # of the arithmetic that it was calibrated in; unknown in format 3
    is_tested: bool = True  # false in an export that computes otherwise, until that is calibrated

    def scores(self, logits: Values) -> Values:
        """Score logits [N, C] from 0 to 1. With no weights, that is the top probability."""
        likeliest = logits.argmax(axis=1)
        if self.weights:
            sureness, profiles = _evidence(logits)
            weights, columns = self._arrays
            if self.columns:
                profiles = np.take_along_axis(profiles, columns[likeliest], axis=1)
            scores = sigmoid((np.hstack([sureness, profiles]) * weights[likeliest]).sum(axis=1))
        else:
            scores = softmax(logits).max(axis=1)
        return np.where(np.isin(likeliest, self.abstains), 0.0, scores)

    @cached_property
    def _arrays(self) -> tuple[Values, Indices]:
        return np.array(self.weights), np.array(self.columns, dtype=np.intp)


def stored_gate(task_settings: Json) -> Gate | None:
    stored = task_settings.get("calibration")
    return msgspec.convert(stored, Gate) if stored else None


class FittedScore(NamedTuple):
    weights: list[list[float]]
    columns: list[list[int]]
    out_of_fold: Values  # [N], each row's score from a fit that saw no copy of it


def fit_score(logits: Values, right: Flags, keys: Fingerprints) -> FittedScore:
    """Fit the chance that an answer is right. Rows with one key are copies, and weigh as one."""
    (sureness, profiles), classes = _evidence(logits), logits.shape[1]
    _, texts, copies = np.unique(keys, return_inverse=True, return_counts=True)
    row_weights = 1 / copies[texts]
    folds = np.unique(without_punctuation(keys), return_inverse=True)[1] % _FOLDS
    prior = np.zeros(len(right))
    shared, odds = _logistic(sureness, right, prior, _SHARED_PENALTY, folds, row_weights)

    width, likeliest = min(classes, max(1, _MAX_WEIGHTS // classes)), logits.argmax(axis=1)
    directions, columns = np.zeros((classes, width)), np.tile(np.arange(width), (classes, 1))
    for label in np.unique(likeliest):
        rows = np.flatnonzero(likeliest == label)
        if len(np.unique(keys[rows])) < _MIN_OF_A_CLASS:
            continue
        # Of very many classes, a direction reads those whose logits are highest in its rows.
        columns[label] = np.sort(np.argsort(-row_weights[rows] @ profiles[rows])[:width])
        features = profiles[np.ix_(rows, columns[label])]
        basis = np.linalg.qr(features.T)[0]  # of their span, which may be far below D
        own, odds[rows] = _logistic(
            features @ basis,
            right[rows],
            odds[rows],
            _CLASS_PENALTY,
            folds[rows],
            row_weights[rows],
        )
        directions[label] = basis @ own
    weights = np.hstack([np.tile(shared, (classes, 1)), directions])
    return FittedScore(weights.tolist(), columns.tolist() if width < classes else [], sigmoid(odds))


def _evidence(logits: Values) -> tuple[Values, Values]:
    """Return 1 and the top class's log-odds and height [N, 3], and the logits' direction [N, C].

    A text that is like no class has a low top logit, even if one class wins clearly. One that is
    unlike its class ranks the other classes unusually.
    """
    centred = logits - logits.mean(axis=1, keepdims=True)
    ranked = np.partition(centred, -2, axis=1)  # the last two columns are in their sorted places
    second, top = ranked[:, -2], ranked[:, -1]
    others = second + np.log(np.exp(ranked[:, :-1] - second[:, None]).sum(axis=1))
    lengths = np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)
    return np.column_stack([np.ones_like(top), top - others, top]), centred / lengths


def _logistic(
    features: Values,
    right: Flags,
    prior: Values,
    penalty: float,
    folds: Indices,
    row_weights: Values,
) -> tuple[Values, Values]:
    """Return weights [F] that correct the `prior` log-odds [N], by Newton's method.

    Also return each row's log-odds from a fit without its fold. All folds are fitted at once.
    """
    seen = (folds != np.arange(_FOLDS + 1)[:, None]) * row_weights  # [K + 1, N]; the last sees all
    weights, ridge = np.zeros((len(seen), features.shape[1])), np.eye(features.shape[1])
    for _ in range(100):
        odds = prior + weights @ features.T
        chances = sigmoid(odds)
        errors, variances = seen * (chances - right), seen * chances * (1 - chances)
        curvature = features.T * variances[:, None] @ features + penalty * ridge  # [K + 1, F, F]
        gradients = errors @ features + penalty * weights
        steps = np.linalg.solve(curvature, gradients[..., None])[..., 0]
        if (change := float(np.abs(steps @ features.T).max())) < 1e-3:
            break
        weights -= steps / max(1, change / 2)  # a longer step can overshoot
    return weights[-1], odds[folds, np.arange(len(right))]
