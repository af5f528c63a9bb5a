"""CSV and its kin. The delimiter is the one under which the needed columns appear."""

import csv
import importlib.util
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import islice
from types import ModuleType

from foretell import limits
from foretell.errors import InputError
from foretell.files.columns import Field, plain_name
from foretell.files.headers import (
    SAMPLE_ROWS,
    Header,
    Located,
    Row,
    filled,
    find_header,
    missing_column,
    name_cells,
)
from foretell.files.text import TextFile
from foretell.options import Reading
from foretell.progress import notify

DELIMITERS = ",;\t|"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def delimited_records(
    file: TextFile, usual_delimiter: str, fields: Sequence[Field], options: Reading
) -> Iterator[Located]:
    with file.open() as text:
        declared = re.match(r'"?sep=(.)', text.readline(20), re.IGNORECASE)  # as Excel reads it
    forced = options.separator or (declared and declared[1])
    samples = {
        delimiter: list(islice(_split(file, delimiter, 2 if declared else 1), SAMPLE_ROWS))
        for delimiter in dict.fromkeys(forced or usual_delimiter + DELIMITERS)
    }
    headers = {
        delimiter: header
        for delimiter, sample in samples.items()
        if (header := find_header(sample, fields, no_header=options.no_header))
    }
    if not headers:
        raise missing_column(str(file.path), samples.values(), fields, no_header=options.no_header)
    delimiter = max(headers, key=lambda each: headers[each].fit)  # the usual one wins a tie
    header = headers[delimiter]
    return name_cells(_data_rows(file, delimiter, header), header, f"{file.path} line")


def first_line_names(file: TextFile) -> set[str]:
    """Return the columns that a file would have, if it were a table."""
    line = next(file.pieces(), "").lstrip().partition("\n")[0].replace('"', "")
    return set(map(plain_name, re.split(f"[{DELIMITERS}]", line)))


def is_plain(file: TextFile, text: Field, options: Reading) -> bool:
    """Whether nothing suggests a table: no flag, no tab, and no known name on the first line."""
    if text.given or options.delimiter or "\t" in next(file.lines(), ""):
        return False
    return first_line_names(file).isdisjoint(plain_name(name) for it in text.usual for name in it)


def _data_rows(file: TextFile, delimiter: str, header: Header) -> Iterator[Row]:
    if len(header.names) == 1:  # with nothing to separate, a delimiter is part of the text
        bare = not _parses_as_quoted(file, delimiter, header)
        rows = _split(file, delimiter, header.first_line, bare=bare, keep_empty=True)
        return ((line, [delimiter.join(cells)]) for line, cells in rows)
    bare = delimiter == "\t" and _has_bare_quotes(file, header)
    spaced = all(name.startswith(" ") for name in header.names[1:])  # typed as "a, b, c"
    rows = _split(file, delimiter, header.first_line, bare=bare, spaced=spaced, strict=True)
    # In prose, a space follows a comma.
    between_cells = re.compile(re.escape(delimiter) + ("" if spaced else "(?! )"))

    def checked(row: Row) -> Row:
        """Two stray quotes are valid CSV, and make one cell of all the rows between them."""
        first, cells = row
        lines = delimiter.join(cells).split("\n")
        if lines[1:] and all(len(between_cells.split(it)) >= len(cells) for it in lines if it):
            notify(
                f"Warning: {file.path} lines {first} to {first + len(lines) - 1} look like rows, "
                "but quotation marks make one cell of them. If they are rows, put each cell that "
                'has a quotation mark in quotes, and double the mark: "a 15"" screen".'
            )
        return row

    return map(checked, rows)


@cache
def _own_csv() -> ModuleType:
    """The limit on a cell's size belongs to the module, so raise it in an instance of our own."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(limits.RECORD.most)
    return module


def _split(
    file: TextFile,
    delimiter: str,
    first_line: int,
    *,
    bare: bool = False,
    spaced: bool = False,
    strict: bool = False,
    keep_empty: bool = False,
) -> Iterator[Row]:
    """Yield the rows that are not blank, and with `keep_empty` those of one quoted empty cell.

    With `bare`, quotes are plain characters.
    """
    with closing(file.all_lines()) as lines:
        reader = _own_csv().reader(
            islice(lines, first_line - 1, None),
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL,
            skipinitialspace=spaced,
            strict=strict,
        )
        line = first_line
        try:
            for cells in reader:
                if filled(cells) or (cells == [""] and keep_empty):
                    yield line, cells
                line = first_line + reader.line_num
        except _own_csv().Error as error:
            raise InputError(
                f"{file.path} line {line} has a quotation mark out of place ({error}). "
                'Put such a cell in quotes, and double the ones inside it: "She said ""no""."'
            ) from None


def _parses_as_quoted(file: TextFile, delimiter: str, header: Header) -> bool:
    try:
        return all(_split(file, delimiter, header.first_line, strict=True))
    except InputError:
        return False


def _has_bare_quotes(file: TextFile, header: Header) -> bool:
    """Tell tab-separated text whose quotes are plain characters from the CSV-quoted kind."""
    stray, rectangular = False, True
    for _, cells in _split(file, "\t", header.first_line, bare=True):
        rectangular &= len(cells) == len(header.names)
        stray = stray or any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for cell in cells)
    if not stray or not _parses_as_quoted(file, "\t", header):
        return stray
    # A CSV writer leaves a stray quote only by breaking a cell, at a tab or a line break in it.
    if rectangular:
        notify(f"Each line of {file.path} is a whole row, so its quotes are read as plain text.")
    return rectangular
