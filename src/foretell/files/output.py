"""Writing result rows as CSV, TSV, JSON Lines, JSON or Parquet, without overwriting anything."""

import csv
import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, repeat
from types import NoneType, SimpleNamespace
from typing import IO, Any, Protocol

import msgspec
from msgspec import UNSET, UnsetType

from foretell.files.by_column import MAX_ROWS, Table, tables_of
from foretell.files.destinations import check_new_file, check_writable, needing_room, new_file
from foretell.progress import notify

Row = Mapping[str, Any]
Block = Mapping[str, Sequence[Any]]  # some rows by column, with UNSET for a cell that a row lacks
Types = Callable[[], Row]  # for some columns, an Arrow type or an example. Only Parquet asks.
Blocks = Callable[[], Iterator[bytes]]

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet")
_ESCAPED = "backslashreplace"  # half of a surrogate pair
_BETWEEN_LINES = b"\xff"  # which UTF-8 never holds
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_strict_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode


class Format(Protocol):
    rows_at_once: int

    def encode(self, block: Block, rows: int, types: Types) -> bytes: ...

    def write(self, blocks: Blocks, file: IO[bytes]) -> None: ...


@contextmanager
def columns_saved_to(
    out: str | os.PathLike[str] | None,
) -> Iterator[Callable[[Block, int, Types], None]]:
    """Check the path at once, and yield a function that adds rows. The file appears at the end."""
    if out is None:
        yield lambda block, rows, types: None
        return
    path = check_new_file(out, _SUFFIXES)
    kind, sizes = _format_of(path.suffix.lower()), list[int]()
    # A header names the columns of all rows, so the blocks wait on disk until the last is seen.
    folder = check_writable(path.parent)
    with needing_room(path), tempfile.TemporaryFile(dir=folder) as waiting:

        def add(block: Block, rows: int, types: Types) -> None:
            step = kind.rows_at_once
            for start in range(0, max(1, rows), step):
                part = {name: values[start : start + step] for name, values in block.items()}
                sizes.append(waiting.write(kind.encode(part, min(step, rows - start), types)))

        def blocks() -> Iterator[bytes]:
            waiting.seek(0)
            return map(waiting.read, sizes)

        yield add
        with new_file(path, "b") as file:
            kind.write(blocks, file)


@contextmanager
def rows_saved_to(out: str | os.PathLike[str] | None) -> Iterator[Callable[[Row], None]]:
    """As `columns_saved_to`, for one row at a time."""
    rows: list[Row] = []
    with columns_saved_to(out) as add_block:

        def flush() -> None:
            for table in tables_of(enumerate(rows if out else ())):
                add_block(table.columns, len(table), dict)
            rows.clear()

        def add(row: Row) -> None:
            rows.append(row)
            if len(rows) == MAX_ROWS:
                flush()

        yield add
        flush()


def cells_by_column(tables: Sequence[Table]) -> Block:
    """Return the user's own cells of these rows, with every column that any of them has."""
    given: list[Table] = []
    for table in tables:
        given += tables_of(enumerate(table.exported)) if table.exported else [table]
    block: dict[str, list[Any]] = {name: [] for table in given for name in table.columns}
    for table in given:
        for name, values in block.items():
            values += table.columns.get(name) or repeat(UNSET, len(table))
    return block


def beside(cells: Row, added: Row, reserved: Collection[str] = ()) -> Row:
    """Put our columns after the user's. One of theirs that has our name becomes `input_<name>`.

    The `reserved` names are of columns that we add only to some rows.
    """

    def kept(name: str) -> str:
        if name not in added and name not in reserved:
            return name
        renamed = f"input_{name}"
        while renamed in cells:
            renamed = f"input_{renamed}"
        return renamed

    return {**{kept(name): value for name, value in cells.items()}, **added}


def _format_of(suffix: str) -> Format:
    if suffix == ".parquet":
        from foretell.files.output_parquet import Parquet

        return Parquet()
    if suffix in (".csv", ".tsv"):
        return _Delimited("," if suffix == ".csv" else "\t")
    return _Json(as_list=suffix == ".json")


class _Delimited:
    """A new column comes last, so the lines of earlier blocks only lack empty cells."""

    rows_at_once = MAX_ROWS  # whose cells stay in the processor's cache

    def __init__(self, delimiter: str) -> None:
        self._delimiter, self._guarded = delimiter, 0
        self._names: dict[str, None] = {}
        self._widths: list[int] = []  # of each block

    def encode(self, block: Block, rows: int, types: Types) -> bytes:
        self._names |= dict.fromkeys(block)
        self._widths.append(max(1, len(self._names)))
        columns = [block.get(name) or [None] * rows for name in self._names]
        parts: list[Iterable[str]] = []
        for are_floats, run in groupby(columns if rows else (), _are_floats):
            some = list(run)
            parts += [_numbers(some, self._delimiter)] if are_floats else map(self._cells, some)
        lines = map(self._delimiter.join, zip(*parts or [[""] * rows], strict=True))
        return _BETWEEN_LINES.join([line.encode("utf-8", _ESCAPED) for line in [*lines, ""]])

    def write(self, blocks: Blocks, file: IO[bytes]) -> None:
        if self._guarded:
            notify(
                f"{self._guarded:,} cells would run as formulas in a spreadsheet, so they start "
                "with an apostrophe. A .jsonl file keeps them as they are."
            )
        header = self._delimiter.join(self._cells(list(self._names))) + "\r\n"
        # Excel takes a CSV file for UTF-8 only after a byte-order mark.
        file.write(header.encode("utf-8-sig" if self._delimiter == "," else "utf-8", _ESCAPED))
        for block, width in zip(blocks(), self._widths, strict=True):
            end = self._delimiter.encode() * (len(self._names) - width) + b"\r\n"
            if len(self._names) > 1:
                file.write(block.replace(_BETWEEN_LINES, end))
            else:  # a blank line would be no row
                file.writelines((line or b'""') + end for line in block.split(_BETWEEN_LINES)[:-1])

    def _cells(self, column: Sequence[Any]) -> Iterable[str]:
        """Most cells are written as they are. The csv module quotes the others."""
        are_texts = {str}.issuperset(map(type, column))
        texts = column if are_texts else [as_text(value) or "" for value in column]
        distinct, delimiter = set(texts), self._delimiter
        if any(map(_FORMULA.match, distinct)):
            texts = list(map(self._guard, texts, column))
            distinct = set(texts)
        special = [
            text
            for text in distinct
            if delimiter in text or '"' in text or "\n" in text or "\r" in text
        ]
        lines: list[str] = []
        csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter).writerows(zip(special))
        quoted = {
            text: line.removesuffix("\r\n") for text, line in zip(special, lines, strict=True)
        }
        return map(quoted.get, texts, texts) if quoted else texts

    def _guard(self, text: str, value: Any) -> str:
        """An apostrophe in front keeps a spreadsheet from running text as a formula."""
        if isinstance(value, float) or not is_formula(text):
            return text
        self._guarded += 1
        return f"'{text}"


class _Json:
    rows_at_once = MAX_ROWS

    def __init__(self, *, as_list: bool) -> None:
        self._as_list = as_list

    def encode(self, block: Block, rows: int, types: Types) -> bytes:
        parts = [part for item in block.items() if rows for part in self._members(*item)]
        objects = map("".join, zip(*parts or [[""] * rows], strict=True))
        return "".join([f"{{{line[2:]}}}\n" for line in objects]).encode(errors=_ESCAPED)

    def write(self, blocks: Blocks, file: IO[bytes]) -> None:
        if not self._as_list:
            file.writelines(blocks())
            return
        file.write(b"[")
        for number, block in enumerate(filter(None, blocks())):
            file.write((b",\n" if number else b"") + block[:-1].replace(b"\n", b",\n"))
        file.write(b"]\n")

    @staticmethod
    def _members(name: str, column: Sequence[Any]) -> list[list[str]]:
        """Return each row's key and value, apart or as one."""
        key = f", {_to_json(str(name))}: "
        if _are_floats(column):
            return [[key] * len(column), msgspec.json.encode(column)[1:-1].decode().split(",")]
        return [["" if value is UNSET else key + _to_json(value) for value in column]]


def _to_json(value: Any) -> str:
    """JSON has no NaN or infinity, so they become null, however deep they lie."""
    try:
        return _strict_json(value)
    except ValueError:
        return _strict_json(
            json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
        )


def _are_floats(column: Sequence[Any]) -> bool:
    """Most cells are probabilities, and msgspec finds the same digits ten times as fast."""
    return {float, NoneType}.issuperset(map(type, column)) and math.isfinite(
        sum(filter(None, column))
    )


def _numbers(columns: list[Sequence[Any]], delimiter: str) -> list[str]:
    """Return each row's cells of these columns. Numbers need no quotes."""
    text = msgspec.json.encode(list(zip(*columns, strict=True)))[2:-2].decode()
    return text.replace("null", "").replace(",", delimiter).split(f"]{delimiter}[")


def as_text(value: Any) -> str | None:
    if isinstance(value, NoneType | UnsetType):
        return None
    return _to_json(value) if isinstance(value, list | tuple | dict) else str(value)


def is_formula(value: Any) -> bool:
    return isinstance(value, str) and bool(_FORMULA.match(value)) and not _NUMBER.fullmatch(value)


def is_guarded(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("'") and is_formula(value[1:])
