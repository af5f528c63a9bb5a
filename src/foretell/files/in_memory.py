"""Python values as rows: dicts, strings, pandas frames and Hugging Face datasets.

Those two libraries are known by their attributes, so neither is imported.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from foretell.errors import InputError
from foretell.files.parquet import naming_classes, with_names

_GAPS = "None", "nan", "NaT", "<NA>"


def rows_of(source: Any) -> Iterator[Any]:
    """Return each row as a dict of plain values. What cannot be a row is left as it is."""
    if isinstance(source, Mapping):
        if splits := [name for name, value in source.items() if _is_dataset(value)]:
            raise InputError(f"Give one split of the dataset, such as data[{splits[0]!r}].")
        raise InputError("Give a list of dicts, one for each record, not a single dict.")
    if not isinstance(source, Iterable):
        raise InputError(f"The data must be a path or rows, not {type(source).__name__}.")
    return map(_row, _frame_rows(source) if _is_frame(source) else source)


def can_be_read_again(source: Any) -> bool:
    return isinstance(source, Sequence) or _is_frame(source) or _is_dataset(source)


def with_class_names(source: Any) -> Any:
    """A dataset holds its classes as numbers, and -1 for none. Put their names in their place."""
    features = (source.features if _is_dataset(source) else None) or {}
    # A list of classes has them as its `feature`.
    kinds = {column: getattr(kind, "feature", kind) for column, kind in features.items()}
    names = {column: dict(enumerate(it.names)) for column, it in kinds.items() if _has_names(it)}
    if not names:
        return naming_classes(source)
    return [with_names(row, names) for row in rows_of(source)]


def _is_frame(source: Any) -> bool:
    return hasattr(source, "itertuples")


def _is_dataset(source: Any) -> bool:
    return hasattr(source, "with_format")


def _has_names(feature: Any) -> bool:
    return hasattr(feature, "int2str")


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    levels = (column if isinstance(column, tuple) else [column] for column in frame.columns)
    names = [".".join(filter(None, map(str, each))) for each in levels]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The frame has several columns named {repeated[0]!r}. Rename one.")
    return (dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None))


def _row(item: Any) -> Any:
    """A string is a text, a tuple of two a pair of texts, and a list the words of a sentence."""
    value = item if type(item) is str else _plain(item)
    if isinstance(item, tuple):
        return dict(zip(("text", "text_pair"), value, strict=True)) if len(item) == 2 else item
    if isinstance(value, list):
        return {"tokens": value}
    return {"text": value or ""} if isinstance(value, str | None) else value


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # an array, or one of its numbers
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if not isinstance(value, str) and str(value) in _GAPS else value
