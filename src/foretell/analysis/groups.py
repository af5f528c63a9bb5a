"""The figures of an evaluation, for each value of a column."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor

from foretell.errors import InputError
from foretell.files.columns import Field, as_list, value_at
from foretell.files.tables import (
    TABLE_SUFFIXES,
    Record,
    Source,
    as_path,
    read_records,
    suffix_of,
)
from foretell.limits import Limit
from foretell.options import Reading
from foretell.progress import is_shown, shown
from foretell.tasks.labelling import Labelling
from foretell.tasks.lm.model import LanguageModelling
from foretell.training.objective import Metrics

Groups = dict[str, list[int]]  # for each value, the indices of its records

_GROUPS = Limit(1000, "different values", "Give --group-by a column that rows share")
_OF_THE_MODEL = "temperature", "threshold", "window", "stride"  # so the same in every group


def groups_of(records: Sequence[Record], column: str) -> Groups:
    """A record with no value is in the group "", and one with a list is in each of its items'."""
    field, groups, found = _field(column), defaultdict(list), False
    for index, record in enumerate(records):
        values = []
        for cells in record.cells, record.columns or {}:
            if addresses := field.find(cells):
                values, found = list(as_list(value_at(cells, addresses[0]))), True
                break
        for name in dict.fromkeys(record.string(it, column).strip() for it in values or [None]):
            groups[name].append(index)
        _GROUPS.check(len(groups), f"The column {column!r}")
    if not found:
        raise field.missing(records[0].where, map(str, records[0].cells))
    return dict(sorted(groups.items()))


def labelling_by_group(
    task: Labelling[Any, Any], examples: Sequence[Any], outputs: Sequence[Tensor], groups: Groups
) -> dict[str, Metrics]:
    return {
        name: _figures(task.metrics([examples[i] for i in at], [outputs[i] for i in at], 0))
        for name, at in groups.items()
    }


def language_by_group(
    task: LanguageModelling, source: Source, reading: Reading, column: str, **windowing: int | None
) -> tuple[Metrics, dict[str, Metrics]]:
    """Return the metrics of a whole table, and of each group."""
    if path := as_path(source):
        is_table = suffix_of(path) in TABLE_SUFFIXES or reading.text_column or reading.delimiter
        if os.path.isdir(path) or not is_table:
            raise InputError(
                f"--group-by needs a table, and {path} is read as plain text. "
                "Give a .csv or .jsonl file with a text column."
            )
    records = list(read_records(source, [_field(column)], reading))
    groups, figures = groups_of(records, column), {}
    whole = task.evaluate(source, reading, **windowing)
    with shown(is_shown(), omitting="the given data"):
        for name, at in groups.items():
            figures[name] = {"examples": len(at)}
            with suppress(InputError):  # all rows have passed, so these can only be empty
                rows = [records[index].cells for index in at]
                figures[name] = _figures(task.evaluate(rows, reading, **windowing))
    return whole, figures


def _field(column: str) -> Field:
    return Field("group", "--group-by", (column,), (), sparse=True)


def _figures(metrics: Metrics) -> Metrics:
    return {
        name: value
        for name, value in metrics.items()
        if name == "accuracy_interval"
        or not (isinstance(value, dict | list) or name in _OF_THE_MODEL)
    }
