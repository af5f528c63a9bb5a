"""Times in nanoseconds from Arrow and Polars, which Python's types would cut to microseconds."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

_CLOCK = re.compile(r"(\d:\d\d:\d\d)(\.\d{6})?")


@dataclass(frozen=True)
class Nanoseconds:
    """It is its count to Arrow, and its text to any other file."""

    count: int
    rounded_down: Any  # a datetime, a time or a timedelta

    def __index__(self) -> int:
        return self.count

    def __str__(self) -> str:
        rest = f"{self.count % 1000:03}"
        text = str(self.rounded_down)
        return _CLOCK.sub(lambda clock: clock[1] + (clock[2] or ".000000") + rest, text, count=1)


def arrow_cells(column: Any) -> list[Any]:
    kind = getattr(column, "type", None)
    if getattr(kind, "unit", None) != "ns":
        return column.to_pylist()
    import pyarrow

    counts = column.cast("int64").to_pylist()
    zone = getattr(kind, "tz", None)
    coarser = pyarrow.timestamp("us", zone) if zone else str(kind).replace("[ns]", "[us]")
    whole = pyarrow.array([count and count // 1000 for count in counts], "int64").cast(coarser)
    return list(map(_exact, whole.to_pylist(), counts))


def polars_cells(column: Any) -> list[Any]:
    cells = column.to_list()
    if not re.search(r"'ns'|\bTime\b", str(column.dtype)):
        return cells
    counts = column.to_physical().to_list()
    return [_within(column.dtype, *pair) for pair in zip(cells, counts, strict=True)]


def _within(kind: Any, cell: Any, counts: Any) -> Any:
    """Restore the nanoseconds anywhere in a Polars cell, from its physical form."""
    if isinstance(cell, list):
        return [_within(kind.inner, *pair) for pair in zip(cell, counts, strict=True)]
    if isinstance(cell, dict):
        return {name: _within(own, cell[name], counts[name]) for name, own in kind}
    is_fine = getattr(kind, "time_unit", None) == "ns" or str(kind) == "Time"
    return _exact(cell, counts) if is_fine else cell


def _exact(value: Any, count: int | None) -> Any:
    if count is None or not count % 1000:
        return value
    if isinstance(value, timedelta):  # Polars rounds a negative one up
        value = timedelta(microseconds=count // 1000)
    return Nanoseconds(count, value)
