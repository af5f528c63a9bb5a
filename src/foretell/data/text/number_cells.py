"""The numbers in a table's column, as people save them: 1.234,5 or $1,200 or 12 %."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import regex  # type: ignore[import-untyped]

from foretell.data.text.numbers import MARKS, parse_number
from foretell.data.text.records import NO_VALUE
from foretell.errors import InputError
from foretell.files.tables import Record
from foretell.files.workbooks import NumericCell
from foretell.runs.settings import DecimalMark, NumberFormat

_MISSING = re.compile(rf"{NO_VALUE.pattern}|n/?a|n\.a\.|none|nat|[-–—?.]|--|", re.IGNORECASE)
_CURRENCY = r"[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|CHF"
_WITH_UNIT = regex.compile(
    rf"(?P<sign>[-+−]?)(?P<before>{_CURRENCY})?\s?(?P<digits>[-+−]?[\d.,][\d.,'\s]*?([eE][-+]?\d+)?)"
    rf"(\s?(?P<after>%|{_CURRENCY})|\s(?P<after>\p{{L}}{{1,8}}\.?))?"
)


class Cell(NamedTuple):
    where: str
    column: str
    text: str  # empty if the value is missing
    is_typed: bool  # whether the file holds it as a number, so that its marks are no question

    @classmethod
    def of(cls, record: Record, column: str, value: Any) -> "Cell":
        text = record.string(value, column).strip()
        is_typed = isinstance(value, int | float | Decimal | NumericCell)
        return cls(record.where, column, "" if _MISSING.fullmatch(text) else text, is_typed)

    def error(self, problem: str, remedy: str) -> InputError:
        return InputError(f"{self.where}: {self.text[:80]!r} in {self.column!r} {problem}.", remedy)


class Parsed(NamedTuple):
    values: dict[DecimalMark, float]  # by each decimal mark that fits; none if it is no number
    unit: str = ""


def parsed(cell: Cell) -> Parsed:
    is_in_brackets = cell.text.startswith("(") and cell.text.endswith(")")  # accountants' minus
    match = _WITH_UNIT.fullmatch(f"-{cell.text[1:-1]}" if is_in_brackets else cell.text)
    if not match:
        return Parsed({})
    digits = match["sign"] + match["digits"]
    values = {mark: parse_number(digits, "point" if cell.is_typed else mark) for mark in MARKS}
    unit = (match["before"] or "") + (match["after"] or "")
    return Parsed({mark: value for mark, value in values.items() if value is not None}, unit)


def find_format(cells: Sequence[Cell], decimal: DecimalMark | None) -> NumberFormat:
    """Return the way in which most of a column's cells are written."""
    found = [parsed(cell) for cell in cells]
    unit = next((number.unit for number in found if number.unit), "")
    fitting = {mark: sum(mark in number.values for number in found) for mark in MARKS}
    if decimal or fitting["point"] != fitting["comma"]:
        return NumberFormat(decimal or max(fitting, key=fitting.__getitem__), unit)
    # Fractions that a frame or a workbook held are written to text with a point.
    has_fractions = any(cell.is_typed and "." in cell.text for cell in cells)
    are_all_typed = all(cell.is_typed for cell in cells if cell.text)
    return NumberFormat("point" if has_fractions and are_all_typed else None, unit)


def read_number(cell: Cell, usual: NumberFormat, decimal: DecimalMark | None = None) -> float:
    """Return NaN for a missing value. The user's `decimal` mark overrules the usual one."""
    if not cell.text:
        return math.nan
    values, unit = parsed(cell)
    if not values:
        raise cell.error("is not a number", "Correct it, or leave the cell empty.")
    if unit != usual.unit and (unit or usual.unit == "%"):  # 12% may be saved as 12 or as 0.12
        own = f"are in {usual.unit!r}" if usual.unit else "have no unit"
        raise cell.error(
            f"is unlike the column's numbers, which {own}", "Write it in the same way."
        )
    remedy = "Say which marks decimals, with --decimal comma or --decimal point."
    if mark := decimal or usual.decimal:
        if mark not in values:
            raise cell.error(f"is not a number with a decimal {mark}", f"Correct it. {remedy}")
        return values[mark]
    if len(set(values.values())) > 1:
        raise cell.error("has a mark that could stand for decimals or thousands", remedy)
    return next(iter(values.values()))
