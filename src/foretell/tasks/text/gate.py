"""Whether a classifier answers: a score for its likeliest class, and a threshold on that.

Shapes: N texts, C classes, F features, K folds.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

_SHARED_PENALTY, _CLASS_PENALTY = 0.5, 0.05  # chosen on BANKING77-OOS's validation files
_FOLDS = 10
_LEAST_OF_A_CLASS = 3  # texts; a direction from fewer would be close to one text's own logits


@dataclass(frozen=True)
class Gate:
    threshold: float
    weights: list[list[float]] = field(default_factory=list)  # [C, 3 + C], by likeliest class
    target: float | None = None  # the accuracy that it was calibrated for

    def scores(self, logits: Tensor) -> Tensor:
        """Score logits [N, C] from 0 to 1. With no weights, that is the top probability."""
        if not self.weights:
            return logits.softmax(dim=1).amax(dim=1)
        weights = logits.new_tensor([self.weights[at] for at in logits.argmax(dim=1).tolist()])
        return (torch.cat(_evidence(logits), dim=1) * weights).sum(dim=1).sigmoid()


def fit_score(logits: Tensor, right: Tensor) -> tuple[list[list[float]], Tensor]:
    """Return weights for the chance that an answer is right, and out-of-fold scores [N]."""
    (sureness, profiles), classes = _evidence(logits), logits.size(1)
    shared, odds = _logistic(sureness, right, logits.new_zeros(len(right)), _SHARED_PENALTY)
    directions, likeliest = logits.new_zeros(classes, classes), logits.argmax(dim=1)
    for at in (likeliest.bincount() >= _LEAST_OF_A_CLASS).nonzero()[:, 0]:
        rows = likeliest == at
        basis = torch.linalg.qr(profiles[rows].T).Q  # of their span, which may be far below C
        own, odds[rows] = _logistic(profiles[rows] @ basis, right[rows], odds[rows], _CLASS_PENALTY)
        directions[at] = basis @ own
    return torch.cat([shared.expand(classes, -1), directions], dim=1).tolist(), odds.sigmoid()


def _evidence(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return 1 and the top class's log-odds and height [N, 3], and the logits' direction [N, C].

    A text that is like no class has a low top logit, even if one class wins clearly. One that is
    unlike its class ranks the other classes unusually. The ONNX card repeats this.
    """
    centred = logits - logits.mean(dim=1, keepdim=True)
    top, others = centred.sort(descending=True).values.tensor_split([1], dim=1)
    sureness = torch.ones_like(top), top - others.logsumexp(dim=1, keepdim=True), top
    return torch.cat(sureness, dim=1), functional.normalize(centred)


def _logistic(features: Tensor, right: Tensor, prior: Tensor, penalty: float) -> tuple[Tensor, ...]:
    """Return weights [F] that correct the `prior` log-odds [N], by Newton's method.

    Also return each row's log-odds from a fit that did not see it. All folds are fitted at once.
    """
    rows = torch.arange(len(right))
    seen = rows % _FOLDS != torch.arange(_FOLDS + 1)[:, None]  # [K + 1, N]; the last sees all
    weights, ridge = features.new_zeros(len(seen), features.size(1)), torch.eye(features.size(1))
    for _ in range(100):
        chances = (odds := prior + weights @ features.T).sigmoid()
        errors, variances = seen * (chances - right.double()), seen * chances * (1 - chances)
        curvature = features.T * variances[:, None] @ features + penalty * ridge  # [K + 1, F, F]
        steps = torch.linalg.solve(curvature, errors @ features + penalty * weights)
        if (change := float((steps @ features.T).abs().max())) < 1e-3:
            break
        weights -= steps / max(1, change / 2)  # a longer step can overshoot
    return weights[-1], odds[rows % _FOLDS, rows]
