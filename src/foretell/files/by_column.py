"""A chunk of a source, by column. Every reader's rows pass through these."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from operator import length_hint
from typing import Any

from foretell.errors import InputError

MAX_ROWS = 256  # few enough that they are freed before the garbage collector looks at them
_CHARACTERS = 2**20  # a table of long texts has fewer rows

ByColumn = dict[str, Sequence[Any]]


class NoRecords(InputError):
    """There is nothing to learn from or to score. A prediction gives an empty result instead."""

    columns: Iterable[str] = ()  # that a header names


@dataclass(frozen=True)
class Table:
    """Rows that follow each other, and have the same columns."""

    columns: ByColumn
    numbers: Sequence[Any]  # of each row's line or record, or else each row's whole place
    place: str = ""  # what goes before a number, such as "reviews.csv line "
    source: str = ""  # the name of its file
    fields: dict[str, ByColumn] = field(default_factory=dict)  # the columns that hold each field
    exported: Sequence[Any] = ()  # the user's own rows, if the columns are an export's parts

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Table":
        def part(columns: ByColumn) -> ByColumn:
            return {name: values[rows] for name, values in columns.items()}

        fields = {name: part(columns) for name, columns in self.fields.items()}
        numbers, exported = self.numbers[rows], self.exported[rows]
        return Table(part(self.columns), numbers, self.place, self.source, fields, exported)

    def where(self, row: int) -> str:
        return f"{self.place}{self.numbers[row]}"

    def located(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each row's place, and its cells."""
        for row, cells in enumerate(zip(*self.columns.values(), self.numbers, strict=True)):
            yield self.where(row), dict(zip(self.columns, cells, strict=False))


def by_column(
    names: Iterable[str], rows: Iterator[tuple[Any, Iterable[Any]]], place: str
) -> Iterator[Table]:
    """Each row comes with its number. With no rows, an empty table still names the columns."""
    chunk = list(islice(rows, 8))  # a few at first, to see how long they are
    if not chunk:
        yield Table(dict.fromkeys(names, ()), ())
    while chunk:
        numbers, cells = zip(*chunk, strict=True)
        columns: ByColumn = dict(zip(names, zip(*cells, strict=True), strict=True))
        yield Table(columns, numbers, place)
        characters = 1 + sum(map(length_hint, chain(*columns.values())))
        chunk = list(islice(rows, min(MAX_ROWS, 1 + len(chunk) * _CHARACTERS // characters)))


def tables_of(rows: Iterable[tuple[Any, Any]], place: str = "") -> Iterator[Table]:
    """Take dicts, each with its number or its whole place. A change of keys starts a new table."""

    def names_in(row: tuple[Any, Any]) -> tuple[str, ...]:
        if not isinstance(row[1], dict | Mapping):
            raise InputError(f"{place}{row[0]} is not an object with named fields.")
        return tuple(row[1])

    for names, run in groupby(rows, names_in):
        yield from by_column(names, ((number, cells.values()) for number, cells in run), place)


def located_in(tables: Iterable[Table]) -> Iterator[tuple[str, dict[str, Any]]]:
    return chain.from_iterable(table.located() for table in tables)
