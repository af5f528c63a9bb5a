"""Writing result rows as CSV, TSV, JSON Lines or JSON, without overwriting anything."""

import csv
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from foretell.errors import InputError
from foretell.progress import notify

Row = Mapping[str, Any]

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")


@contextmanager
def rows_saved_to(out: str | os.PathLike[str] | None) -> Iterator[list[Row]]:
    """Claim the file at once, and write the rows collected in the list when all went well."""
    rows: list[Row] = []
    if out is None:
        yield rows
        return
    path = Path(out).expanduser()
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"--out {path} must end in {' or '.join(_SUFFIXES)}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Excel takes a CSV file for UTF-8 only after a byte-order mark.
        encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
        file = path.open("x", encoding=encoding, errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
    try:
        with file:
            yield rows
            _write(rows, file, suffix)
    except BaseException:
        path.unlink()
        raise


def beside(cells: Row, added: Row) -> Row:
    """Put our columns after the user's. One of theirs that has our name becomes `input_<name>`."""

    def kept(name: str) -> str:
        renamed = f"input_{name}"
        while renamed in cells:
            renamed = f"input_{renamed}"
        return renamed if name in added else name

    return {kept(name): value for name, value in cells.items()} | dict(added)


def _write(rows: Sequence[Row], file: TextIO, suffix: str) -> None:
    if suffix == ".json":
        file.write(_to_json(rows) + "\n")
    elif suffix == ".jsonl":
        file.writelines(_to_json(row) + "\n" for row in rows)
    else:
        columns = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
        if guarded := sum(_is_formula(value) for row in rows for value in row.values()):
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
    return "'" + value if _is_formula(value) else value


def _is_formula(value: Any) -> bool:
    return isinstance(value, str) and bool(_FORMULA.match(value)) and not _NUMBER.fullmatch(value)
