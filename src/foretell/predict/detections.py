"""What a model finds where a row may have several answers: entities, labels, or its words' tags.

Shapes: N rows, A answers.
"""

from typing import Literal, NamedTuple

import numpy as np

from foretell.metrics.intervals import Values
from foretell.metrics.scores import Flags, Metrics, Ratio, with_interval
from foretell.predict.gate import Gate
from foretell.tokens.ragged import Ids

Kind = Literal["entities", "labels", "tags"]


class Detections(NamedTuple):
    kind: Kind
    scores: Values  # [A], which a threshold applies to
    right: Flags  # [A]
    rows: Ids  # [A], the row that each answer is for
    wanted: Ids  # [N], how many true answers each row has
    least_threshold: float = 0.0  # the model's own, below which it gives no answer anyway

    def of_rows(self, kept: Flags) -> "Detections":
        """Keep only these rows [N], with their answers."""
        own, places = kept[self.rows], kept.cumsum() - 1
        return self._replace(
            scores=self.scores[own],
            right=self.right[own],
            rows=places[self.rows[own]],
            wanted=self.wanted[kept],
        )

    def metrics(self, gate: Gate) -> Metrics:
        """Return the precision and the recall at the gate's threshold, and any promise."""
        is_given, count = self.scores >= gate.threshold, len(self.wanted)
        given = np.bincount(self.rows[is_given], minlength=count)
        right = np.bincount(self.rows[is_given & self.right], minlength=count)
        if self.kind == "tags":  # each word has one, so these are measured as a classifier's are
            ratios = {"answered": (given, self.wanted), "answered_accuracy": (right, given)}
        else:
            prefix = "entity_" if self.kind == "entities" else ""
            ratios = {f"{prefix}precision": (right, given), f"{prefix}recall": (right, self.wanted)}
        metrics: Metrics = {"threshold": float(gate.threshold)}
        for name, (parts, wholes) in ratios.items():
            metrics |= with_interval(Ratio(name, parts, wholes))
        if gate.target is not None:
            metrics["calibration"] = {"target": gate.target, "answers": self.kind}
        return metrics


def measure_of(kind: Kind | None) -> str:
    """Return what is promised of these answers. None stands for a classifier's one label."""
    return "a precision" if kind in ("entities", "labels") else "an accuracy"
