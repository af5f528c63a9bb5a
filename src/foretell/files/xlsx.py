"""Two repairs to an .xlsx file's sheets, for what the workbook library cannot take.

It reads an error such as #N/A as an empty cell. And it holds a sheet as a full grid, so that one
cell in a far corner asks for more memory than there is, which ends the process.
"""

import io
import re
import zipfile
from functools import cache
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
    cells = [(cell[1], int(cell[2])) for cell in _FILLED_CELL.finditer(sheet)]
    rows, columns = {row for _, row in cells}, {_column_number(letters) for letters, _ in cells}
    if not cells or max(rows) * max(columns) <= max(_LARGE_GRID, _SPARSE * len(cells)):
        return sheet
    steps = pairwise([0, *sorted(columns)])
    width = next((last for last, following in steps if following - last > _FAR), max(columns))
    kept = {row for letters, row in cells if _column_number(letters) <= width}
    limits.SHEET.check(max(kept, default=0) * width, f"A sheet of {path}")
    strays = [letters + b"%d" % row for letters, row in cells if _column_number(letters) > width]
    if strays:
        far = f"cells of {path} that lie over {_FAR} empty columns to the right of the rest"
        message = f"Leaving out {len(strays):,} {far}, from {strays[0].decode()} on."
        changed("rows_left_out", len(rows - kept), message)
    return _FILLED_CELL.sub(lambda cell: b"" if _column_number(cell[1]) > width else cell[0], sheet)


@cache
def _column_number(letters: bytes) -> int:
    return sum(
        (letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))
    )
