"""Writing result rows as CSV, TSV, JSON Lines or JSON, without overwriting anything."""

import csv
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

from foretell.files.destinations import check_new_file, check_writable, needing_room, new_file
from foretell.progress import notify

Row = Mapping[str, Any]

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")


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
    columns: dict[str, None] = {}
    with (
        needing_room(path),
        # The header names the columns of all rows, so the rows wait on disk until the last is seen.
        tempfile.TemporaryFile("w+", encoding="ascii", dir=check_writable(path.parent)) as waiting,
    ):

        def add(row: Row) -> None:
            columns.update(dict.fromkeys(map(str, row)))
            waiting.write(json.dumps(row, default=str) + "\n")

        yield add
        waiting.seek(0)
        with new_file(path, "t", encoding=encoding, errors="backslashreplace", newline="") as file:
            _write(map(json.loads, waiting), columns, file, suffix)


def beside(cells: Row, added: Row) -> Row:
    """Put our columns after the user's. One of theirs that has our name becomes `input_<name>`."""

    def kept(name: str) -> str:
        renamed = f"input_{name}"
        while renamed in cells:
            renamed = f"input_{renamed}"
        return renamed if name in added else name

    return {kept(name): value for name, value in cells.items()} | dict(added)


def _write(rows: Iterable[Row], columns: Iterable[str], file: IO[str], suffix: str) -> None:
    if suffix == ".jsonl":
        file.writelines(_to_json(row) + "\n" for row in rows)
    elif suffix == ".json":
        file.write("[")
        file.writelines(",\n" * bool(at) + _to_json(row) for at, row in enumerate(rows))
        file.write("]\n")
    else:
        writer, guarded = csv.writer(file, delimiter="," if suffix == ".csv" else "\t"), 0
        writer.writerow(map(_cell, columns))
        for row in rows:
            writer.writerow(_cell(row.get(name)) for name in columns)
            guarded += sum(map(is_formula, row.values()))
        if guarded:
            notify(
                f"{guarded:,} cells would run as formulas in a spreadsheet, so they start with an "
                "apostrophe. A .jsonl file keeps them as they are."
            )


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _cell(value: Any) -> Any:
    """An apostrophe in front keeps a spreadsheet from running text as a formula."""
    if isinstance(value, list | dict):
        return _to_json(value)
    return "'" + value if is_formula(value) else value


def is_formula(value: Any) -> bool:
    return isinstance(value, str) and bool(_FORMULA.match(value)) and not _NUMBER.fullmatch(value)


def is_guarded(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("'") and is_formula(value[1:])
