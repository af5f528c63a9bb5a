"""An evaluation as a page. A training run's report shows its validation in the same way."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from foretell.errors import InputError
from foretell.files.destinations import check_new_file, new_file
from foretell.reports.curves import Axis
from foretell.reports.pages import render
from foretell.reports.terms import terms_for
from foretell.tasks.metrics import Confusion, confused_pairs, weakest_first
from foretell.tasks.tag.mistakes import pieces
from foretell.training.objective import Metrics

Row = dict[str, Any]

MOST_MISTAKES = 100
_MOST_CLASSES = 80  # in a table, or on a side of the matrix: 12 pixels each, across a page


class Matrix(NamedTuple):
    labels: list[str]
    counts: list[list[int]]  # [true, predicted]
    supports: list[int]


def check_report(path: str | os.PathLike[str]) -> Path:
    try:
        return check_new_file(path, [".html"])
    except InputError as error:
        raise InputError(str(error).replace("--out", "--report")) from None


def write_evaluation(path: Path, metrics: Metrics, *, title: str, data: str) -> None:
    page = render("evaluation.html", title=title, name=data, **results(metrics))
    with new_file(path, "b") as file:
        file.write(page.encode())


def results(metrics: Metrics) -> dict[str, Any]:
    """Return what the templates figures.html, results.html and terms.html show."""
    classes, confusion = metrics.get("classes", {}), metrics.get("confusion", {})
    pairs, bins = confused_pairs(confusion), metrics.get("reliability", [])
    sides = [it[side] for it in bins for side in ("predicted", "actual")]
    groups = [{"group": name or "(empty)", **it} for name, it in metrics.get("groups", {}).items()]
    return {
        "metrics": metrics,
        "most_rows": _MOST_CLASSES,
        "entity_types": _weakest(metrics.get("entity_types", {})),
        "classes": _weakest(classes),
        "confusions": pairs,
        "matrix": _matrix(classes, confusion, pairs) if confusion else None,
        "groups": groups,
        "group_columns": list(dict.fromkeys(name for group in groups for name in group)),
        "axis": Axis.covering(sides if sides and "mae" in metrics else [0, 1]),
        "pieces": pieces,
        "terms": terms_for(metrics),
    }


def _weakest(classes: dict[str, Row]) -> list[Row]:
    return [{"label": label, **classes[label]} for label in weakest_first(classes)]


def _matrix(classes: dict[str, Row], confusion: Confusion, pairs: list[Row]) -> Matrix:
    """Of many classes, keep the most confused, and put those that are mixed up side by side."""
    labels = list(classes)
    if len(labels) > 12:  # fewer are read at a glance, and may be a scale
        between: Counter[frozenset[str]] = Counter()
        errors = Counter(dict.fromkeys(labels, 0))
        for pair in pairs:
            between[both := frozenset([pair["label"], pair["predicted"]])] += pair["count"]
            errors.update(dict.fromkeys(both, pair["count"]))
        left, labels = [label for label, _ in errors.most_common(_MOST_CLASSES)], []
        while left:
            ties = [sum(between[frozenset([it, near])] for near in labels[-3:]) for it in left]
            labels.append(left.pop(ties.index(max(ties))))
    counts = [[confusion.get(true, {}).get(it, 0) for it in labels] for true in labels]
    return Matrix(labels, counts, [classes[label]["support"] for label in labels])
