"""Finding a feature column that gives the label away. Shapes: N rows, C outputs."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from foretell.data.splits import first_copies
from foretell.data.text.records import Text, Value
from foretell.runs.learned import row_fingerprint
from foretell.runs.settings import FeatureColumn
from foretell.tasks.text.targets import SeveralLabels, Target

_MIN_ROWS, _MIN_OF_A_LABEL = 30, 10  # fewer could line up by chance
_MAX_ERROR = 0.02  # as a fraction of the labels' variance


def leaking_columns(
    texts: Sequence[Text], target: Target, columns: Sequence[FeatureColumn]
) -> list[str]:
    """Return the columns by which, once the rows are sorted, a neighbour tells each row's label.

    That finds a copy of the label, a code for it, and a row number in a file that is sorted by it.
    """
    if not columns:
        return []
    firsts = first_copies(list(map(row_fingerprint, texts)))
    if len(firsts) < _MIN_ROWS:
        return []
    # Shuffled, or rows of one value would be neighbours as they are in the file.
    rows = [texts[index] for index in np.random.default_rng(0).permutation(firsts)]
    labels = target.as_vectors(rows)  # [N, C]
    return [
        column.name
        for index, column in enumerate(columns)
        if _neighbours_tell(labels[_order([row.values[index] for row in rows])], target)
    ]


def _order(values: Sequence[Value]) -> list[int]:
    return sorted(range(len(values)), key=lambda row: (values[row] is None, values[row]))


def _neighbours_tell(labels: Tensor, target: Target) -> bool:
    steps = labels.diff(dim=0).square()  # [N - 1, C]
    errors = steps[1:].minimum(steps[:-1]).mean(dim=0)  # [C], by the better of two neighbours
    variances = labels.var(dim=0)
    if isinstance(target, SeveralLabels):  # to give one of them away is enough
        is_common = variances * len(labels) >= _MIN_OF_A_LABEL
        return bool((is_common & (errors < _MAX_ERROR * variances)).any())
    return bool(errors.sum() < _MAX_ERROR * variances.sum())
