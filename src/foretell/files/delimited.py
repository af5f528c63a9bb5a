"""CSV and its kin. The delimiter is the one under which the needed columns appear."""

import csv
import importlib.util
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import islice
from types import ModuleType

from foretell import limits
from foretell.errors import InputError
from foretell.files.by_column import NoRecords, Table, by_column
from foretell.files.columns import Field, plain_name
from foretell.files.headers import (
    SAMPLE_ROWS,
    Header,
    Row,
    checked_rows,
    filled,
    find_header,
    missing_column,
    shape,
)
from foretell.files.layouts import BACKSLASHES, refuse_other_format, refuse_other_lines
from foretell.files.text import TextFile
from foretell.options import Reading
from foretell.progress import notify

DELIMITERS = ",;\t|"
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def delimited_tables(
    file: TextFile, usual_delimiter: str, fields: Sequence[Field], options: Reading
) -> Iterator[Table]:
    with file.open() as text:
        declared = re.match(r'"?sep=(.)', text.readline(20), re.IGNORECASE)  # as Excel reads it
    forced = options.separator or (declared and declared[1])
    samples = {
        delimiter: list(islice(_split(file, delimiter, 2 if declared else 1), SAMPLE_ROWS))
        for delimiter in dict.fromkeys(forced or usual_delimiter + DELIMITERS)
    }
    if not any(samples.values()):
        raise NoRecords(f"{file.path} is empty.")
    headers = {
        delimiter: header
        for delimiter, sample in samples.items()
        if (header := find_header(sample, fields, no_header=options.no_header))
    }
    if not headers:
        refuse_other_format(file.path)
        by_shape = (find_header(sample, [], no_header=True) for sample in samples.values())
        is_table = any(guess and guess.fit[0] for guess in by_shape)
        if fields[-1].name == "label" and not forced and not is_table:
            refuse_other_lines(file.path, list(islice(file.lines(), SAMPLE_ROWS)))
        raise missing_column(str(file.path), samples.values(), fields, no_header=options.no_header)
    delimiter = max(
        headers, key=lambda candidate: headers[candidate].fit
    )  # the usual one wins a tie
    header = headers[delimiter]
    rows = _data_rows(file, delimiter, header)
    try:
        checked = checked_rows(rows, header, samples[delimiter], fields, f"{file.path} line")
        yield from by_column(header.columns, checked, f"{file.path} line ")
    except InputError as error:
        if not any(re.search(r'\\"(?!")|\\""(,|$)', line) for line in file.lines()):
            raise
        raise InputError(f"{error} {BACKSLASHES}") from None


def first_line_names(file: TextFile) -> set[str]:
    """Return the columns that a file would have, if it were a table."""
    line = next(file.pieces(), "").lstrip().partition("\n")[0].replace('"', "")
    return set(map(plain_name, re.split(f"[{DELIMITERS}]", line)))


def is_plain(file: TextFile, text: Field, options: Reading) -> bool:
    """Whether nothing suggests a table: no flag, no tab, and no known name on the first line."""
    if text.given or options.delimiter or "\t" in next(file.lines(), ""):
        return False
    known = (plain_name(name) for group in text.usual for name in group)
    return first_line_names(file).isdisjoint(known)


def _data_rows(file: TextFile, delimiter: str, header: Header) -> Iterator[Row]:
    if len(header.names) == 1:  # with nothing to separate, a delimiter is part of the text
        bare = not _parses_as_quoted(file, delimiter, header)
        column = _split(file, delimiter, header.first_line, bare=bare, keep_empty=True)
        yield from ((line, [delimiter.join(cells)]) for line, cells in column)
        return
    spaced = all(name.startswith(" ") for name in header.names[1:])  # typed as "a, b, c"
    rows = partial(_split, file, delimiter, header.first_line, spaced=spaced)
    between_cells = re.escape(delimiter) + ("" if spaced else "(?! )")  # prose has a space there

    @cache
    def values() -> set[tuple[int, str]]:
        return {(index, shape(cell)) for _, cells in rows() for index, cell in enumerate(cells)}

    def holds_rows(cell: str, before: int, after: int) -> bool:
        """Whether most lines are as wide as rows, and are many or hold other columns' values."""
        lines = list(filter(None, (delimiter * before + cell + delimiter * after).split("\n")))
        rows = (re.split(between_cells, line) for line in lines)
        wide = [row for row in rows if len(row) > before + after]
        beside = [[*row[:before], "", *row[len(row) - after :]] for row in wide]
        cells = (pair for row in beside for pair in enumerate(row))
        found = {(index, shape(text)) for index, text in cells if text.strip()}
        many = sum(filled(row) == len(row) == before + 1 + after for row in wide) > 3
        return 2 * len(wide) > len(lines) and (many or any(pair in values() for pair in found))

    def swallows_rows(cells: list[str]) -> bool:
        """Two stray quotes are valid CSV, and make one cell of all the rows between them."""
        return any(
            holds_rows(cell, index, len(cells) - index - 1)
            for index, cell in enumerate(cells)
            if "\n" in cell
        )

    multiline = (
        cells for _, cells in rows() if "\n" in "".join(cells) and not swallows_rows(cells)
    )
    bare = delimiter == "\t" and _has_bare_quotes(file, header, multiline)
    for line, cells in rows(bare=bare, strict=True):
        if "\n" in "".join(cells) and swallows_rows(cells):
            last = line + "".join(cells).count("\n")
            raise InputError(
                f"{file.path} lines {line} to {last} look like rows, but two quotation marks make "
                "one cell of them. Put each cell that has such a mark in quotes, and double the "
                'mark: "a 15"" screen". If it is one cell, save the table as .xlsx or JSON Lines.'
            )
        yield line, cells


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
                if "".join(cells).strip() or (cells == [""] and keep_empty):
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


def _has_bare_quotes(file: TextFile, header: Header, multiline: Iterator[list[str]]) -> bool:
    """Tell tab-separated text whose quotes are plain characters from the CSV-quoted kind."""
    stray, rectangular = False, True
    for _, cells in _split(file, "\t", header.first_line, bare=True):
        rectangular &= len(cells) == len(header.names)
        stray = stray or any('"' in cell and not _QUOTED_CELL.fullmatch(cell) for cell in cells)
    if not stray or not _parses_as_quoted(file, "\t", header):
        return stray
    # A CSV writer leaves a stray quote only in a cell that spans several lines.
    bare = rectangular and not any(multiline)
    if bare:
        notify(f"Each line of {file.path} is a whole row, so its quotes are read as plain text.")
    return bare
