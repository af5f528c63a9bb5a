"""Spreadsheet workbooks, with each cell as the text that the spreadsheet shows."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, load_workbook

from foretell import limits
from foretell.errors import InputError
from foretell.files.columns import Field, fold
from foretell.files.headers import (
    SAMPLE_ROWS,
    Located,
    Row,
    checked_rows,
    filled,
    find_header,
    missing_column,
)
from foretell.files.text import reading
from foretell.files.xlsx import repaired
from foretell.options import Reading
from foretell.progress import notify

_MERGED = re.compile(rb'number-rows-spanned="(?!1")')  # in .ods, where the library finds none


class NumericCell(str):
    """A cell that the workbook holds as a number, so that its point can only mark decimals."""


def workbook_records(path: Path, fields: Sequence[Field], options: Reading) -> Iterator[Located]:
    """Read the chosen sheet, or else the only one that has the columns."""
    try:
        book = _open(path)
        names = book.sheet_names if options.sheet is None else [_chosen(book, path, options.sheet)]
        sheets = {name: book.get_sheet_by_name(name) for name in names}
        rows = {name: _rows(sheet, path) for name, sheet in sheets.items()}
    except (CalamineError, zipfile.BadZipFile, RuntimeError, UnicodeError) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    samples = {name: rows[name][:SAMPLE_ROWS] for name in names}
    headers = {
        name: header
        for name, sample in samples.items()
        if (header := find_header(sample, fields, no_header=options.no_header))
    }
    if not headers:
        raise missing_column(str(path), samples.values(), fields, no_header=options.no_header)
    if len(headers) > 1:
        raise InputError(f"{path} has data on sheets {', '.join(headers)}. Pick one with --sheet.")
    ((name, header),) = headers.items()
    if len(book.sheet_names) > 1:
        notify(f"Reading sheet {name} of {path}.")
    merged = sheets[name].merged_cell_ranges or []
    # The header ends with its tallest merged cell. Ranges count from 0, and lines from 1.
    line = 0 if options.no_header else samples[name][header.rows_above][0]
    end = max([line, *(bottom + 1 for (top, _), (bottom, _) in merged if top + 1 == line)])
    data = {line: cells for line, cells in rows[name] if line > end}
    # A cell that is merged over several rows holds for each, but only the first stores it.
    for (top, column), (bottom, _) in merged:
        first = data.get(top + 1, [])
        if column < len(first):
            for line in data.keys() & range(top + 1, min(bottom + 1, rows[name][-1][0]) + 1):
                data[line][column] = first[column]
    checked = checked_rows(iter(data.items()), header, samples[name], fields, f"{path} row")
    names = list(header.columns)
    return (
        (f"{path} row {number}", dict(zip(names, cells, strict=True))) for number, cells in checked
    )


def _open(path: Path) -> CalamineWorkbook:
    with reading(path), path.open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            stream.seek(0)
            return load_workbook(stream)
        archive = zipfile.ZipFile(stream)
        limits.WORKBOOK.check(sum(part.file_size for part in archive.infolist()), path)
        try:
            if "content.xml" in archive.namelist() and _MERGED.search(archive.read("content.xml")):
                raise InputError(f"{path} has cells merged over several rows. Save it as .xlsx.")
            return load_workbook(repaired(archive, path))
        except (zlib.error, EOFError, ValueError) as error:
            raise zipfile.BadZipFile(error) from None


def _chosen(book: CalamineWorkbook, path: Path, sheet: str) -> str:
    names = book.sheet_names
    known = {str(number): name for number, name in enumerate(names, 1)}
    known |= {fold(name): name for name in names}
    if name := known.get(fold(str(sheet))):
        return name
    raise InputError(f"{path} has no sheet {sheet}. Set --sheet to {' or '.join(names)}.")


def _rows(sheet: CalamineSheet, path: Path) -> list[Row]:
    try:
        grid = sheet.to_python(skip_empty_area=False)
    except OverflowError:
        raise InputError(
            f"Sheet {sheet.name} of {path} has a number too large for the date or duration that "
            "its cell is formatted as. Format it as a number, or pick another sheet with --sheet."
        ) from None
    used = ((number, row) for number, row in enumerate(grid, 1) if row.count("") < len(row))
    rows = ((number, [_as_shown(cell) for cell in row]) for number, row in used)
    return [row for row in rows if filled(row[1])]


def _as_shown(cell: object) -> str:
    if isinstance(cell, float):
        return NumericCell(f"{cell:.15g}")  # a spreadsheet's own precision: 7, not 7.0
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)
