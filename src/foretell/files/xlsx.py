"""Two repairs to an .xlsx file's sheets, for what the workbook library cannot take.

It reads an error such as #N/A as an empty cell. And it holds a sheet as a full grid, so that one
cell in a far corner asks for more memory than there is, which ends the process.
"""

import io
import re
import zipfile
from itertools import pairwise
from pathlib import Path

from foretell import limits
from foretell.changes import changed

_CELL_START = rb"<(?:\w+:)?c\s(?:[^<>]*?\s)?"
_ERROR = re.compile(rb"(%st=[\"'])e(?=[\"'])" % _CELL_START)
_FILLED_CELL = re.compile(
    rb"%sr=[\"']([A-Z]{1,3})(\d{1,9})[\"'][^<>]*(?<!/)>.*?</(?:\w+:)?c>" % _CELL_START, re.DOTALL
)
_LARGE_GRID = 5_000_000  # cells
_SPARSE = 50  # cells for each that is filled
_FAR = 100  # empty columns


def repaired(book: zipfile.ZipFile, path: Path) -> io.BytesIO:
    """Return a copy in which errors are text, and no column is far from the rest."""
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as target:
        for name in dict.fromkeys(book.namelist()):
            part = book.read(name)
            if re.search(r"worksheets/[^/]+\.xml$", name):
                part = _without_strays(_ERROR.sub(rb"\1str", part), path)
            target.writestr(name, part)
    copy.seek(0)
    return copy


def _without_strays(sheet: bytes, path: Path) -> bytes:
    letters, rows, filled = set(), set(), 0
    for cell in _FILLED_CELL.finditer(sheet):
        letters.add(cell[1])
        rows.add(int(cell[2]))
        filled += 1
    columns = set(map(_column_number, letters))
    if not rows or max(rows) * max(columns) <= max(_LARGE_GRID, _SPARSE * filled):
        return sheet
    steps = pairwise([0, *sorted(columns)])
    width = next((last for last, following in steps if following - last > _FAR), max(columns))
    strays, kept_rows = [], set()

    def kept(cell: re.Match[bytes]) -> bytes:
        if _column_number(cell[1]) <= width:
            kept_rows.add(int(cell[2]))
            return cell[0]
        strays.append((cell[1] + cell[2]).decode())
        return b""

    sheet = _FILLED_CELL.sub(kept, sheet)
    limits.SHEET.check(max(kept_rows, default=0) * width, f"A sheet of {path}")
    if strays:
        changed(
            "rows_left_out",
            len(rows - kept_rows),
            f"Leaving out {len(strays):,} cells of {path} that lie over {_FAR} empty columns to "
            f"the right of the rest, from {strays[0]} on.",
        )
    return sheet


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**at for at, letter in enumerate(reversed(letters)))
