"""Writing result rows as CSV, TSV, JSON Lines or JSON, without overwriting anything."""

import json
import math
import operator
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from typing import IO, Any

import msgspec

from foretell.files.destinations import check_new_file, check_writable, needing_room, new_file
from foretell.progress import notify

Row = Mapping[str, Any]

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_BUFFER = 2**20  # bytes; the usual buffer holds only a few rows of probabilities
_ESCAPED = "backslashreplace"  # half of a surrogate pair
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


@contextmanager
def rows_saved_to(out: str | os.PathLike[str] | None) -> Iterator[Callable[[Row], None]]:
    """Check the path at once, and yield a function that adds a row. The file appears at the end."""
    if out is None:
        yield lambda row: None
        return
    path = check_new_file(out, _SUFFIXES)
    suffix = path.suffix.lower()
    # Excel takes a CSV file for UTF-8 only after a byte-order mark.
    encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
    table = _Table(_DELIMITERS[suffix]) if suffix in _DELIMITERS else None
    # A header names the columns of all rows, so the lines wait on disk until the last is seen.
    folder = check_writable(path.parent)
    with needing_room(path), tempfile.TemporaryFile(dir=folder, buffering=_BUFFER) as waiting:

        def add(row: Row) -> None:
            line = (table.line(row) if table else _json_line(row)).encode(errors=_ESCAPED)
            waiting.write(b"%d %d\n%b" % (len(line), len(table.columns) if table else 0, line))

        yield add
        waiting.seek(0)
        sizes = (map(int, it.split()) for it in waiting)
        lines = ((waiting.read(size).decode(), cells) for size, cells in sizes)
        as_text = {"encoding": encoding, "errors": _ESCAPED, "newline": ""}
        with new_file(path, "t", buffering=_BUFFER, **as_text) as file:
            if table:
                table.write(lines, file)
            elif suffix == ".jsonl":
                file.writelines(line + "\n" for line, _ in lines)
            else:
                file.write("[")
                file.writelines(",\n" * bool(at) + line for at, (line, _) in enumerate(lines))
                file.write("]\n")


def beside(cells: Row, added: Row) -> Row:
    """Put our columns after the user's. One of theirs that has our name becomes `input_<name>`."""

    def kept(name: str) -> str:
        renamed = f"input_{name}"
        while renamed in cells:
            renamed = f"input_{renamed}"
        return renamed

    return {**{kept(name) if name in added else name: it for name, it in cells.items()}, **added}


class _Table:
    """Lines as the `csv` module writes them. A new column comes last, so earlier lines hold."""

    def __init__(self, delimiter: str) -> None:
        self.columns: dict[str, Any] = {}
        self._delimiter, self._guarded = delimiter, 0
        self._needs_quotes = re.compile(f'[{delimiter}"\r\n]').search

    def line(self, row: Row) -> str:
        self.columns.update(row)
        return self._delimiter.join(_spelled(map(row.get, self.columns), self._cell))

    def write(self, lines: Iterable[tuple[str, int]], file: IO[str]) -> None:
        """Each line comes with its number of cells."""
        if self._guarded:
            notify(
                f"{self._guarded:,} cells would run as formulas in a spreadsheet, so they start "
                "with an apostrophe. A .jsonl file keeps them as they are."
            )
        file.write(self._delimiter.join(map(self._cell, self.columns)) + "\r\n")
        for line, cells in lines:
            line += self._delimiter * (len(self.columns) - max(1, cells))
            file.write((line or '""') + "\r\n")

    def _cell(self, value: Any) -> str:
        """An apostrophe in front keeps a spreadsheet from running text as a formula."""
        if value is None or isinstance(value, float):
            return "" if value is None else str(value)
        text = _to_json(value) if isinstance(value, list | tuple | dict) else str(value)
        if is_formula(text):
            text, self._guarded = "'" + text, self._guarded + 1
        return '"' + text.replace('"', '""') + '"' if self._needs_quotes(text) else text


def _json_line(row: Row) -> str:
    members = map(operator.add, _keys(tuple(row)), _spelled(row.values(), _to_json))
    return "{" + ", ".join(members) + "}"


@lru_cache(maxsize=8)
def _keys(names: tuple[str, ...]) -> list[str]:
    return [_to_json(str(name)) + ": " for name in names]


def _spelled(values: Iterable[Any], spell: Callable[[Any], str]) -> list[str]:
    """Most cells are probabilities, and msgspec finds the same digits ten times as fast."""
    texts: list[str] = []
    for kind, group in groupby(values, type):
        run = list(group)
        if kind is float and run[1:] and math.isfinite(sum(run)):
            texts += msgspec.json.encode(run)[1:-1].decode().split(",")
        else:
            texts += map(spell, run)
    return texts


def is_formula(value: Any) -> bool:
    return isinstance(value, str) and bool(_FORMULA.match(value)) and not _NUMBER.fullmatch(value)


def is_guarded(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("'") and is_formula(value[1:])
