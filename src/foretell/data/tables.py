"""The one reader of records: CSV, TSV, JSON Lines, JSON, workbooks, Parquet and Python dicts."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from foretell.data.columns import Cells, Field, value_at
from foretell.data.delimited import delimited_records
from foretell.data.text import TextFile, reading
from foretell.data.workbooks import workbook_records
from foretell.errors import InputError
from foretell.options import Reading
from foretell.progress import notify

Source = str | os.PathLike[str] | Iterable[Any]

_JSON = {".json", ".jsonl", ".ndjson"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".parquet", *_JSON, *_WORKBOOKS}


@dataclass(frozen=True)
class Record:
    where: str  # for messages, such as "reviews.csv line 7"
    cells: Cells  # everything that the user's row holds
    fields: dict[str, dict[str, Any]]  # for each field, its values by column

    def text(self, field: str, joiner: str = " ") -> str:
        """Return the field's columns joined, a list's items among them."""
        parts = [
            self.string(part, column)
            for column, value in self.fields[field].items()
            for part in (value if isinstance(value, list) else [value])
        ]
        return parts[0] if len(parts) == 1 else joiner.join(filter(None, map(str.strip, parts)))

    def string(self, value: Any, column: str) -> str:
        if isinstance(value, Mapping | list):
            raise InputError(
                f"{self.where}: {column} holds an object or a list, not text. "
                f"Name the part to read with a dotted path, such as {column}.text."
            )
        if isinstance(value, float):  # pandas makes floats of whole numbers, and NaN of gaps
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        return "" if value is None else str(value)


def as_path(source: Source) -> Path | None:
    return Path(source).expanduser() if isinstance(source, str | os.PathLike) else None


def name_of(source: Source) -> str:
    return str(as_path(source) or "the given data")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_records(
    source: Source | TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[Record]:
    """Yield every record in order, with the fields found. Blank rows are not records."""
    if not isinstance(source, TextFile) and (path := as_path(source)):
        source = TextFile(path, options.encoding)
    if isinstance(source, TextFile):
        name, located = str(source.path), _read_file(source, fields, options)
    else:
        name = name_of(source)
        located = ((f"Record {at}", cells) for at, cells in enumerate(as_items(source), 1))
    count = 0
    for where, cells in located:
        if not isinstance(cells, Mapping):
            raise InputError(f"{where} is not an object with named fields.")
        found = {}
        for field in fields:
            addresses = field.find(cells)
            if field.required and not addresses:
                raise field.missing(where, map(str, cells))
            found[field.name] = {".".join(at): value_at(cells, at) for at in addresses}
        count += 1
        yield Record(where, cells, found)
    if count == 0:
        raise InputError(f"{name} holds no records.")
    used = ", ".join(column for columns in found.values() for column in columns)
    notify(f"Read {count:,} records from {name} (columns: {used}).")


def as_items(source: Any) -> Iterable[Any]:
    """Return what a Python source holds. Going through a data frame would give its names."""
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        return source.to_dict("records")
    if isinstance(source, Mapping):
        raise InputError("Give a list of dicts, one for each record, not a single dict.")
    return source


def _read_file(
    file: TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[tuple[str, Any]]:
    suffix = suffix_of(file.path)
    if suffix in _WORKBOOKS:
        return workbook_records(file.path, fields, options)
    if suffix == ".parquet":
        return _parquet_records(file.path)
    if suffix in _JSON:
        return _json_records(file, fields)
    return delimited_records(file, "," if suffix == ".csv" else "\t", fields, options)


def _json_records(file: TextFile, fields: Sequence[Field]) -> Iterator[tuple[str, Any]]:
    """Read an object on each line, or else one list of them."""
    lines = [line.strip() for line in islice(file.lines(), 2)]
    with file.open() as text:
        if not lines or (lines[1:] and lines[0].startswith("{") and lines[0].endswith("}")):
            for number, line in enumerate(text, 1):
                if line.strip():
                    yield f"{file.path} line {number}", _parse(line.rstrip(), file.path, number)
            return
        whole = _parse(text.read(), file.path, 1)
    if isinstance(whole, dict) and not any(field.find(whole) for field in fields):
        lists = [value for value in whole.values() if isinstance(value, list)]
        whole = lists[0] if len(lists) == 1 else whole  # a wrapper, such as {"data": [...]}
    for number, cells in enumerate(whole if isinstance(whole, list) else [whole], 1):
        yield f"{file.path} record {number}", cells


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(
            f"{path} line {line} is not valid JSON ({error.msg}, column {error.colno}). "
            "Give one object on each line, or one list of objects."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path} line {first_line} holds JSON too deep or large to read."
        ) from None


def _parquet_records(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"Reading {path} needs pyarrow: pip install pyarrow") from None
    try:
        with reading(path), path.open("rb") as stream:
            batches = pyarrow.parquet.ParquetFile(stream).iter_batches(1024)
            rows = (row for batch in batches for row in batch.to_pylist())
            yield from ((f"{path} row {number}", row) for number, row in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}).") from None
