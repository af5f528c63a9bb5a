"""Entities that overlap, sorted into levels. Those of one level never do, so tags can mark them.

the IL-2       receptor   gene
O   B-DNA      I-DNA      I-DNA    the first level: the outermost entities
O   B-protein  I-protein  O        the second: what lies inside them, or crosses them
O   B-protein  O          O        and so on
"""

from collections.abc import Iterable
from typing import TypeVar

Extent = TypeVar("Extent", bound=tuple[int, int, str])  # a start, an end and a type


def in_reading_order(entities: Iterable[Extent]) -> list[Extent]:
    """Sort them by their start, with each one before those that it contains."""
    return sorted(entities, key=lambda entity: (entity[0], -entity[1], entity[2]))


def by_level(entities: Iterable[Extent]) -> list[list[Extent]]:
    """Put each entity on the first level that has room for it. There is at least one level."""
    levels: list[list[Extent]] = [[]]
    for entity in in_reading_order(entities):
        for level in levels:
            if not level or level[-1][1] <= entity[0]:
                level.append(entity)
                break
        else:
            levels.append([entity])
    return levels


def outermost(entities: Iterable[Extent]) -> list[Extent]:
    """Return the first level. Of two entities that cross, it has the earlier."""
    return by_level(entities)[0]


def have_overlap(entities: Iterable[Extent]) -> bool:
    return len(by_level(entities)) > 1


def inner(entities: Iterable[Extent]) -> list[Extent]:
    """Return the entities that lie inside a longer one."""
    found, furthest = [], (0, 0)  # the first extent to reach as far as any has
    for entity in in_reading_order(entities):
        if entity[1] > furthest[1]:
            furthest = entity[0], entity[1]
        elif entity[:2] != furthest:
            found.append(entity)
    return found
