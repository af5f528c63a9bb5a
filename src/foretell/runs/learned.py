"""The rows that a run has seen, known by their hashes alone.

A fingerprint has two parts. Copies of a text share both, and near-copies share the first.

    | 44 bits: the text without its punctuation | 20 bits: the text with it, never 0 |

Where the second part is 0, the fingerprint stands for all near-copies. A table's feature columns
go into the second part, so rows with one text and different values are near-copies. In a row with
no text, they go into both.
"""

import hashlib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import regex  # type: ignore[import-untyped]
from numpy.typing import NDArray

Fingerprints = NDArray[np.int64]
_Key = TypeVar("_Key", int, Fingerprints)

PSEUDO_LABELLED = "guessed"  # stands for the task, where a text was learned with a pseudo-label
_SECOND_PART = 2**20 - 1
_SPACING_AND_PUNCTUATION = regex.compile(r"[\s\p{P}\p{Cf}]+")
_INVISIBLE = regex.compile(r"\p{Cf}+")
_SPACE_BESIDE_A_MARK = regex.compile(r"(?<!\w) | (?!\w)")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def fingerprint(text: str, task: str = "", values: Sequence[object] = ()) -> int:
    """Return a hash that texts share if they differ only in case, spacing or a closing full stop.

    It differs by task, since a model that has only read a text has not learned its label.
    """
    plain = unicodedata.normalize("NFKC", text).casefold()
    letters = _SPACING_AND_PUNCTUATION.sub("", plain) or plain.strip()  # ":)" is not ":("
    spaced = " ".join(_INVISIBLE.sub("", plain).translate(_STRAIGHT_QUOTES).split())
    punctuated = _SPACE_BESIDE_A_MARK.sub("", spaced).removesuffix(".").removesuffix("。")
    if values:
        punctuated += ascii(tuple(values))
        letters = letters or punctuated
    return without_punctuation(_hash(letters, task)) | (_hash(punctuated, task) % _SECOND_PART + 1)


def row_fingerprint(row: Any, task: str = "") -> int:
    """Return the fingerprint of a record's text, with the values of any feature columns."""
    return fingerprint(row.text, task, getattr(row, "values", ()))


def without_punctuation(fingerprint: _Key) -> _Key:
    """Return what near-copies share: texts that differ only in case, spacing or punctuation."""
    return fingerprint & ~_SECOND_PART


def _hash(text: str, task: str) -> int:
    data = text.encode(errors="replace")
    digest = hashlib.blake2b(data, digest_size=8, person=task.encode()).digest()
    return int.from_bytes(digest, signed=True)


def unrecorded(task: str) -> int:
    """Return the fingerprint that stands for rows of this task of which no record was kept."""
    return fingerprint(task, "unrecorded")


def _sorted(fingerprints: Iterable[int] = ()) -> Fingerprints:
    return np.unique(np.fromiter(fingerprints, np.int64))


def _holds(fingerprints: Fingerprints, wanted: int) -> bool:
    index = fingerprints.searchsorted(wanted)
    return bool(index < len(fingerprints) and fingerprints[index] == wanted)


@dataclass(frozen=True, eq=False)
class Learned:
    """A text is in it or not. Only where it `is_complete` does that show the text to be new."""

    own: Fingerprints = field(default_factory=_sorted)
    inherited: Fingerprints = field(default_factory=_sorted)  # from its base runs
    calibration: Fingerprints = field(default_factory=_sorted)  # the rows behind its threshold

    @classmethod
    def unknown(cls, task: str) -> "Learned":
        """Return the record of a model that was trained for this task, and kept none."""
        return cls(inherited=_sorted([unrecorded(task)]))

    def __contains__(self, fingerprint: int) -> bool:
        keys = fingerprint, without_punctuation(fingerprint)
        return any(_holds(side, key) for side in (self.own, self.inherited) for key in keys)

    def was_calibrated_on(self, fingerprint: int) -> bool:
        return _holds(self.calibration, fingerprint)

    def knows_training_rows(self, task: str) -> bool:
        return unrecorded(task) not in self

    def is_complete(self, task: str) -> bool:
        return self.knows_training_rows(task) and not self.was_calibrated_on(unrecorded(task))

    def passed_on(self) -> "Learned":
        """Return what a new run that starts from this one has learned before its first step."""
        return Learned(inherited=np.union1d(self.own, self.inherited))

    def by_text_alone(self) -> "Learned":
        """Return the record for a model with other feature columns, to which only texts compare."""
        sides = without_punctuation(self.own), without_punctuation(self.inherited)
        return Learned(*map(np.unique, sides))

    def with_own(self, fingerprints: Iterable[int]) -> "Learned":
        return Learned(_sorted(fingerprints), self.inherited)

    def with_calibration(self, fingerprints: Iterable[int]) -> "Learned":
        return replace(self, calibration=_sorted(fingerprints))


def seen_rows(
    trained: int, rest: dict[str, Any] | None, *, complete: bool, calibrated: int = 0
) -> dict[str, Any]:
    """Return what a result says of the rows that its model had seen.

    `rest` is the metrics on the others, if it had seen any. They are `unseen` only if the model's
    record is `complete`.
    """
    seen: dict[str, Any] = {"trained": trained, "calibrated": calibrated, "complete": complete}
    if not complete:
        return {"learned_rows": None, "seen": seen if rest is None else seen | {"rest": rest}}
    result: dict[str, Any] = {"learned_rows": trained + calibrated}
    if calibrated:
        result["seen"] = seen
    if rest is not None:
        result["unseen"] = rest
    return result
