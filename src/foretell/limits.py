"""The sizes past which input is refused. Each is far above what real data holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from foretell.errors import InputError


class Limit(NamedTuple):
    most: int
    unit: str
    remedy: str

    def check(self, size: int, what: object) -> None:
        if size > self.most:
            raise InputError(f"{what} has more than {self.most:,} {self.unit}. {self.remedy}.")


RECORD = Limit(50_000_000, "characters", "Split it into shorter records")
JSON_FILE = Limit(500_000_000, "characters", "Save it as JSON Lines, one object on each line")
NESTING = Limit(100, "levels of nesting", "Flatten it")
WORKBOOK = Limit(2_000_000_000, "bytes once unpacked", "Save it as CSV")
SHEET = Limit(100_000_000, "cells, empty ones included", "Save it as CSV")
OPTIONS = Limit(1000, "options", "Use classify, with the options as classes")
CLASSES = Limit(10_000, "different labels", "Check --label-column")

_GZIP = Limit(200, "bytes for each packed one", "If it is real text, unpack it first")
_ALWAYS_UNPACKED = 100_000_000
# Each backend has its own words.
_SYMPTOMS = "out of memory", "can't allocate memory", "not enough memory", "Failed to allocate"


def check_unpacked(unpacked: int, packed: int, what: object) -> None:
    """Text packs to about a third of its size, and a table of near-equal rows to a hundredth."""
    if unpacked > _ALWAYS_UNPACKED:
        _GZIP.check(unpacked // packed, what)


@contextmanager
def memory_remedy(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(words in str(error) for words in _SYMPTOMS):
            raise InputError(f"Out of memory. {remedy}.") from None
        raise
