"""Labelled records to train on and to validate on."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from foretell.errors import InputError
from foretell.options import Reading
from foretell.progress import notify

_SHARE, _MOST = 0.1, 1000


class Record(Protocol):
    @property
    def text(self) -> str:
        """All that the model reads, as one string."""

    @property
    def content(self) -> object:
        """All that is learned from, for a checksum."""


Item = TypeVar("Item", bound=Record)


class Split(NamedTuple, Generic[Item]):
    train: list[Item]
    valid: list[Item]


@dataclass(kw_only=True)
class Labelled(Generic[Item]):
    """A user's training data, read and checked."""

    name: str
    train: list[Item]
    valid: list[Item] | None
    facts: dict[str, Any]  # for the summary
    reading: Reading
    seed: int
    strata: Sequence[str] = ()  # each training record's class, if it has one

    @property
    def checksums(self) -> dict[str, int]:
        files = {"training data": self.train, "validation data": self.valid}
        return {name: _checksum(items) for name, items in files.items() if items is not None}

    def fix_split(self) -> None:
        """Treat the held-out rows as if the user had given them as validation data."""
        self.train, self.valid = self.split

    @cached_property
    def split(self) -> Split[Item]:
        """Without validation data, a share of the training data is held out."""
        train, valid = self.train, self.valid
        if valid is None:
            parts = hold_out(self.strata or [None] * len(train), self.seed, self.name)
            train, valid = ([self.train[index] for index in part] for part in parts)
        seen = {item.text for item in train}
        if count := sum(item.text in seen for item in valid):
            notify(
                f"Warning: {count:,} of {len(valid):,} validation texts also occur in training, "
                "so the validation figures are too good."
            )
        return Split(train, valid)


def hold_out(classes: Sequence[str | None], seed: int, name: str) -> tuple[list[int], list[int]]:
    """Return the indices to train on and to validate on, stratified by class."""
    if len(classes) < 2:
        raise InputError(f"{name} has one labelled record, too few to split. Add more, or --valid.")
    share = min(_SHARE, _MOST / len(classes))
    members = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(classes)).tolist():
        members[classes[index]].append(index)
    kept, held = [], []
    for indices in members.values():
        count = min(max(1, round(len(indices) * share)), len(indices) - 1)
        kept += indices[count:]
        held += indices[:count]
    if lone := sorted(repr(label) for label, indices in members.items() if len(indices) == 1):
        notify(
            f"Warning: a class with only one example stays in training, so validation says "
            f"nothing about {', '.join(lone[:10])}{', ...' * (len(lone) > 10)}."
        )
    notify(f"Holding out {len(held):,} of {len(classes):,} records to validate.")
    return kept, held


def _checksum(items: Iterable[Record]) -> int:
    total = 0
    for item in items:
        total = zlib.crc32(ascii(item.content).encode(), total)
    return total
