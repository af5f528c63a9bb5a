"""Ridge regression with a penalty for each block of features: the text's, and each column's.

Each penalty is chosen by the error on rows that are left out, which has a closed form. A block that
does not lower that error gets an infinite penalty, and so no weight.
Shapes: N rows, K features of a block, D features of the other blocks, C outputs, P penalties.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_SIGNAL_TO_NOISE = torch.logspace(-3, 4, 15, dtype=torch.double)  # that a block may be given
_ROUNDS = 2
_STANDARD_ERRORS = 0.5  # by which a block must lower the error, or luck would keep some noise


class Block(NamedTuple):
    penalty: float  # on its squared weights
    alone: float  # the fraction of the labels' variance that it explains by itself
    adds: float  # the fraction that the other blocks leave unexplained without it


class BlockRidge:
    def __init__(self, blocks: Sequence[Tensor], wanted: Tensor, weights: Tensor) -> None:
        """Take each block's features [N, K], the outputs to learn [N, C] and row weights [N]."""
        weights = weights.double()[:, None]

        def centred(values: Tensor) -> Tensor:
            return (values - (weights * values).sum(dim=0) / weights.sum()) * weights.sqrt()

        self._blocks, self._wanted = list(map(centred, blocks)), centred(wanted)
        self._leverage_of_mean = weights[:, 0] / weights.sum()  # [N]

    def search(self) -> tuple[list[Block], float]:
        """Choose each penalty in turn. Also return the mean squared error that all leave."""
        none = [math.inf] * len(self._blocks)
        penalties = list(none)
        for _ in range(_ROUNDS):
            for index in range(len(penalties)):
                penalties[index] = self._best_penalty(index, penalties)
        found, variance = [], max(float(self._errors(0, none, [math.inf]).mean()), 1e-12)
        for index, penalty in enumerate(penalties):
            alone = float(self._errors(index, none, self._candidates(index)).mean(dim=1).min())
            without, error = (
                self._errors(index, penalties, [math.inf, penalty]).mean(dim=1).tolist()
            )
            found.append(Block(penalty, 1 - alone / variance, (without - error) / variance))
        return found, error

    def _candidates(self, index: int) -> list[float]:
        """Return the penalties to try for a block, the infinite one first."""
        variance = float(self._blocks[index].square().sum()) / len(self._wanted)
        return [math.inf, *((variance / _SIGNAL_TO_NOISE).tolist() if variance > 1e-12 else [])]

    def _best_penalty(self, index: int, penalties: Sequence[float]) -> float:
        candidates = self._candidates(index)
        errors = self._errors(index, penalties, candidates)
        best = int(errors.mean(dim=1).argmin())
        gains = errors[0] - errors[best]  # [N]
        is_clear = gains.mean() > _STANDARD_ERRORS * gains.std(correction=0) / math.sqrt(len(gains))
        return candidates[best] if is_clear else math.inf

    def _errors(
        self, index: int, penalties: Sequence[float], candidates: Sequence[float]
    ) -> Tensor:
        """Return each row's leave-one-out error [P, N], for these penalties on one block."""
        block, wanted = self._blocks[index], self._wanted
        others = [
            features / math.sqrt(penalty)
            for other, (features, penalty) in enumerate(zip(self._blocks, penalties, strict=True))
            if other != index and penalty < math.inf
        ]
        design = torch.cat([block[:, :0], *others], dim=1)  # [N, D], each with a penalty of 1
        root = torch.linalg.cholesky(design.T @ design + torch.eye(design.size(1)))
        basis = torch.linalg.solve_triangular(root, design.T, upper=False).T  # [N, D]
        # The other blocks' fit of any values is basis @ basis.T @ values. This block fits the rest.
        leverage = self._leverage_of_mean + basis.square().sum(dim=1)  # [N]
        residuals = wanted - basis @ (basis.T @ wanted)  # [N, C]
        novel = block - basis @ (basis.T @ block)  # [N, K]
        variances, axes = torch.linalg.eigh(block.T @ novel)
        novel = novel @ axes
        projected, errors = novel.T @ wanted, []
        for penalty in candidates:
            shrinking = 1 / (variances + penalty)  # [K]
            spare = (1 - leverage - novel.square() @ shrinking).clamp(min=1e-9)  # [N]
            left_out = (residuals - (novel * shrinking) @ projected) / spare[:, None]
            errors.append(left_out.square().mean(dim=1))
        return torch.stack(errors)
