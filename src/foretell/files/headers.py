"""Finding the header among rows of cells, and naming the cells below it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from foretell.changes import leave_out
from foretell.errors import InputError
from foretell.files.columns import Field, plain_name
from foretell.files.layouts import FENCE
from foretell.progress import notify

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
Located = tuple[str, dict[str, Any]]  # where a record is, and its cells by column

SAMPLE_ROWS = 100  # the header must be among these
_NO_NAME = re.compile(r"(\S+ +){4,}\S*[^\s?:)]|(\S+ +){2,}\S*[.!]|.*[。！]|[-+]?\d+[.,]\d+")
_FENCE_LINE = re.compile(r"\s*```\w*\s*")
_AROUND_NAMES = '\ufeff" '
_ADD_NO_HEADER = "add --no-header, and give columns by number from 1"


class Header(NamedTuple):
    names: list[str]
    first_line: int  # of the data
    rows_above: int
    fit: tuple[float, ...]  # the higher, the likelier that the delimiter is right

    @classmethod
    def at(cls, sample: list[Row], index: int, fit: tuple[float, ...]) -> "Header":
        line, names = sample[index]
        return cls(names, line + 1 + "".join(names).count("\n"), index, fit)

    @property
    def has_names(self) -> bool:
        """Whether they are more than the columns' numbers, which --no-header and pandas give."""
        names = [name for name in self.names if name]
        from_zero = [str(number) for number in range(len(names))]
        from_one = [str(number + 1) for number in range(len(names))]
        return names not in (from_zero, from_one)

    @property
    def columns(self) -> dict[str, None]:
        """The names, a repeated one with its column's number, so that no cell is lost."""
        taken: dict[str, None] = {}
        for number, name in enumerate(self.names, 1):
            taken[f"{name} ({number})" if name in taken else name] = None
        return taken


def filled(cells: list[str]) -> int:
    return len([cell for cell in cells if cell.strip()])


def shape(cell: str) -> str:
    """Return what a cell shares with others of its column: 17 with 42, and a label with itself."""
    return re.sub(r"\d", "0", cell.strip())


def find_header(sample: list[Row], fields: Sequence[Field], *, no_header: bool) -> Header | None:
    """Return the first row that holds the needed columns."""
    needed = [field for field in fields if field.needed]
    if no_header or all(field.by_number for field in needed):
        candidates = list(filter(None, [_header_by_shape(sample, no_header)]))
    else:
        candidates = [
            Header.at(sample, index, (filled(cells) > 1, -line))
            for index, (line, cells) in enumerate(sample)
        ]
    holding = [
        candidate
        for candidate in candidates
        if all(field.find(candidate.columns) for field in needed)
    ]
    if not holding:
        return None
    header, *later = holding
    if later and filled(header.names) == 1 < filled(later[0].names):
        widths = {len(cells) for line, cells in sample if line >= later[0].first_line}
        if widths == {len(later[0].names)}:  # the first was a title that is also a column's name
            header, *later = later
    # A word that recurs below a row as full as its own is data, such as "text" in a type column.
    if any(_as_names(candidate.names) != _as_names(header.names) for candidate in later):
        if any(
            filled(cells) >= filled(header.names) > 1 for _, cells in sample[: header.rows_above]
        ):
            return None
    return header


def missing_column(
    where: str, samples: Iterable[list[Row]], fields: Sequence[Field], *, no_header: bool
) -> InputError:
    """Name the field that the most header-like row lacks."""
    guesses = list(filter(None, (_header_by_shape(sample, no_header) for sample in samples)))
    if not guesses:
        return InputError(f"{where} is empty.")
    columns = max(guesses, key=lambda header: header.fit).columns
    needed = [field for field in fields if field.needed]
    absent = next((field for field in needed if not field.find(columns)), needed[0])
    error = absent.missing(where, columns)
    return error if no_header else InputError(f"{error} If those are data, {_ADD_NO_HEADER}.")


def checked_rows(
    rows: Iterator[Row], header: Header, sample: list[Row], fields: Sequence[Field], place: str
) -> Iterator[tuple[int, list[Any]]]:
    """Yield the rows of data, with a cell for each column. `place` is as in "a.csv line"."""
    _check_top(header, sample, fields, place)
    twins = _label_twins(header, sample, fields)
    width, repeats = len(header.columns), []
    named = max((index for index, name in enumerate(header.names, 1) if name.strip()), default=1)
    # In a single column, a cell that equals the header is as likely to be a text.
    again = _as_names(header.names) if header.has_names and filled(header.names) > 1 else []
    may_start_header = {"", *again} if again else set()
    top = list(islice(rows, 2))
    further = _further_headers(header.names, [cells for _, cells in top]) if again else []
    if further:
        notify(f"The header goes on at {place} {header.first_line}.")
    for line, cells in chain(top, rows):
        if cells in further:
            continue
        if "```" in cells[0] and _FENCE_LINE.fullmatch(cells[0]) and filled(cells) == 1:
            raise InputError(f"{place} {line} {FENCE}")
        if len(cells) != width:
            if len(cells) < named or filled(cells[width:]):
                raise InputError(
                    f"{place} {line} has {len(cells)} cells, but the table has {width} columns. "
                    "Add what is missing, or put quotes around a cell that holds the delimiter."
                )
            cells = (cells + [""] * width)[:width]
        may_be_header = cells[0].strip(_AROUND_NAMES).casefold() in may_start_header
        if may_be_header and sorted(_as_names(cells[:named])) == sorted(again):
            if _as_names(cells[:named]) != again:
                raise InputError(f"{place} {line} is the header in another order. Split it there.")
            repeats.append(f"{place} {line}")  # files were joined end to end
            continue
        row: list[Any] = cells
        if twins:
            row[twins[0]] = [cells[index].strip() for index in twins if cells[index].strip()]
        yield line, row
    leave_out(repeats, "repeated headers")


def _further_headers(names: list[str], below: list[list[str]]) -> list[list[str]]:
    """Return those of the first two rows that belong to the header too."""
    first = dict(zip(map(plain_name, names), map(str.strip, next(iter(below), [])), strict=False))
    if re.fullmatch(r"[ :]*-{3}[- :]*", "".join(first.values())):  # a Markdown table's rule
        return below[:1]
    # Qualtrics words each column's name, and in a CSV file gives its ImportId below that.
    for count, cells in enumerate(below, 1):
        if any(cell.startswith('{"ImportId":') for cell in cells):
            return below[:count]
    is_qualtrics = first.get("responseid") == "Response ID"
    # SurveyMonkey gives each question's kind, and nothing under its own columns.
    is_surveymonkey = "Open-Ended Response" in first.values() or (
        first.get("respondentid") == first.get("collectorid") == ""
    )
    return below[:1] if is_qualtrics or is_surveymonkey else []


def _as_names(cells: list[str]) -> list[str]:
    return [name for cell in cells if (name := cell.strip(_AROUND_NAMES).casefold())]


def _check_top(header: Header, sample: list[Row], fields: Sequence[Field], place: str) -> None:
    """No row of data may pass for the header, or for a title above it."""
    line = sample[header.rows_above][0]
    by_number = all(field.by_number for field in fields if field.needed)
    if by_number and _looks_like_data(header, sample):
        raise InputError(
            f"{place} {line} looks like data. If so, add --no-header. If not, name the columns."
        )
    above = sample[: header.rows_above]
    full = [number for number, cells in above if filled(cells) >= filled(header.names)]
    if len(full) > 2 and full[-1] == line - 1:
        raise InputError(
            f"{place} {line} looks like the header, but what is above it looks like data. "
            f"If so, {_ADD_NO_HEADER}. If not, delete those rows."
        )
    leave_out([f"{place} {number}" for number in full], "rows above the header")
    if header.rows_above and not full:
        notify(f"The data starts at {place} {header.first_line}, below a title and the header.")


def _looks_like_data(header: Header, sample: list[Row]) -> bool:
    """Whether a name is a sentence or a decimal, or is like the cells below it."""
    rows = (cells for _, cells in sample[header.rows_above + 1 :])
    below = [cells for cells in rows if len(cells) >= len(header.names) and cells != header.names]
    return header.has_names and any(
        _NO_NAME.fullmatch(name.strip())
        or (len(header.names) == 1 and " " in name.strip())
        or any(shape(name) == shape(row[index]) for row in below)
        or all(row[index].rstrip().endswith("?") for row in [header.names, *below[:3]])
        for index, name in enumerate(header.names)
        if name.strip()
    )


def _header_by_shape(sample: list[Row], no_header: bool) -> Header | None:
    """With no names to go by, the table starts at the first row of the commonest width."""
    if not sample:
        return None
    width, count = Counter(len(cells) for _, cells in sample).most_common(1)[0]
    fit = (width > 1 and count > len(sample) / 2, count / len(sample))
    if no_header:
        return Header([str(number + 1) for number in range(width)], sample[0][0], 0, fit)
    # A spreadsheet pads its title with empty cells; pandas leaves only the first name empty.
    for index, (_, cells) in enumerate(sample):
        if len(cells) == width and filled(cells[1:] or cells):
            return Header.at(sample, index, fit)
    return Header.at(sample, 0, fit)


def _label_twins(header: Header, sample: list[Row], fields: Sequence[Field]) -> list[int]:
    """Jira repeats a column for each of a row's labels. Any other repeated name is ambiguous."""
    twins: list[int] = []
    counts = Counter(map(plain_name, header.names))
    for field in fields:
        for column, *_ in field.find(header.columns):
            if counts[plain_name(column)] < 2 or field.by_number:
                continue
            twins = [index for index, name in enumerate(header.names) if name == column]
            below = (row for _, row in sample[header.rows_above + 1 :])
            lists = [[row[index] for index in twins if index < len(row)] for row in below]
            # Two annotators' columns would agree somewhere.
            agree = any(filled(labels) > filled(list(set(labels))) for labels in lists)
            if field.name != "label" or len(twins) < counts[plain_name(column)] or agree:
                raise InputError(
                    f"The header names two columns {column!r}. "
                    f"Rename one, or give its number to {field.flag}."
                )
    return twins
