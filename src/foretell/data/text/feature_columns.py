"""A table's other columns: which hold numbers and which categories, and their values as vectors.

Shapes: N rows, F features of all columns together.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from shlex import quote

import numpy as np
from numpy.typing import NDArray

from foretell.data.text.number_cells import Cell, find_format, parsed, read_number
from foretell.data.text.records import FEATURES, Text, Value
from foretell.errors import InputError
from foretell.files.columns import Address, Cells, Field, references
from foretell.files.tables import Record
from foretell.options import Reading
from foretell.runs.settings import CategoryColumn, DecimalMark, FeatureColumn, NumberColumn

_KINDS = "number", "category"  # that may follow a column's name, after a colon
_PIECES = 8  # of the piecewise-linear curve that a number's effect may follow
_MIN_ROWS, _MAX_CATEGORIES = 2, 256  # a rarer category counts as an unknown one
_CODE = re.compile(r"0\d+")  # as in a postcode; a quantity has no leading zero
_WHOLE = re.compile(r"0*(\d+?)(\.0+)?")


@dataclass(frozen=True)
class _Named(Field):
    def missing(self, where: str, columns: Iterable[str]) -> InputError:
        remedy = "Check --feature-column. In JSON, write null for a missing value."
        return InputError(super().missing(where, columns).problem, remedy)


@dataclass(frozen=True)
class _Trained(Field):
    """A model knows its columns by name, never by position."""

    def find(self, cells: Cells) -> list[Address]:
        is_by_position = any(name.isdecimal() and name not in cells for name in self.given)
        return [] if is_by_position else super().find(cells)

    def missing(self, where: str, columns: Iterable[str]) -> InputError:
        names = ", ".join(map(repr, self.given))
        return InputError(
            f"{super().missing(where, columns).problem} Beside the text, the model reads {names}.",
            "Give a table with each of them. A cell may be empty, or in JSON null.",
        )


def fields_to_train(reading: Reading) -> list[Field]:
    names = tuple(name for name, _ in _named(reading))
    return [_Named(FEATURES, "--feature-column", names, ())] if names else []


def fields_of(columns: Sequence[FeatureColumn]) -> list[Field]:
    names = tuple(column.name for column in columns)
    return [_Trained(FEATURES, "--feature-column", names, ())] if names else []


def name_and_kind(given: str) -> tuple[str, str | None]:
    """Split a --feature-column. Its kind is None unless the user gave that."""
    name, _, kind = given.rpartition(":")
    return (name, kind) if name and kind in _KINDS else (given, None)


def _named(reading: Reading) -> list[tuple[str, str | None]]:
    return list(map(name_and_kind, references(reading.feature_column)))


def find_columns(texts: Sequence[Text], reading: Reading) -> tuple[FeatureColumn, ...]:
    """Learn from the training rows how each feature column is read."""
    if not (named := _named(reading)):
        return ()
    fields = texts[0].record.fields
    if len(fields[FEATURES]) < len(named):
        raise InputError("--feature-column names a column twice. Give each once.")
    for field in "label", "text", "pair":
        if both := [name for name in fields[FEATURES] if name in fields.get(field, ())]:
            role = "label" if field == "label" else "text"
            raise InputError(f"{both[0]!r} is the {role}, so it cannot be a --feature-column.")
    by_column = zip(*(_cells(text.record) for text in texts), strict=True)
    return tuple(
        _column(cells, kind, reading.decimal)
        for cells, (_, kind) in zip(by_column, named, strict=True)
    )


def _column(cells: Sequence[Cell], kind: str | None, decimal: DecimalMark | None) -> FeatureColumn:
    name = cells[0].column
    if not (distinct := list({cell.text: cell for cell in cells if cell.text}.values())):
        raise InputError(f"{name!r} is empty in every row. Leave it out of --feature-column.")
    if kind == "category" or (kind is None and not _seem_numbers(distinct)):
        counts = Counter(map(_category, cells)).most_common(_MAX_CATEGORIES)
        common = [value for value, rows in counts if value and rows >= _MIN_ROWS]
        return CategoryColumn(name, (*common, ""))
    written = find_format(cells, decimal)
    try:
        values = np.array([read_number(cell, written) for cell in cells if cell.text])
    except InputError as error:
        other = f"If they are categories, give --feature-column {quote(f'{name}:category')}."
        raise InputError(error.problem, f"{error.remedy} {other}") from None
    return NumberColumn(name, written, _knots(values), float(np.median(values)))


def _seem_numbers(distinct: Sequence[Cell]) -> bool:
    """Most are numbers. Any that is not is then refused, so that a slip makes no categories."""
    if any(_CODE.fullmatch(cell.text) for cell in distinct):
        return False
    return 2 * sum(bool(parsed(cell).values) for cell in distinct) > len(distinct)


def _knots(values: NDArray[np.float64]) -> tuple[float, ...]:
    """Return quantiles. Where one value fills most rows, they are those of the different values."""
    levels, distinct = np.linspace(0, 1, _PIECES + 1), np.unique(values)
    knots = np.unique(np.quantile(values, levels, method="nearest"))
    if len(distinct) <= len(levels) or 2 * len(knots) < len(levels):
        knots = np.unique(np.quantile(distinct, levels, method="nearest"))
    return tuple(knots.tolist())


def _cells(record: Record) -> list[Cell]:
    return [Cell.of(record, column, value) for column, value in record.fields[FEATURES].items()]


def _category(cell: Cell) -> str:
    """pandas and spreadsheets turn 007 into 7, and 7 into 7.0. A missing value is a category."""
    whole = _WHOLE.fullmatch(cell.text)
    plain = unicodedata.normalize("NFC", cell.text.casefold())
    return whole[1] if whole else " ".join(plain.split())


def values_in(
    record: Record, columns: Sequence[FeatureColumn], decimal: DecimalMark | None
) -> tuple[Value, ...]:
    return tuple(
        _value(cell, column, decimal) for cell, column in zip(_cells(record), columns, strict=True)
    )


def _value(cell: Cell, column: FeatureColumn, decimal: DecimalMark | None) -> Value:
    if isinstance(column, CategoryColumn):
        return _category(cell)
    return read_number(cell, column.written, decimal) if cell.text else None


def with_values(text: Text, columns: Sequence[FeatureColumn], reading: Reading) -> Text:
    if not columns:
        return text
    return replace(text, values=values_in(text.record, columns, reading.decimal))


def vectors(
    rows: Sequence[Sequence[Value]], columns: Sequence[FeatureColumn]
) -> NDArray[np.float32]:
    """Return the features [N, F]: each column's, side by side."""
    blocks = [_block([row[index] for row in rows], column) for index, column in enumerate(columns)]
    return np.concatenate([np.empty((len(rows), 0)), *blocks], axis=1, dtype=np.float32)


def _block(values: Sequence[Value], column: FeatureColumn) -> NDArray[np.float64]:
    """A category is one-hot, and all zeros if it is unknown.

    A number is a ramp from 0 to 1 between each two knots (Gorishniy et al., 2022), so a linear head
    can bend its effect, and no outlier goes past the last. A flag says if the number is missing.
    """
    if isinstance(column, CategoryColumn):
        places = {category: index for index, category in enumerate(column.categories)}
        found = np.array([places.get(str(value), -1) for value in values])  # [N]
        return (found[:, None] == np.arange(column.width)).astype(float)
    numbers, knots = np.array(values, float)[:, None], np.array(column.knots)  # None becomes NaN
    is_missing = np.isnan(numbers)
    ramps = (np.where(is_missing, column.median, numbers) - knots[:-1]) / np.diff(knots)
    return np.concatenate([ramps.clip(0, 1), is_missing], axis=1)


def unknown_categories(
    rows: Sequence[Sequence[Value]], columns: Sequence[FeatureColumn]
) -> Counter[str]:
    """Count each column's cells that hold a category for which it has no feature."""
    counts = Counter[str]()
    for index, column in enumerate(columns):
        if isinstance(column, CategoryColumn):
            known = set(column.categories)
            counts[column.name] = sum(row[index] not in known for row in rows)
    return +counts
