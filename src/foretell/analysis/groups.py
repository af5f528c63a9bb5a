"""The metrics of an evaluation, for each value of a column."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from typing import TYPE_CHECKING

from foretell.errors import InputError
from foretell.files.columns import Field, as_list, value_at
from foretell.files.several import each_file
from foretell.files.tables import (
    TABLE_SUFFIXES,
    Record,
    Source,
    paths_of,
    read_records,
    suffix_of,
)
from foretell.limits import Limit
from foretell.metrics.scores import Metrics
from foretell.options import Reading
from foretell.progress import track

if TYPE_CHECKING:
    from foretell.tasks.lm.model import LanguageModelling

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
        names = (record.string(value, column).strip() for value in values or [None])
        for name in dict.fromkeys(names):
            groups[name].append(index)
        _GROUPS.check(len(groups), f"The column {column!r}")
    if not found:
        raise field.missing(records[0].where, map(str, records[0].cells))
    return dict(sorted(groups.items()))


def language_by_group(
    task: "LanguageModelling",
    source: Source,
    reading: Reading,
    column: str,
    **windowing: int | None,
) -> tuple[Metrics, dict[str, Metrics]]:
    """Return the metrics of a whole table, and of each group."""
    for path in paths_of(source):
        is_table = suffix_of(path) in TABLE_SUFFIXES or reading.text_column or reading.delimiter
        if os.path.isdir(path) or not is_table:
            raise InputError(
                f"--group-by needs a table, and {path} is read as plain text. "
                "Give a .csv or .jsonl file with a text column."
            )
    files = each_file(source, reading, labels=False)
    records = [row for file, own in files for row in read_records(file, [_field(column)], own)]
    groups, by_group = groups_of(records, column), {}
    whole = task.evaluate(source, reading, **windowing)
    reading = replace(reading, where=None)  # a group's rows all match, but may lack some value
    # The first pass has reported what was done to the data. An empty context counts nothing again.
    with track("Scoring the groups") as update, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, indices in groups.items():
            by_group[name] = {"examples": len(indices)}
            with suppress(InputError):  # all rows have passed, so these can only be empty
                rows = [records[index].cells for index in indices]
                by_group[name] = scalar_metrics(
                    Context().run(task.evaluate, rows, reading, **windowing)
                )
            update(len(by_group) / len(groups), "")
    return whole, by_group


def _field(column: str) -> Field:
    return Field("group", "--group-by", (column,), (), sparse=True)


def scalar_metrics(metrics: Metrics) -> Metrics:
    """Keep the scalar metrics and their intervals."""
    return {
        name: value
        for name, value in metrics.items()
        if name.endswith("_interval")
        or not (isinstance(value, dict | list) or name in _OF_THE_MODEL)
    }
