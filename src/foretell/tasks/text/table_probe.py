"""The probe for a text with feature columns: one linear map, with a penalty for each of them.

Shapes: N rows, W width of the text's state, F features of the columns, C outputs.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from foretell.data.splits import first_copies
from foretell.runs.learned import row_fingerprint
from foretell.runs.schema import Json
from foretell.runs.settings import FeatureColumn, NumberColumn
from foretell.tasks.ridge import standardised
from foretell.tasks.text.blocks import BlockRidge
from foretell.tasks.text.probe import Probe, TextStates, fit_probe
from foretell.tasks.text.targets import Number, Target

_ENOUGH_TO_CHOOSE = 10_000  # rows; of more, a sample of that size decides the penalties
_ITERATIONS = 150  # penalties of very different sizes take more than one penalty does


class TableProbe:
    def __init__(self, rows: TextStates, target: Target, columns: Sequence[FeatureColumn]) -> None:
        """Choose the penalties on rows whose states [N, W + F] end with the features."""
        self._target, self._columns = target, columns
        widths = [column.width for column in columns]
        self._widths = [rows.states.size(1) - sum(widths), *widths]
        # Each copy of a row would give the others away.
        distinct = first_copies(list(map(row_fingerprint, rows.texts)))
        sample = np.random.default_rng(0).permutation(distinct)[:_ENOUGH_TO_CHOOSE]
        states, texts = rows.take(sample.tolist())
        text, *others = states.split(self._widths, dim=1)
        weights = torch.tensor([row.weight for row in texts])
        ridge = BlockRidge([*others, standardised(text)[0]], target.as_vectors(texts), weights)
        (*self._others, self._text), self.error = ridge.search()
        # Squared error curves by 2, and cross-entropy by about twice the variance that is left.
        self._curvature = 2 if isinstance(target, Number) else 2 * max(self.error, 1e-3)

    def fit(self, rows: TextStates) -> Probe:
        return self._fit(rows, self._text.penalty * self._curvature)

    def fit_loosely(self, rows: TextStates) -> Probe:
        """Fine-tuning changes only the text's part, so only that is left with more to learn."""
        return self._fit(rows, self._target.starting_penalty(self._text.penalty * self._curvature))

    def _fit(self, rows: TextStates, on_text: float) -> Probe:
        """To scale a feature by 1 / sqrt(p) under a penalty of 1 is to give it the penalty p."""
        penalties = torch.tensor(
            [on_text, *(own.penalty * self._curvature for own in self._others)]
        )
        scales = penalties.rsqrt().repeat_interleave(torch.tensor(self._widths))  # [W + F]
        width, mean = self._widths[0], rows.states.mean(dim=0)
        scales[:width] /= standardised(rows.states[:, :width])[2]
        features = (rows.states - mean) * scales
        probe = fit_probe(features, rows.texts, self._target, 1, scaled=True, steps=_ITERATIONS)
        weight = probe.weight * scales  # [C, W + F]
        return Probe(weight, probe.bias - weight @ mean)

    def contributions(self) -> list[Json]:
        """Return what the text, and then each column, explains of the labels' variance."""
        names = [{"name": None, "kind": "text"}] + [
            {"name": own.name, "kind": "number" if isinstance(own, NumberColumn) else "category"}
            for own in self._columns
        ]
        return [
            name | {"used": block.penalty < math.inf, "alone": block.alone, "adds": block.adds}
            for name, block in zip(names, [self._text, *self._others], strict=True)
        ]
