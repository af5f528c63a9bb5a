"""--where: which rows the user asked for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from foretell.files.columns import Field, as_list, fold, plain_name, value_at


class Condition(NamedTuple):
    column: Field
    value: str
    equal: bool  # false for !=

    def values_in(self, cells: Any) -> set[str]:
        """Return the cell's text, or its items if it is a list. An absent cell is empty."""
        found = self.column.find(cells) if isinstance(cells, Mapping) else []
        cell = value_at(cells, found[0]) if found else None
        return set(map(_spelled, as_list(cell))) or {""}


def conditions_of(where: Iterable[str] | None) -> list[Condition]:
    conditions = []
    for column, _, value in (given.partition("=") for given in where or ()):
        field = Field("column", "--where", (column.removesuffix("!").strip(),), ())
        conditions.append(Condition(field, _spelled(value), not column.endswith("!")))
    return conditions


def matches(cells: Any, conditions: Sequence[Condition]) -> bool:
    """A row must have one of the values that are asked of each column, and none that is barred."""
    has_one: dict[str, bool] = {}
    for condition in conditions:
        has = condition.value in condition.values_in(cells)
        if condition.equal:
            column = plain_name(condition.column.given[0])
            has_one[column] = has or has_one.get(column, False)
        elif has:
            return False
    return all(has_one.values())


def _spelled(value: Any) -> str:
    """Case and outer spaces do not matter, and pandas writes 7 as 7.0."""
    text = "" if value is None or value != value else fold(str(value))
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdecimal() else text
