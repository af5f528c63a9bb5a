"""Finding the header among rows of cells, and naming the cells below it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from foretell.errors import InputError
from foretell.files.columns import Field, plain_name
from foretell.progress import notify

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
Located = tuple[str, dict[str, str]]  # where a record is, and its cells by column

SAMPLE_ROWS = 100  # the header must be among these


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
    def columns(self) -> dict[str, None]:
        """The names, a repeated one with its column's number, so that no cell is lost."""
        taken: dict[str, None] = {}
        for number, name in enumerate(self.names, 1):
            taken[f"{name} ({number})" if name in taken else name] = None
        return taken


def filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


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
    holding = [each for each in candidates if all(field.find(each.columns) for field in needed)]
    if not holding:
        return None
    header, *later = holding
    if later and filled(header.names) == 1 < filled(later[0].names):
        widths = {len(cells) for line, cells in sample if line >= later[0].first_line}
        if widths == {len(later[0].names)}:  # the first was a title that is also a column's name
            header, *later = later
    # A word that recurs below a row as full as its own is data, such as "text" in a type column.
    if any(each.names != header.names for each in later):
        if any(
            filled(cells) >= filled(header.names) > 1 for _, cells in sample[: header.rows_above]
        ):
            return None
    _refuse_twins(header, fields)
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
    return next((it for it in needed if not it.find(columns)), needed[0]).missing(where, columns)


def name_cells(rows: Iterable[Row], header: Header, place: str) -> Iterator[Located]:
    """`place` is the file's name and its word for a row, such as "a.csv line"."""
    if header.rows_above:
        notify(f"The data starts at {place} {header.first_line}, below a title and the header.")
    names = list(header.columns)
    named = max((at for at, name in enumerate(header.names, 1) if name.strip()), default=1)
    for line, cells in rows:
        if len(cells) < named or filled(cells[len(names) :]):
            raise InputError(
                f"{place} {line} has {len(cells)} cells, but the table has {len(names)} columns. "
                "Add what is missing, or put quotes around a cell that holds the delimiter."
            )
        if cells != header.names:  # files joined end to end repeat their header
            yield f"{place} {line}", dict(zip(names, cells + [""] * len(names), strict=False))


def _header_by_shape(sample: list[Row], no_header: bool) -> Header | None:
    """With no names to go by, the table starts at the first row of the commonest width."""
    if not sample:
        return None
    width, count = Counter(len(cells) for _, cells in sample).most_common(1)[0]
    fit = (width > 1 and count > len(sample) / 2, count / len(sample))
    if no_header:
        return Header([str(number + 1) for number in range(width)], sample[0][0], 0, fit)
    # A spreadsheet pads its title with empty cells; pandas leaves only the first name empty.
    full = (at for at, (_, it) in enumerate(sample) if len(it) == width and filled(it[1:] or it))
    return Header.at(sample, next(full, 0), fit)


def _refuse_twins(header: Header, fields: Sequence[Field]) -> None:
    counts = Counter(map(plain_name, header.names))
    for field in fields:
        for column, *_ in field.find(header.columns):
            if counts[plain_name(column)] > 1 and not field.by_number:
                raise InputError(
                    f"The header names two columns {column!r}. "
                    f"Rename one, or give its number to {field.flag}."
                )
