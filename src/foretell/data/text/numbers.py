"""Labels as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.several import by_file, quietly
from foretell.files.workbooks import NumericCell
from foretell.options import Reading

_MARKS = {"point": (".", ","), "comma": (",", ".")}  # the decimal mark, and the one for thousands


def read_numbers(
    texts: Sequence[Text], options: Reading, remembered: Literal["point", "comma"] | None = None
) -> list[float]:
    """Read the labels in the one way that fits them all, or else each file's in its own."""
    if len(files := by_file(texts)) < 2:
        return _in_one_way(texts, options, remembered)
    joined = quietly(lambda: _in_one_way(texts, options, remembered))
    return joined or [number for file in files for number in _in_one_way(file, options, remembered)]


def _in_one_way(
    texts: Sequence[Text], options: Reading, remembered: Literal["point", "comma"] | None
) -> list[float]:
    """A `remembered` decimal mark wins a tie."""
    labels = [text.label for text in texts]
    if remembered and not options.decimal:
        if all(_value(text, *_MARKS[remembered]) is not None for text in texts):
            options = replace(options, decimal=remembered)
    marks = [options.decimal] if options.decimal else list(_MARKS)
    readings = [[_value(text, *_MARKS[mark]) for text in texts] for mark in marks]
    fitting = [numbers for numbers in readings if None not in numbers]
    if not fitting:
        at = min(readings, key=lambda numbers: numbers.count(None)).index(None)
        mixed = any(numbers[at] is not None for numbers in readings)
        raise InputError(
            f"{texts[at].record.where}: the label {labels[at][:80]!r} is not a number"
            + (" with the other rows' decimal mark" if mixed else "")
            + ". Correct it, or train classify."
        )
    for text, first, last in zip(texts, fitting[0], fitting[-1], strict=True):
        if first != last:
            raise InputError(
                f"{text.record.where}: the mark in {text.label!r} could stand for decimals or "
                "thousands. Say which marks decimals, with --decimal comma or --decimal point."
            )
    return [number for number in fitting[0] if number is not None]


def _value(text: Text, decimal: str, thousands: str) -> float | None:
    (cell,) = text.record.fields["label"].values()
    cell = cell[0] if isinstance(cell, list) and cell else cell
    is_number = isinstance(cell, int | float | NumericCell)  # so its marks are no question
    return _number(text.label, *(_MARKS["point"] if is_number else (decimal, thousands)))


def _number(label: str, decimal: str, thousands: str) -> float | None:
    """Return None for anything but a finite number."""
    label = label.replace("\N{MINUS SIGN}", "-")
    whole = rf"\d*|[1-9]\d{{0,2}}([{thousands}\s']\d{{3}})+"
    if not re.fullmatch(
        rf"[+-]?(?=[{decimal}]?\d)({whole})([{decimal}]\d*)?([eE][+-]?\d+)?", label
    ):
        return None
    number = float(re.sub(rf"[{thousands}\s']", "", label).replace(decimal, "."))
    return number if abs(number) < 1e100 else None
