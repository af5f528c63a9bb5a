"""The rows that a run has learned from, known by their hashes alone."""

import hashlib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import regex  # type: ignore[import-untyped]
from numpy.typing import NDArray

Fingerprints = NDArray[np.int64]

GUESSED = "guessed"  # stands for the task, where a text was learned with a guessed label
_SPACING_AND_PUNCTUATION = regex.compile(r"[\s\p{P}\p{Cf}]+")


def fingerprint(text: str, task: str = "") -> int:
    """Return a hash that texts share if they differ only in case, spacing or punctuation.

    It differs by task, since a model that has only read a text has not learned its label.
    """
    plain = unicodedata.normalize("NFKC", text).casefold()
    letters = _SPACING_AND_PUNCTUATION.sub("", plain) or plain.strip()  # ":)" is not ":("
    data = letters.encode(errors="replace")
    digest = hashlib.blake2b(data, digest_size=8, person=task.encode()).digest()
    return int.from_bytes(digest, signed=True)


def _sorted(fingerprints: Iterable[int] = ()) -> Fingerprints:
    return np.unique(np.fromiter(fingerprints, np.int64))


@dataclass(frozen=True, eq=False)
class Learned:
    own: Fingerprints = field(default_factory=_sorted)
    inherited: Fingerprints = field(default_factory=_sorted)  # from its base runs

    def __contains__(self, fingerprint: int) -> bool:
        sides = self.own, self.inherited
        return any(fingerprint in it[it.searchsorted(fingerprint) :][:1] for it in sides)

    def passed_on(self) -> "Learned":
        """Return what a new run that starts from this one has learned before its first step."""
        return Learned(inherited=np.union1d(self.own, self.inherited))

    def with_own(self, fingerprints: Iterable[int]) -> "Learned":
        return Learned(_sorted(fingerprints), self.inherited)
