"""The one reader of records: CSV, TSV, JSON Lines, JSON, workbooks, Parquet and Python dicts."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from foretell.errors import InputError
from foretell.files.columns import Cells, Field, value_at
from foretell.files.delimited import delimited_records
from foretell.files.exports import rows_that_count
from foretell.files.in_memory import can_be_read_again, rows_of
from foretell.files.json_files import json_records
from foretell.files.label_studio import Row, with_plain_columns
from foretell.files.parquet import ParquetWithNames, parquet_records
from foretell.files.text import TextFile
from foretell.files.where import conditions_of, matches
from foretell.files.workbooks import workbook_records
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
    columns: Cells | None = None  # where they were looked for: the cells, or an export's parts
    source: str = ""  # the name of its file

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


def paths_of(source: Source) -> list[Path]:
    """Return the one path, or those of a list of paths. The strings in a list are texts."""
    if isinstance(source, str | os.PathLike):
        return [expanded(source)]
    are_paths = isinstance(source, list | tuple) and all(
        isinstance(it, os.PathLike) for it in source
    )
    return list(map(expanded, source)) if are_paths else []


def expanded(name: str | os.PathLike[str]) -> Path:
    """An unknown ~name stays as it is."""
    return name if isinstance(name, ParquetWithNames) else Path(os.path.expanduser(name))


def as_path(source: Source) -> Path | None:
    return paths[0] if len(paths := paths_of(source)) == 1 else None


def name_of(source: Source) -> str:
    return " + ".join(map(str, paths_of(source))) or "the given data"


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_records(
    source: Source | TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[Record]:
    """Yield the records that --where asks for, in order. Blank rows are not records."""
    located = located_rows(source, fields, options)
    if options.where or options.left_out:
        conditions, left_out = conditions_of(options.where), set(options.left_out)
        located = (row for row in located if row[0] not in left_out and matches(row[1], conditions))
    name = str(source.path) if isinstance(source, TextFile) else name_of(source)
    return as_records(located, fields, name)


def located_rows(
    source: Source | TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[tuple[str, Any]]:
    """Yield each row's place and its cells. The fields show where a table's header is."""
    if not isinstance(source, TextFile) and (path := as_path(source)):
        source = TextFile(path, options.encoding)
    if isinstance(source, TextFile):
        return _read_file(source, fields, options)
    return ((f"Record {at}", cells) for at, cells in enumerate(rows_of(source), 1))


def as_records(
    located: Iterable[tuple[str, Any]], fields: Sequence[Field], name: str
) -> Iterator[Record]:
    """Find the fields in rows that come with their places."""
    count = 0
    rows: Iterable[Row] = with_plain_columns(located, fields)
    learned = next((field for field in fields if field.name in ("label", "reply")), None)
    if learned and (rows := list(rows)) and all(isinstance(row[2], Mapping) for row in rows):
        rows = rows_that_count(rows, learned)
        if rows and learned.name == "label" and not learned.sparse:
            settled = _settled(learned, rows[0][0], [columns for *_, columns in rows])
            fields = [settled if field is learned else field for field in fields]
    for where, cells, columns in rows:
        if not isinstance(cells, Mapping):
            raise InputError(f"{where} is not an object with named fields.")
        found = {}
        for field in fields:
            addresses = field.find(columns)
            if field.required and not field.sparse and not addresses:
                raise field.missing(where, map(str, columns))
            found[field.name] = {".".join(at): value_at(columns, at) for at in addresses}
        count += 1
        yield Record(where, cells, found, columns, name)
    if count == 0:
        raise InputError(f"{name} holds no records.")
    used = ", ".join(column for values in found.values() for column in values)
    notify(f"Read {count:,} records from {name} (columns: {used}).")


def _settled(label: Field, where: str, rows: list[Cells]) -> Field:
    """All rows have their label in one column. A JSON record that lacks it has no label."""
    columns = {name: None for row in rows for name in row}
    columns |= {name: cell for row in rows[::-1] for name, cell in row.items() if cell is not None}
    if not (found := label.find(columns)):
        if label.required:
            raise label.missing(where, map(str, columns))
        return label
    return replace(label, given=tuple(map(".".join, found)), sparse=True)


def line_records(file: TextFile, fields: Sequence[Field]) -> Iterator[Record]:
    """Take each line of plain text as a record, up to the last that is not blank."""
    notify(f"{file.path} has no header, so each line is a record.")
    last = max((at for at, line in enumerate(file.all_lines(), 1) if line.strip()), default=0)
    located = (
        (f"{file.path} line {number}", {"text": line.removesuffix("\n")})
        for number, line in enumerate(islice(file.all_lines(), last), 1)
    )
    return as_records(located, fields, str(file.path))


def rereadable(source: Source) -> Source:
    return source if as_path(source) or can_be_read_again(source) else list(rows_of(source))


def _read_file(
    file: TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[tuple[str, Any]]:
    suffix = suffix_of(file.path)
    if suffix in _WORKBOOKS:
        return workbook_records(file.path, fields, options)
    if suffix == ".parquet":
        return parquet_records(file.path)
    if suffix in _JSON:
        return json_records(file, fields)
    return delimited_records(file, "," if suffix == ".csv" else "\t", fields, options)
