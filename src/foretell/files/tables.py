"""The one reader of records: CSV, TSV, JSON Lines, JSON, workbooks, Parquet and Python dicts."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from foretell.errors import InputError
from foretell.files.by_column import ByColumn, NoRecords, Table, by_column, located_in, tables_of
from foretell.files.columns import Address, Cells, Field, is_note, value_at
from foretell.files.delimited import delimited_tables
from foretell.files.exports import rows_that_count
from foretell.files.in_memory import can_be_read_again, plain_items, tables_in
from foretell.files.json_files import json_tables
from foretell.files.label_studio import is_export, with_plain_columns
from foretell.files.parquet import ParquetWithNames, parquet_tables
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
        return _joined(parts, joiner)

    def string(self, value: Any, column: str) -> str:
        if isinstance(value, Mapping | list):
            raise InputError(
                f"{self.where}: {column} holds an object or a list, not text.",
                f"Name the part to read with a dotted path, such as {column}.text.",
            )
        if isinstance(value, float):  # pandas makes floats of whole numbers, and NaN of empty cells
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        return "" if value is None else str(value)


def records_in(tables: Iterable[Table]) -> Iterator[Record]:
    for table in tables:
        for row, (where, columns) in enumerate(table.located()):
            fields = {
                name: {column: values[row] for column, values in found.items()}
                for name, found in table.fields.items()
            }
            cells = table.exported[row] if table.exported else columns
            yield Record(where, cells, fields, columns, table.source)


def texts_in(table: Table, field: str, joiner: str) -> Sequence[str]:
    """Return each row's `Record.text`. Strings and empty cells need no record."""
    columns = list(table.fields[field].values())
    if not {str, type(None)}.issuperset(map(type, chain(*columns))):
        return [record.text(field, joiner) for record in records_in([table])]
    texts = [[text or "" for text in column] for column in columns]
    return (
        [_joined(row, joiner) for row in zip(*texts, strict=True)] if len(texts) > 1 else texts[0]
    )


def _joined(parts: Sequence[str], joiner: str) -> str:
    return parts[0] if len(parts) == 1 else joiner.join(filter(None, map(str.strip, parts)))


def paths_of(source: Source) -> list[Path]:
    """Return the one path, or those of a list of paths. The strings in a list are texts."""
    if isinstance(source, str | os.PathLike):
        return [expanded(source)]
    if isinstance(source, list | tuple) and all(isinstance(item, os.PathLike) for item in source):
        return list(map(expanded, source))
    return []


def expanded(name: str | os.PathLike[str]) -> Path:
    """An unknown ~name stays as it is."""
    return name if isinstance(name, ParquetWithNames) else Path(os.path.expanduser(name))


def as_path(source: Source) -> Path | None:
    paths = paths_of(source)
    return paths[0] if len(paths) == 1 else None


def name_of(source: Source) -> str:
    return " + ".join(map(str, paths_of(source))) or "the given data"


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_tables(
    source: Source | TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[Table]:
    """Yield the rows that --where asks for, in order. Blank rows are not records."""
    tables = _tables(source, fields, options)
    if options.where or options.left_out:
        conditions, left_out = conditions_of(options.where), set(options.left_out)
        rows = (row for row in located_in(tables) if row[0] not in left_out)
        tables = tables_of(row for row in rows if matches(row[1], conditions))
    name = str(source.path) if isinstance(source, TextFile) else name_of(source)
    return with_fields(tables, fields, name)


def read_records(
    source: Source | TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[Record]:
    return records_in(read_tables(source, fields, options))


def as_records(
    located: Iterable[tuple[str, Any]], fields: Sequence[Field], name: str
) -> Iterator[Record]:
    """Find the fields in rows that come with their places."""
    return records_in(with_fields(tables_of(located), fields, name))


def located_rows(
    source: Source | TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[tuple[str, Any]]:
    """Yield each row's place and its cells. The fields show where a table's header is."""
    return located_in(_tables(source, fields, options))


def with_fields(tables: Iterator[Table], fields: Sequence[Field], name: str) -> Iterator[Table]:
    if not (first := next(tables, Table({}, ()))):
        error = NoRecords(f"{name} holds no records.")
        error.columns = first.columns
        raise error
    count, tables = 0, chain([first], tables)
    learned = next((field for field in fields if field.name in ("label", "reply")), None)
    if learned or is_export(next(first.located())[1]):  # then each row may depend on all others
        rows = list(with_plain_columns(located_in(tables), fields))
        if learned and rows:
            rows = rows_that_count(rows, learned)
        if not rows:
            raise InputError(f"{name} holds no records.")
        if learned and learned.name == "label" and not learned.sparse:
            settled = _settled(learned, rows[0][0], [columns for *_, columns in rows])
            fields = [settled if field is learned else field for field in fields]
        given = (cells for _, cells, _ in rows)
        plain = tables_of((where, columns) for where, _, columns in rows)
        tables = (replace(table, exported=list(islice(given, len(table)))) for table in plain)
    for table, addresses in _resolved(tables, fields):
        found = {}
        for field, own in zip(fields, addresses, strict=True):
            if field.required and not field.sparse and not own:
                raise field.missing(table.where(0), map(str, table.columns))
            found[field.name] = _columns_at(table, own)
        count += len(table)
        yield Table(table.columns, table.numbers, table.place, name, found, table.exported)
    used = ", ".join(column for columns in found.values() for column in columns)
    notify(f"Read {count:,} records from {name} (columns: {used}).")


def _resolved(
    tables: Iterable[Table], fields: Sequence[Field]
) -> Iterator[tuple[Table, list[list[Address]]]]:
    """Yield each field's columns. Names decide, but a dotted path may differ from row to row."""

    def find(cells: Cells) -> list[list[Address]]:
        return [field.find(cells) for field in fields]

    @lru_cache
    def by_names(*names: str) -> list[list[Address]] | None:
        cells = dict.fromkeys(names)
        return None if any(field.may_be_nested(cells) for field in fields) else find(cells)

    for table in tables:
        if (found := by_names(*table.columns)) is not None:
            yield table, found
            continue
        stop = 0
        for found, run in groupby(find(cells) for _, cells in table.located()):
            start, stop = stop, stop + len(list(run))
            yield table[start:stop], found


def _columns_at(table: Table, addresses: list[Address]) -> ByColumn:
    if any(len(address) > 1 for address in addresses) or any(map(is_note, table.columns)):
        return {
            ".".join(address): [value_at(row, address) for _, row in table.located()]
            for address in addresses
        }
    return {name: table.columns[name] for (name,) in addresses}


def _settled(label: Field, where: str, rows: list[Cells]) -> Field:
    """All rows have their label in one column. A JSON record that lacks it has no label."""
    columns = {name: None for row in rows for name in row}
    columns |= {name: cell for row in rows[::-1] for name, cell in row.items() if cell is not None}
    if not (found := label.find(columns)):
        if label.required:
            raise label.missing(where, map(str, columns))
        return label
    return replace(label, given=tuple(map(".".join, found)), sparse=True)


def line_tables(file: TextFile, fields: Sequence[Field]) -> Iterator[Table]:
    """Take each line of plain text as a record, up to the last that is not blank."""
    notify(f"{file.path} has no header, so each line is a record.")
    last = max(
        (number for number, line in enumerate(file.all_lines(), 1) if line.strip()), default=0
    )
    rows = enumerate(([line.removesuffix("\n")] for line in islice(file.all_lines(), last)), 1)
    return with_fields(by_column(["text"], rows, f"{file.path} line "), fields, str(file.path))


def line_records(file: TextFile, fields: Sequence[Field]) -> Iterator[Record]:
    return records_in(line_tables(file, fields))


def rereadable(source: Source) -> Source:
    return source if as_path(source) or can_be_read_again(source) else list(plain_items(source))


def _tables(
    source: Source | TextFile, fields: Sequence[Field], options: Reading
) -> Iterator[Table]:
    if not isinstance(source, TextFile):
        if not (path := as_path(source)):
            return tables_in(source)
        source = TextFile(path, options.encoding)
    suffix = suffix_of(source.path)
    if suffix in _WORKBOOKS:
        return tables_of(workbook_records(source.path, fields, options))
    if suffix == ".parquet":
        return parquet_tables(source.path)
    if suffix in _JSON:
        return json_tables(source, fields)
    return delimited_tables(source, "," if suffix == ".csv" else "\t", fields, options)
