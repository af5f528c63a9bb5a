"""Labels as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.several import by_file, quietly
from foretell.files.workbooks import NumericCell
from foretell.options import Reading
from foretell.runs.settings import DecimalMark

# The decimal mark, and the one for thousands.
MARKS: dict[DecimalMark, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}


def read_numbers(texts: Sequence[Text], options: Reading, usual: str | None = None) -> list[float]:
    """Read the labels in the one way that fits them all, or else each file's in its own."""
    files, marks = by_file(texts), [options.decimal] if options.decimal else list(MARKS)
    joined = quietly(lambda: _in_one_way(texts, marks, usual)) if len(files) > 1 else None
    return joined or [number for file in files for number in _in_one_way(file, marks, usual)]


def _in_one_way(
    texts: Sequence[Text], marks: Sequence[DecimalMark], usual: str | None
) -> list[float]:
    """The `usual` decimal mark, which is the run's own, wins a tie."""
    readings = {mark: [_value(text, mark) for text in texts] for mark in marks}
    fitting = [mark for mark in marks if None not in readings[mark]]
    if not fitting:
        index = min(readings.values(), key=lambda numbers: numbers.count(None)).index(None)
        mixed = any(numbers[index] is not None for numbers in readings.values())
        raise InputError(
            f"{texts[index].record.where}: the label {texts[index].label[:80]!r} is not a number"
            + (" with the other rows' decimal mark" if mixed else "")
            + ". Correct it, or train classify."
        )
    fits = [readings[mark] for mark in fitting if mark == usual or usual not in fitting]
    for text, first, last in zip(texts, fits[0], fits[-1], strict=True):
        if first != last:
            raise InputError(
                f"{text.record.where}: the mark in {text.label!r} could stand for decimals or "
                "thousands. Say which marks decimals, with --decimal comma or --decimal point."
            )
    return [number for number in fits[0] if number is not None]


def _value(text: Text, mark: DecimalMark) -> float | None:
    (cell,) = text.record.fields["label"].values()
    cell = cell[0] if isinstance(cell, list) and cell else cell
    is_number = isinstance(cell, int | float | NumericCell)  # so its marks are no question
    return parse_number(text.label, "point" if is_number else mark)


def parse_number(written: str, mark: DecimalMark) -> float | None:
    """Return None for anything but a finite number."""
    decimal, thousands = MARKS[mark]
    written = written.replace("\N{MINUS SIGN}", "-")
    whole = rf"\d*|[1-9]\d{{0,2}}([{thousands}\s']\d{{3}})+"
    pattern = rf"[+-]?(?=[{decimal}]?\d)({whole})([{decimal}]\d*)?([eE][+-]?\d+)?"
    if not re.fullmatch(pattern, written):
        return None
    number = float(re.sub(rf"[{thousands}\s']", "", written).replace(decimal, "."))
    return number if abs(number) < 1e100 else None
