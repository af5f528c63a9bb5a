"""Labelled records to train on and to validate on."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from foretell.errors import InputError
from foretell.progress import notify

_SHARE, _MOST = 0.1, 1000


class Labelled(Protocol):
    @property
    def text(self) -> str:
        """All that the model reads, as one string."""

    @property
    def content(self) -> object:
        """All that is learned from, for a checksum."""


Item = TypeVar("Item", bound=Labelled)


class Split(NamedTuple, Generic[Item]):
    train: list[Item]
    valid: list[Item]
    checksums: dict[str, int]


def split_records(
    train: list[Item], valid: list[Item] | None, seed: int, name: str, classes: Sequence[str] = ()
) -> Split[Item]:
    """Without `valid`, hold out a share of `train`: a like one of each of its `classes`."""
    checksums = {"training data": _checksum(train)}
    if valid is None:
        parts = hold_out(classes or [None] * len(train), seed, name)
        train, valid = ([train[index] for index in part] for part in parts)
    else:
        checksums["validation data"] = _checksum(valid)
    seen = {item.text for item in train}
    if count := sum(item.text in seen for item in valid):
        notify(
            f"Warning: {count:,} of {len(valid):,} validation texts also occur in training, "
            "so the validation figures are too good."
        )
    return Split(train, valid, checksums)


def hold_out(classes: Sequence[str | None], seed: int, name: str) -> tuple[list[int], list[int]]:
    """Return the indices to train on and to validate on, with a like share of each class."""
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


def _checksum(items: Iterable[Labelled]) -> int:
    total = 0
    for item in items:
        total = zlib.crc32(ascii(item.content).encode(), total)
    return total
