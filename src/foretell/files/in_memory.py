"""Python values as rows: dicts, strings, Hugging Face datasets, and pandas, Polars and Arrow data.

Those libraries are known by their attributes, so none is imported.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from foretell.errors import InputError
from foretell.files.by_column import MAX_ROWS, ByColumn, Table, tables_of
from foretell.files.nanoseconds import arrow_cells, polars_cells
from foretell.files.parquet import naming_classes, with_names

_MISSING = "None", "nan", "NaT", "<NA>"
_PLAIN = {str, int, bool, type(None)}


def tables_in(source: Any) -> Iterator[Table]:
    if is_frame(source):
        columns = columns_of(source)
        for start in range(0, max(1, len(source)), MAX_ROWS):
            cells: ByColumn = {name: _cells(column, start) for name, column in columns.items()}
            yield Table(cells, range(1, len(source) + 1)[start : start + MAX_ROWS], "Record ")
        return
    items, stop = plain_items(source), 1
    while chunk := list(islice(items, MAX_ROWS)):
        start, stop = stop, stop + len(chunk)
        if {str}.issuperset(map(type, chunk)):
            yield Table({"text": chunk}, range(start, stop), "Record ")
        else:
            rows = ({"text": row} if type(row) is str else row for row in chunk)
            yield from tables_of(enumerate(rows, start), "Record ")


def can_be_read_again(source: Any) -> bool:
    is_stored = is_frame(source) or _is_column(source) or _is_dataset(source)
    return is_stored or isinstance(source, Sequence)


def with_class_names(source: Any) -> Any:
    """A dataset holds its classes as numbers, and -1 for none. Put their names in their place."""
    features = (source.features if _is_dataset(source) else None) or {}
    # A list of classes has them as its `feature`.
    kinds = {column: getattr(kind, "feature", kind) for column, kind in features.items()}
    labelled = {column: kind for column, kind in kinds.items() if _has_names(kind)}
    names = {column: dict(enumerate(kind.names)) for column, kind in labelled.items()}
    if not names:
        return naming_classes(source)
    return [with_names(row, names) for row in plain_items(source)]


def is_frame(source: Any) -> bool:
    return any(hasattr(source, name) for name in ("itertuples", "iter_columns", "itercolumns"))


def _is_column(source: Any) -> bool:
    return hasattr(source, "to_pylist") or (hasattr(source, "dtype") and hasattr(source, "to_list"))


def _is_dataset(source: Any) -> bool:
    return hasattr(source, "with_format")


def _has_names(feature: Any) -> bool:
    return hasattr(feature, "int2str")


def columns_of(frame: Any) -> dict[str, Any]:
    if hasattr(frame, "itertuples"):  # pandas, whose names may have levels
        levels = (name if isinstance(name, tuple) else [name] for name in frame.columns)
        names = [".".join(filter(None, map(str, parts))) for parts in levels]
        columns = [column for _, column in frame.items()]
    elif hasattr(frame, "iter_columns"):  # Polars
        names, columns = frame.columns, frame.get_columns()
    else:
        names, columns = frame.column_names, frame.columns
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The frame has several columns named {repeated[0]!r}. Rename one.")
    return dict(zip(names, columns, strict=True))


def _cells(column: Any, start: int) -> list[Any]:
    part = getattr(column, "iloc", column)[start : start + MAX_ROWS]
    if hasattr(part, "to_pylist"):
        cells, kind = arrow_cells(part), part.type
    else:
        cells = polars_cells(part) if hasattr(part, "to_physical") else part.to_list()
        kind = part.dtype
    if "map<" in str(kind):  # Arrow takes a map's items back only as the tuples that it gave
        return [cell if isinstance(cell, list | dict) else None for cell in cells]
    return plain_cells(cells)


def plain_cells(cells: list[Any]) -> list[Any]:
    return cells if _PLAIN.issuperset(map(type, cells)) else list(map(_plain, cells))


def plain_items(source: Any) -> Iterator[Any]:
    """Return each row as a string, or as a dict of its own. What is no row is left as it is."""
    if isinstance(source, Mapping):
        if splits := [name for name, value in source.items() if _is_dataset(value)]:
            raise InputError(f"Give one split of the dataset, such as data[{splits[0]!r}].")
        raise InputError("Give a list of dicts, one for each record, not a single dict.")
    if _is_column(source):
        column, starts = source, range(0, len(source), MAX_ROWS)
        source = chain.from_iterable(_cells(column, start) for start in starts)
    if not isinstance(source, Iterable):
        raise InputError(f"The data must be a path or rows, not {type(source).__name__}.")
    return (item if type(item) is str else _row(item) for item in source)


def _row(item: Any) -> Any:
    """A string is a text, a tuple of two a pair of texts, and a list the words of a sentence."""
    value = _plain(item)
    if isinstance(item, tuple):
        return dict(zip(("text", "text_pair"), value, strict=True)) if len(item) == 2 else item
    if isinstance(value, list):
        return {"tokens": value}
    return {"text": value or ""} if isinstance(value, str | None) else value


def _plain(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if hasattr(value, "tolist"):  # an array, or one of its numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if not isinstance(value, str) and str(value) in _MISSING else value
