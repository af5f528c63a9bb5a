"""An evaluation as a page. A training run's report shows its validation in the same way."""

import os
from collections import Counter
from collections.abc import Mapping
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from foretell.data.tag.levels import outermost
from foretell.data.tag.schemes import parse_tag
from foretell.errors import InputError
from foretell.files.destinations import check_new_file, new_file
from foretell.metrics.intervals import wilson_interval
from foretell.metrics.scores import ALL_MISTAKES, Confusion, Metrics, confused_pairs, weakest_first
from foretell.predict.tag_mistakes import pieces
from foretell.reports.curves import Axis
from foretell.reports.pages import render
from foretell.reports.purpose import purpose

Row = dict[str, Any]
Topic = tuple[str, ...]  # what a mistake is about: a class, or a true and a predicted one

_MAX_CLASSES = 80  # in a table, or on a side of the matrix: 12 pixels each, across a page


class Matrix(NamedTuple):
    labels: list[str]
    counts: list[list[int]]  # [true, predicted]
    supports: list[int]


def check_report(path: str | os.PathLike[str]) -> Path:
    try:
        return check_new_file(path, [".html"])
    except InputError as error:
        raise InputError(str(error).replace("--out", "--report")) from None


def write_evaluation(
    path: Path,
    metrics: Metrics,
    *,
    title: str,
    data: str,
    model: str = "",
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """The `task` and its `settings` let the page say what the model does."""
    about = {"title": title, "name": model, "purpose": task and purpose(task, settings or {})}
    write_page(path, "evaluation.html", data=data, **about, **results(metrics))


def write_page(path: Path, template: str, **values: Any) -> None:
    page = render(template, **values)
    with new_file(path, "b") as file:
        file.write(page.encode())


def results(metrics: Metrics, weights: str | None = "saved") -> dict[str, Any]:
    """Return what the templates show of the metrics, which were measured with these `weights`."""
    classes, confusion = metrics.get("classes", {}), metrics.get("confusion", {})
    supports = {label: scores["support"] for label, scores in classes.items()}
    if "entity_types" in metrics:
        classes, (supports, confusion) = metrics["entity_types"], _by_type(confusion)
    pairs, bins = confused_pairs(confusion), metrics.get("reliability", [])
    sides = [point[side] for point in bins for side in ("predicted", "actual")]
    topics: list[Topic] = [(label,) for label in classes]
    topics += [(pair["label"], pair["predicted"]) for pair in pairs[:ALL_MISTAKES]]
    numbers = {topic: number for number, topic in enumerate(topics)}
    mistakes = metrics.get("mistakes", [])
    about = [sorted(map(numbers.__getitem__, _topics(row) & numbers.keys())) for row in mistakes]
    counts = Counter(number for listed in about for number in listed)
    wanted = sum(scores["support"] for scores in classes.values())
    return {
        "metrics": metrics,
        "result": metrics,  # as seen.txt, which the terminal shares, names it
        "weights": weights,
        "most_rows": _MAX_CLASSES,
        "most_mistakes": ALL_MISTAKES,
        "classes": _weakest(classes),
        "confusions": pairs,
        "matrix": _matrix(supports, confusion, pairs) if confusion else None,
        "thresholds": [_with_interval(row, wanted) for row in metrics.get("thresholds", [])],
        "is_student": "agreement" in metrics,
        "mistakes": list(zip(mistakes, about, strict=True)),
        "topics": {
            topic: (index, counts[index]) for topic, index in numbers.items() if counts[index]
        },
        "axis": Axis.covering(sides if sides and "mae" in metrics else [0, 1]),
        "pieces": pieces,
    }


def _with_interval(row: Row, wanted: int) -> Row:
    """Give a threshold's precision its interval, where there are `wanted` things to find."""
    if not row.get("precision"):
        return row
    right = round(row["recall"] * wanted)
    return {"precision_interval": wilson_interval(right, round(right / row["precision"]))} | row


def _by_type(tags: Confusion) -> tuple[dict[str, int], Confusion]:
    """Count B-LOC and I-LOC together as LOC. Return each type's words, and their confusion."""
    types: Confusion = {}
    for true, row in tags.items():
        for predicted, count in row.items():
            merged, kind = types.setdefault(_type(true), {}), _type(predicted)
            merged[kind] = merged.get(kind, 0) + count
            types.setdefault(kind, {})
    return {kind: sum(row.values()) for kind, row in types.items()}, types


def _type(label: str) -> str:
    tag = parse_tag(label)
    return label if tag is None else "O" if tag.role == "O" else tag.type


def _topics(mistake: Row) -> set[Topic]:
    """Return the classes and the confused pairs that a mistake counts under."""
    if "spans" in mistake:
        true, found = mistake["spans"], mistake["predicted_spans"]
        wrong = [span["label"] for span in true + found if span not in true or span not in found]
        pairs = set(
            zip(*(_characters(mistake["text"], spans) for spans in (true, found)), strict=True)
        )
    else:
        missed = mistake.get("missed", [mistake["label"]])
        extra = mistake.get("extra", [mistake["predicted"]])
        wrong, pairs = missed + extra, set(product(missed, extra))
    return {*pairs, *((label,) for label in wrong)}


def _characters(text: str, spans: list[Row]) -> list[str]:
    """Return the outermost label of each character that is not blank."""
    labels = ["O"] * len(text)
    for start, end, label in outermost(map(itemgetter("start", "end", "label"), spans)):
        labels[start:end] = [label] * (end - start)
    return [label for label, character in zip(labels, text, strict=True) if character.strip()]


def _weakest(classes: dict[str, Row]) -> list[Row]:
    return [{"label": label, **classes[label]} for label in weakest_first(classes)]


def _matrix(supports: dict[str, int], confusion: Confusion, pairs: list[Row]) -> Matrix:
    """Of many classes, keep the most confused, and put those that are mixed up side by side."""
    labels = list(supports)
    if len(labels) > 12:  # fewer are read at a glance, and may be a scale
        between: Counter[frozenset[str]] = Counter()
        errors = Counter(dict.fromkeys(labels, 0))
        for pair in pairs:
            both = frozenset([pair["label"], pair["predicted"]])
            between[both] += pair["count"]
            errors.update(dict.fromkeys(both, pair["count"]))
        left, labels = [label for label, _ in errors.most_common(_MAX_CLASSES)], []
        while left:
            last = labels[-3:]
            ties = [sum(between[frozenset([label, near])] for near in last) for label in left]
            labels.append(left.pop(ties.index(max(ties))))
    counts = [[confusion.get(true, {}).get(label, 0) for label in labels] for true in labels]
    return Matrix(labels, counts, [supports[label] for label in labels])
