"""Parquet files, in which the datasets library writes classes as numbers and lists their names."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from foretell.errors import InputError
from foretell.files.by_column import MAX_ROWS, Table
from foretell.files.nanoseconds import arrow_cells
from foretell.files.text import reading


class ParquetWithNames(type(Path())):  # type: ignore[misc]  # Path has no subclasses before 3.12
    """A file whose classes are read by their names, where it lists them."""


def naming_classes(source: Any) -> Any:
    """Mark a Parquet file, or those in a list of files. Any other source stays as it is."""
    if isinstance(source, list) and source and isinstance(source[0], str | os.PathLike):
        return list(map(naming_classes, source))
    if isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".parquet"):
        return ParquetWithNames(os.path.expanduser(source))
    return source


def parquet_tables(path: Path) -> Iterator[Table]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"Reading {path} needs pyarrow: pip install pyarrow") from None
    try:
        with reading(path), path.open("rb") as stream:
            file, stop = pyarrow.parquet.ParquetFile(stream), 1
            names = _class_names(file.schema_arrow) if isinstance(path, ParquetWithNames) else {}
            for batch in file.iter_batches(MAX_ROWS):
                start, stop = stop, stop + len(batch)
                columns = dict(
                    zip(batch.schema.names, map(arrow_cells, batch.columns), strict=True)
                )
                yield Table(with_names(columns, names), range(start, stop), f"{path} row ")
            if stop == 1:
                yield Table(dict.fromkeys(file.schema_arrow.names, ()), ())
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}).") from None


def with_names(row: dict[str, Any], names: dict[str, dict[int, str]]) -> dict[str, Any]:
    """Put each class's name in place of its number. -1, which means no label, becomes None."""

    def named(value: Any, column: str) -> Any:
        if isinstance(value, list):
            return [named(item, column) for item in value]
        return names[column].get(value) if isinstance(value, int) else value

    return row | {column: named(row[column], column) for column in names if column in row}


def _class_names(schema: Any) -> dict[str, dict[int, str]]:
    names = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):  # another program wrote it
        for column, kind in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            # A list of classes is written as [kind], or has the kind as its `feature`.
            kind = kind[0] if isinstance(kind, list) else kind.get("feature", kind)
            if kind.get("_type") == "ClassLabel":
                names[column] = dict(enumerate(kind["names"]))
    return names
