"""The one splitter. No row is scored by weights that have learned from it, or from a copy of it.

Copies are texts that differ only in case, spacing or a closing full stop. Near-copies differ in
other punctuation too. They are different texts, but a split that is drawn here keeps them together.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from foretell.changes import changed
from foretell.errors import InputError
from foretell.options import Reading
from foretell.progress import notify
from foretell.runs.learned import Learned, fingerprint, without_punctuation
from foretell.runs.validation import ValidatedOn
from foretell.tokens.tree import Sized

_HELD_OUT_FRACTION, _MAX_HELD_OUT = 0.1, 1000
_FOLDS = 10
_MAX_VARIANTS, _MAX_VARIANT_FRACTION = 20, 0.05  # past both, the rows with one text are no group
_MIN_SAMPLED = 20


class Record(Protocol):
    @property
    def text(self) -> str:
        """All that the model reads, as one string."""

    @property
    def content(self) -> object:
        """All that is learned from, for a checksum."""


Example = TypeVar("Example", bound=Sized)
Item = TypeVar("Item", bound=Record)
Part = TypeVar("Part")


class Split(NamedTuple, Generic[Part]):
    train: list[Part]
    valid: list[Part]


@dataclass(frozen=True)
class Past:
    """What a run's split must respect, besides its data."""

    task: str = ""
    learned: Learned = field(default_factory=Learned)  # by its base runs
    copies_together: bool = True  # false only for a stored run that was split row by row
    punctuation_counts: bool = True  # false only for a stored run that took near-copies for copies
    scores_picked: bool = False  # true only for a stored run that held out rows from `suggest`

    def key(self, text: str) -> int:
        """Return what the copies of a text share."""
        key = fingerprint(text, self.task)
        return key if self.punctuation_counts else without_punctuation(key)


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
    picked: Sequence[int] = ()  # the training records that `suggest` picked, which no metric counts
    past: Past = field(default_factory=Past)
    _examples: Split[Any] | None = None

    @property
    def checksums(self) -> dict[str, int]:
        files = {"training data": self.train, "validation data": self.valid}
        return {name: checksum(items) for name, items in files.items() if items is not None}

    @property
    def validated_on(self) -> ValidatedOn:
        return "none" if not self.split.valid else "held_out" if self.valid is None else "valid"

    def keys(self, items: Sequence[Item]) -> list[int]:
        """Return what the copies of each record share."""
        return [self.past.key(item.text) for item in items]

    def learned(self, items: Sequence[Item]) -> Learned:
        """Return what a run knows once it has been trained on these."""
        return self.past.learned.with_own(self.keys(items))

    @cached_property
    def unscored(self) -> Learned:
        """The rows that cannot measure the model: those of base runs, and those picked as hard."""
        picked = [] if self.past.scores_picked else [self.train[index] for index in self.picked]
        return self.learned(picked)

    def encoded_split(self, task: Any) -> Split[Any]:
        """Return the same examples each time, since frozen states are kept by example."""
        self._examples = self._examples or Split(*map(task.encode, self.split))
        return self._examples

    def fix_split(self) -> None:
        """Treat the held-out rows as if the user had given them as validation data."""
        self.train, self.valid = self.split
        self.picked = ()  # its indices no longer hold

    @cached_property
    def split(self) -> Split[Item]:
        """Without validation data, a fraction of the training data is held out."""
        if self.valid is not None:
            kept = unseen(self.keys(self.valid), self.keys(self.train), self.past)
            return Split(self.train, [self.valid[index] for index in kept])
        parts = hold_out(self._groups(), self.seed, self.name, self.unscored, self.strata)
        return Split(*([self.train[index] for index in part] for part in parts))

    def _groups(self) -> Sequence[int]:
        if self.past.copies_together:
            return self.keys(self.train)
        return [fingerprint(str(row), "row") for row in range(len(self.train))]


def unseen(valid: Sequence[int], train: Iterable[int], past: Past) -> list[int]:
    """Return the indices of the validation rows of which training has no copy."""
    if not past.copies_together:
        return list(range(len(valid)))
    seen = past.learned.with_own(
        train if past.punctuation_counts else map(without_punctuation, train)
    )
    kept = [index for index, key in enumerate(valid) if key not in seen]
    where = "the training data"
    if any(key in past.learned for key in valid):
        where += " or the base run's"
    if not kept:
        raise InputError(
            f"Every validation text is also in {where}, so it cannot measure the model. "
            "Give other texts as --valid, or leave it out."
        )
    if count := len(valid) - len(kept):
        message = f"Leaving out {count:,} of {len(valid):,} validation texts that are in {where}."
        changed("rows_left_out", count, message)
    near = set(without_punctuation(seen.own).tolist())
    if count := sum(without_punctuation(valid[index]) in near for index in kept):
        notify(
            f"{count:,} validation texts differ from a training text only in punctuation, "
            "or in a feature column."
        )
    return kept


def hold_out(
    keys: Sequence[int],
    seed: int,
    name: str,
    learned: Learned,
    strata: Sequence[Hashable] = (),
    fraction: float | None = None,
) -> Split[int]:
    """Return the indices to train on and to validate on, with the same fraction of each stratum.

    Near-copies stay together. Rows that are `learned` already are never held out.
    """
    copies = defaultdict(list)
    for index, key in enumerate(_group_keys(keys)):
        copies[key].append(index)
    groups = list(copies.values())
    if len(groups) < 2:
        raise InputError(
            f"{name} has only one distinct record, too few to split. Add more, or give --valid."
        )
    by_stratum = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(groups)).tolist():
        by_stratum[strata[groups[index][0]] if strata else None].append(groups[index])
    fraction, split = (
        fraction or min(_HELD_OUT_FRACTION, _MAX_HELD_OUT / len(keys)),
        Split[int]([], []),
    )
    for members in by_stratum.values():
        new = [group for group in members if not any(keys[index] in learned for index in group)]
        room, held = max(1, round(sum(map(len, members)) * fraction)), set[int]()
        if len(new) < len(members):  # half of what is new must be left to learn from
            room = min(room, max(1, sum(map(len, new)) // 2))
        for group in new:
            if len(group) <= room and len(held) < len(members) - 1:
                held.add(group[0])
                room -= len(group)
        if not held and new and len(members) > 1:
            held.add(min(new, key=len)[0])
        for group in members:
            (split.valid if group[0] in held else split.train).extend(group)
    notify(f"Holding out {len(split.valid):,} of {len(keys):,} records to validate.")
    lone = [repr(name) for name, members in by_stratum.items() if len(members) == 1]
    if strata and lone:
        notify(f"No metric covers a class with only one example: {', '.join(lone[:10])}.")
    return split


def folds(keys: Sequence[int], strata: Sequence[Any], seed: int) -> list[int]:
    """Return each row's fold. Strata are spread evenly, and near-copies share a fold."""
    keys = _group_keys(keys)
    shuffled = np.random.default_rng(seed).permutation(len(keys)).tolist()
    distinct = dict.fromkeys(keys[index] for index in sorted(shuffled, key=strata.__getitem__))
    places = {key: place for place, key in enumerate(distinct)}
    return [places[key] % _FOLDS for key in keys]


def _group_keys(keys: Sequence[int]) -> Sequence[int]:
    """Near-copies form one group, unless punctuation is all that tells the rows apart.

    Nor does a text that fills much of a table, such as "No comment", or no metric would cover it.
    """
    variants = Counter(map(without_punctuation, set(keys)))
    if len(variants) < 2:
        return keys
    most = max(_MAX_VARIANTS, _MAX_VARIANT_FRACTION * len(keys))
    pairs = zip(keys, map(without_punctuation, keys), strict=True)
    return [key if variants[shared] > most else shared for key, shared in pairs]


def first_copies(keys: Sequence[int]) -> list[int]:
    """Return the index of the first row with each key."""
    return sorted({key: index for index, key in reversed([*enumerate(keys)])}.values())


def sampled(examples: Sequence[Sized], tokens: int) -> list[int]:
    """Return the indices of a fixed sample of about so many tokens."""
    total = sum(example.size for example in examples)
    count = max(_MIN_SAMPLED, tokens * len(examples) // total)
    return np.random.default_rng(0).permutation(len(examples))[:count].tolist()


def sample_of(examples: Sequence[Example], tokens: int) -> list[Example]:
    return [examples[index] for index in sampled(examples, tokens)]


def checksum(items: Iterable[Record]) -> int:
    total = 0
    for item in items:
        total = zlib.crc32(ascii(item.content).encode(), total)
    return total
