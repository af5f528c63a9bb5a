"""Files of rows and cells, delimited or in a workbook: finding the header, reading the rows."""

import csv
import datetime
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import python_calamine

from foretell.data.columns import Field, fold
from foretell.data.text import TextFile, reading
from foretell.errors import InputError
from foretell.options import Reading
from foretell.progress import notify

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
Located = tuple[str, dict[str, str]]  # where a record is, and its cells by column

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 100  # the header must be among these
_LONGEST_CELL = 2**31 - 1
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


class _Header(NamedTuple):
    names: list[str]
    first_line: int  # of the data
    fit: tuple[float, ...]  # the higher, the likelier that the delimiter is right


def delimited_records(
    file: TextFile, suffix: str, fields: Sequence[Field], options: Reading
) -> Iterator[Located]:
    csv.field_size_limit(_LONGEST_CELL)
    with file.open() as text:
        declared = re.match(r'"?sep=(.)', text.readline(20), re.IGNORECASE)  # as Excel reads it
    forced = options.separator or (declared and declared[1])
    usual = "\t" if suffix in (".tsv", ".tab", ".txt") else ","
    samples = {
        delimiter: list(islice(_split(file, delimiter, strict=False), bool(declared), _SAMPLE_ROWS))
        for delimiter in dict.fromkeys(forced or usual + _DELIMITERS)
    }
    headers = {
        delimiter: header
        for delimiter, sample in samples.items()
        if (header := _find_header(sample, fields, options))
    }
    if not headers:
        raise _no_header(str(file.path), samples.values(), fields, options)
    delimiter = max(headers, key=lambda each: headers[each].fit)  # the usual one wins a tie
    header = headers[delimiter]
    bare = delimiter == "\t" and _has_bare_quotes(file, header)
    rows = _split(file, delimiter, bare=bare, first_line=header.first_line, strict=True)
    if len(header.names) == 1:  # with nothing to separate, a delimiter is part of the text
        rows = _single_cells(file, delimiter, header)
    return _name_cells(rows, header, f"{file.path} line")


def workbook_records(path: Path, fields: Sequence[Field], options: Reading) -> Iterator[Located]:
    """Read the chosen sheet, or else the only one that has the columns."""
    try:
        with reading(path), path.open("rb") as stream:
            book = python_calamine.load_workbook(stream)
        sheets = {name: _sheet_rows(book, name) for name in _sheet_names(book, path, options)}
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    samples = {name: rows[:_SAMPLE_ROWS] for name, rows in sheets.items()}
    headers = {
        name: header
        for name, sample in samples.items()
        if (header := _find_header(sample, fields, options))
    }
    if not headers:
        raise _no_header(str(path), samples.values(), fields, options)
    if len(headers) > 1:
        raise InputError(f"{path} has data on sheets {', '.join(headers)}. Pick one with --sheet.")
    ((name, header),) = headers.items()
    if len(book.sheet_names) > 1:
        notify(f"Reading sheet {name} of {path}.")
    rows = (row for row in sheets[name] if row[0] >= header.first_line)
    return _name_cells(rows, header, f"{path} row")


def _sheet_names(book: python_calamine.CalamineWorkbook, path: Path, options: Reading) -> list[str]:
    names = book.sheet_names
    if options.sheet is None:
        return names
    wanted = fold(str(options.sheet))
    by_name = [name for name in names if fold(name) == wanted]
    if chosen := by_name or [name for at, name in enumerate(names, 1) if str(at) == wanted]:
        return chosen
    raise InputError(f"{path} has no sheet {options.sheet}. Set --sheet to {' or '.join(names)}.")


def _sheet_rows(book: python_calamine.CalamineWorkbook, name: str) -> list[Row]:
    grid = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    rows = ((number, [_as_shown(cell) for cell in row]) for number, row in enumerate(grid, 1))
    return [row for row in rows if _filled(row[1])]


def _as_shown(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # a spreadsheet's own precision: 7, not 7.0
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _split(
    file: TextFile, delimiter: str, *, strict: bool, bare: bool = False, first_line: int = 1
) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    with file.open() as text:
        reader = csv.reader(
            islice(text, first_line - 1, None),
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL,
            strict=strict,
        )
        line = first_line
        try:
            for cells in reader:
                if _filled(cells):
                    yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{file.path} line {line} has a quotation mark out of place ({error}). "
                'Put such a cell in quotes, and double the ones inside it: "She said ""no""."'
            ) from None


def _parses_as_quoted(file: TextFile, delimiter: str, header: _Header) -> bool:
    try:
        return all(_split(file, delimiter, strict=True, first_line=header.first_line))
    except InputError:
        return False


def _has_bare_quotes(file: TextFile, header: _Header) -> bool:
    """Tell tab-separated text whose quotes are plain characters from the CSV-quoted kind."""
    stray, rectangular = False, True
    for _, cells in _split(file, "\t", strict=False, bare=True, first_line=header.first_line):
        rectangular &= len(cells) == len(header.names)
        stray = stray or any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for cell in cells)
    # A CSV writer leaves a stray quote only by breaking a cell, at a tab or a line break in it.
    if not stray or not _parses_as_quoted(file, "\t", header):
        return stray
    if rectangular:
        notify(f"Each line of {file.path} is a whole row, so its quotes are read as plain text.")
    return rectangular


def _single_cells(file: TextFile, delimiter: str, header: _Header) -> Iterator[Row]:
    bare = not _parses_as_quoted(file, delimiter, header)
    for line, cells in _split(
        file, delimiter, strict=True, bare=bare, first_line=header.first_line
    ):
        yield line, [delimiter.join(cells)]


def _find_header(sample: list[Row], fields: Sequence[Field], options: Reading) -> _Header | None:
    needed = [field for field in fields if field.needed]
    by_number = all(field.given and all(map(str.isdecimal, field.given)) for field in needed)
    if by_number or options.no_header:
        header = _header_by_shape(sample, options.no_header)
        candidates = [header] if header else []
    else:  # a title that happens to be a column's name is alone in its row
        candidates = [
            _Header(cells, line + 1 + "".join(cells).count("\n"), (_filled(cells) > 1, -line))
            for line, cells in sample
        ]
    holding = [
        header
        for header in candidates
        if all(field.find(dict.fromkeys(_distinct(header.names))) for field in needed)
    ]
    best = holding[0] if holding else None
    if best is not None and not best.fit[0] and len(holding) > 1:
        widths = Counter(len(cells) for line, cells in sample if line >= holding[1].first_line)
        if holding[1].fit[0] and set(widths) == {len(holding[1].names)}:
            best = holding[1]
    if best is not None:
        _refuse_twins(best, needed)
    return best


def _header_by_shape(sample: list[Row], no_header: bool) -> _Header | None:
    """With no names to go by, the table starts at the first row of the commonest width."""
    if not sample:
        return None
    width, count = Counter(len(cells) for _, cells in sample).most_common(1)[0]
    fit = (width > 1 and count > len(sample) / 2, count / len(sample))
    if no_header:
        return _Header([str(number + 1) for number in range(width)], sample[0][0], fit)
    full = (row for row in sample if len(row[1]) == width and _filled(row[1]) >= min(2, width))
    line, names = next(full, sample[0])
    return _Header(names, line + 1 + "".join(names).count("\n"), fit)


def _refuse_twins(header: _Header, fields: Sequence[Field]) -> None:
    counts = Counter(map(fold, header.names))
    for field in fields:
        by_number = field.given and all(map(str.isdecimal, field.given))
        for column, *_ in field.find(dict.fromkeys(_distinct(header.names))):
            if counts[fold(column)] > 1 and not by_number:
                raise InputError(
                    f"The header names two columns {column!r}. "
                    f"Rename one, or give its number to {field.flag}."
                )


def _no_header(
    where: str, samples: Iterable[list[Row]], fields: Sequence[Field], options: Reading
) -> InputError:
    """Name the field that the most header-like row lacks."""
    needed = [field for field in fields if field.needed]
    guesses = (_header_by_shape(sample, options.no_header) for sample in samples)
    headers = sorted(filter(None, guesses), key=lambda header: header.fit, reverse=True)
    if not headers:
        return InputError(f"{where} is empty.")
    columns = dict.fromkeys(_distinct(headers[0].names))
    lacking = next((field for field in needed if not field.find(columns)), needed[0])
    return lacking.missing(where, columns)


def _distinct(names: list[str]) -> list[str]:
    """Give a repeated name its column's number, so that no cell is lost."""
    taken: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        taken[f"{name} ({number})" if name in taken else name] = None
    return list(taken)


def _name_cells(rows: Iterable[Row], header: _Header, place: str) -> Iterator[Located]:
    names = _distinct(header.names)
    named = max(
        number for number, name in enumerate(header.names, 1) if name.strip() or number == 1
    )
    for line, cells in rows:
        if len(cells) < named or _filled(cells[len(names) :]):
            raise InputError(
                f"{place} {line} has {len(cells)} cells, but the table has {len(names)} columns. "
                "Add what is missing, or put quotes around a cell that holds the delimiter."
            )
        if cells != header.names:  # files joined end to end repeat their header
            yield f"{place} {line}", dict(zip(names, chain(cells, [""] * len(names)), strict=False))
