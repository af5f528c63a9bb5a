"""The one reader of records: CSV, TSV, JSON Lines, JSON, workbooks, Parquet and Python dicts."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from foretell.data import grids
from foretell.data.columns import Cells, Field, value_at
from foretell.data.text import TextFile, reading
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
        parts = (
            self.string(part, column)
            for column, value in self.fields[field].items()
            for part in (value if isinstance(value, list) else [value])
        )
        return joiner.join(part for part in parts if part.strip())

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
    return str(as_path(source) or "The data")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_records(
    source: Source, fields: Sequence[Field], options: Reading, *, quiet: bool = False
) -> Iterator[Record]:
    """Yield every record in order, with the fields found. Blank rows are not records."""
    count = 0
    for where, cells in _located_cells(source, fields, options):
        if not isinstance(cells, Mapping):
            raise InputError(f'{where} is not an object with named fields, such as {{"text": …}}.')
        found = {}
        for field in fields:
            addresses = field.find(cells)
            if field.required and not addresses:
                raise field.missing(where, map(str, cells))
            found[field.name] = {".".join(at): value_at(cells, at) for at in addresses}
        count += 1
        yield Record(where, cells, found)
    if count == 0:
        raise InputError(f"{name_of(source)} holds no records.")
    if as_path(source) and not quiet:
        notify(f"Read {count:,} records from {name_of(source)}.")


def _located_cells(
    source: Source, fields: Sequence[Field], options: Reading
) -> Iterator[tuple[str, Any]]:
    path = as_path(source)
    if path is None:
        records = [source] if isinstance(source, Mapping) else source
        return ((f"Record {number}", cells) for number, cells in enumerate(records, 1))  # type: ignore[arg-type]
    suffix = suffix_of(path)
    if suffix in _WORKBOOKS:
        return grids.workbook_records(path, fields, options)
    if suffix == ".parquet":
        return _parquet_records(path)
    file = TextFile(path, options.encoding)
    if suffix in _JSON:
        return _json_records(file)
    return grids.delimited_records(file, suffix, fields, options)


def _json_records(file: TextFile) -> Iterator[tuple[str, Any]]:
    """Read an object on each line, or else one list of them."""
    first_lines = [line.strip() for line in islice(file.lines(), 2)]
    by_line = len(first_lines) != 1 and all(line[0] == "{" != line for line in first_lines[:1])
    with file.open() as text:
        if by_line:
            for number, line in enumerate(text, 1):
                if line.strip():
                    yield f"{file.path} line {number}", _parse(line.rstrip(), file.path, number)
            return
        whole = _parse(text.read(), file.path, 1)
    if isinstance(whole, dict):  # a lone record, or a wrapper such as {"data": [...]}
        lists = [value for value in whole.values() if isinstance(value, list)]
        wraps = len(lists) == 1 and all(isinstance(item, dict) for item in lists[0])
        whole = lists[0] if wraps and "choices" not in whole else [whole]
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
