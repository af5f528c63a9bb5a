"""A sample of the unlabelled rows, whose size does not grow with the file."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from foretell.annotation.rows import Item, Row, Task, key_of, read_items, text_of, unlabelled_row
from foretell.errors import InputError
from foretell.files.several import quietly
from foretell.files.tables import Source, name_of
from foretell.options import Reading

RANDOM_EVERY = 5  # one row in so many is drawn at random
MAX_TEXTS = 20_000  # to pick from
_MAX_RANDOM = 1000

_Item = TypeVar("_Item", bound=Item)


class Inbox(NamedTuple):
    name: str
    texts: list[Row]  # the first row with each text, in a random order
    random_rows: list[Row]  # a random sample of the rows, so a common text comes several times
    copies: Counter[int]  # the number of rows with each key


def read_inbox(
    source: Source,
    reading: Reading,
    task: Task,
    *,
    seed: int = 0,
    most: int = MAX_TEXTS,
    paired: bool | None = False,
) -> Inbox:
    """Each row's place in the order follows from its text, so it holds when the file grows."""
    copies = Counter[int]()
    texts, rows = _Lowest(most), _Lowest(_MAX_RANDOM)
    for number, item in numbered(lambda own: read_items(source, own, task, paired=paired), reading):
        text = text_of(item)
        if text.strip():
            key = key_of(text)
            copies[key] += 1
            ranks = _rank(seed, key, 0), _rank(seed, key, copies[key])
            wanted = copies[key] == 1 and texts.takes(ranks[0]), rows.takes(ranks[1])
            if any(wanted):
                row = unlabelled_row(item, number, task)
                for sample, rank, is_wanted in zip((texts, rows), ranks, wanted, strict=True):
                    if is_wanted:
                        sample.add(rank, row)
    if not copies:
        raise InputError(f"{name_of(source)} has no row with a text. Check --text-column.")
    random_rows = _up_to(rows.in_order(), len(copies) // RANDOM_EVERY)
    return Inbox(name_of(source), texts.in_order(), random_rows, copies)


def numbered(
    read: Callable[[Reading], Iterable[_Item]], reading: Reading
) -> Iterator[tuple[int, _Item]]:
    """A row keeps its number in the file, whatever --where passes over."""
    if not reading.where:
        return enumerate(read(reading), 1)
    every = enumerate(read(replace(reading, where=None)), 1)
    numbers = quietly(lambda: {item.record.where: number for number, item in every}) or {}
    return (
        (numbers.get(item.record.where, index), item) for index, item in enumerate(read(reading), 1)
    )


class _Lowest:
    """The rows with the lowest ranks."""

    def __init__(self, count: int) -> None:
        self._count, self._heap = count, list[tuple[int, int, Row]]()

    def takes(self, rank: int) -> bool:
        return len(self._heap) < self._count or -rank > self._heap[0][0]

    def add(self, rank: int, row: Row) -> None:
        push = heapq.heappush if len(self._heap) < self._count else heapq.heapreplace
        push(self._heap, (-rank, row.number, row))

    def in_order(self) -> list[Row]:
        return [row for *_, row in sorted(self._heap, reverse=True)]


def _rank(seed: int, key: int, copy: int) -> int:
    return int.from_bytes(hashlib.blake2b(b"%d %d %d" % (seed, key, copy), digest_size=8).digest())


def _up_to(rows: list[Row], texts: int) -> list[Row]:
    """Return the first rows that hold so many different texts. None of them can be trained on."""
    keys = set()
    for index, row in enumerate(rows):
        keys.add(row.key)
        if len(keys) > texts:
            return rows[:index]
    return rows
