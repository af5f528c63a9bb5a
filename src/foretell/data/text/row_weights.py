"""How much each row counts in the loss."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from foretell.changes import leave_out
from foretell.data.text.number_cells import Cell, find_format, read_number
from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.columns import Field, references
from foretell.options import Reading

WEIGHT = "weight"  # the field


def weight_fields(reading: Reading, *, required: bool) -> list[Field]:
    if not (names := references(reading.weight_column)):
        return []
    given, usual = (names, ()) if required else ((), (names,))
    return [Field(WEIGHT, "--weight-column", given, usual, required=required)]


def weighted(texts: Sequence[Text], reading: Reading) -> list[Text]:
    """Return the rows that count, with weights whose mean is 1, since only ratios matter."""
    if not any(text.record.fields.get(WEIGHT) for text in texts):
        return list(texts)
    cells = [_cell(text, str(reading.weight_column)) for text in texts]
    written = find_format(cells, reading.decimal)
    weights = [read_number(cell, written) for cell in cells]
    for cell, weight in zip(cells, weights, strict=True):
        if not weight >= 0:
            problem = "is below 0" if cell.text else "is no weight"
            raise cell.error(problem, "Give each row a weight of 0 or more.")
    if not any(weights):
        raise InputError(f"Every weight in {cells[0].column!r} is zero. Give some rows more.")
    rows = list(zip(texts, weights, strict=True))
    leave_out([text.record.where for text, weight in rows if not weight], "rows of weight 0")
    mean = fmean(filter(None, weights))
    return [replace(text, weight=weight / mean) for text, weight in rows if weight]


def _cell(text: Text, name: str) -> Cell:
    column, value = next(iter(text.record.fields[WEIGHT].items()), (name, None))
    return Cell.of(text.record, column, value)
