"""A first pass over plain text: its size and checksum, and the stretches to hold out."""

import zlib
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from foretell.data.splits import Past, hold_out
from foretell.errors import InputError
from foretell.files.documents import Document
from foretell.runs import migrations
from foretell.runs.learned import Fingerprints, fingerprint, without_punctuation

_HELD_OUT_FRACTIONS = 0.04, 0.1  # of a long text, and of a short one
_ENOUGH_HELD_OUT = 2000  # characters
_MAX_HELD_OUT = 250_000
_HELD_OUT_STRETCHES = 8
_MANY_DOCUMENTS = 20
_SHORTEST_TO_SPLIT = 20  # characters


@dataclass(frozen=True)
class Survey:
    """What one pass over the text tells, before there is a tokenizer."""

    lengths: NDArray[np.int64]  # of each document, in characters
    keys: Fingerprints  # that the copies of each document share
    line_breaks: int
    spaces: int
    lines: bool
    checksum: int

    @classmethod
    def of(cls, documents: Iterable[Document], *, lines: bool) -> "Survey":
        lengths, line_breaks, spaces = array("q"), 0, 0
        keys, checksum = array("q"), 0
        for document in documents:
            lengths.append(0)
            keys.append(document_key(document))
            for piece in document.pieces():
                lengths[-1] += len(piece)
                line_breaks += piece.count("\n")
                spaces += piece.count(" ")
                checksum = zlib.crc32(piece.encode(errors="replace"), checksum)
        checksum = zlib.crc32(lengths, checksum)
        return cls(np.array(lengths), np.array(keys), line_breaks, spaces, lines, checksum)

    @property
    def characters(self) -> int:
        return int(self.lengths.sum())

    @property
    def has_examples(self) -> bool:
        """Whether there are enough documents to learn how one starts and ends."""
        return self.lines or len(self.lengths) >= _MANY_DOCUMENTS

    def mark(self, seed: int) -> int:
        """Return a hash that stands for this text, less the stretches that the seed holds out."""
        return fingerprint(f"{self.checksum} seed {seed}", "held out")

    def held_out_cuts(self, seed: int, name: str, past: Past) -> list[int]:
        """Return where held-out stretches start and stop, counted in characters over all text."""
        total, lengths = self.characters, self.lengths
        fraction = np.clip(_ENOUGH_HELD_OUT / total, *_HELD_OUT_FRACTIONS)
        wanted = int(np.clip(total * fraction, 2, _MAX_HELD_OUT))
        too_short = np.count_nonzero(lengths) < 2 if self.lines else total < _SHORTEST_TO_SPLIT
        if too_short:
            least = "2 lines" if self.lines else f"{_SHORTEST_TO_SPLIT} characters"
            raise InputError(
                f"{name} is too short to split into training and validation text, which takes "
                f"{least}. Add text, or give --valid."
            )
        filled = np.flatnonzero(lengths)
        keys, are_short = self.keys[filled].tolist(), lengths.max() <= 2 * wanted
        distinct = len(set(map(without_punctuation, keys)))
        has_copies = past.copies_together and 1 < distinct < len(keys)
        if self.lines or has_copies or (self.has_examples and are_short):
            count = int(np.clip(round(len(keys) * wanted / total), 1, len(keys) - 1))
            if past.copies_together:
                held = hold_out(keys, seed, name, past.learned, fraction=count / len(keys)).valid
                chosen = filled[sorted(held)]
            else:
                chosen = migrations.held_out_documents(filled, count, seed)
            stops = lengths.cumsum()[chosen]
            starts = stops - lengths[chosen]
        else:  # one stretch from each part of the text
            count = int(np.clip(wanted // 1000, 1, _HELD_OUT_STRETCHES))
            part, size = total // count, wanted // count
            offsets = np.random.default_rng(seed).integers(part - size, size=count)
            starts = np.arange(count) * part + offsets
            # A base run may have read these documents. Then only what it held out is new to it.
            if self.mark(seed) not in past.learned:
                owners = self.keys[lengths.cumsum().searchsorted(starts, side="right")]
                starts = starts[[key not in past.learned for key in owners.tolist()]]
            stops = starts + size
        return np.column_stack([starts, stops]).ravel().tolist()


def document_key(document: Document) -> int:
    """A document that is too long for one piece is known by its first, and its length."""
    pieces = document.pieces()
    opening, rest = next(pieces, ""), sum(map(len, pieces))
    return fingerprint(f"{opening}{rest or ''}", "lm")


def split_off(
    documents: Iterable[Document], cuts: list[int], held_out: list[Document]
) -> Iterator[Iterator[str]]:
    """Yield the passages to train on, and append those between pairs of cuts to `held_out`."""

    def labelled_pieces() -> Iterator[tuple[tuple[int, int], str]]:
        position = 0
        for number, document in enumerate(documents):
            for piece in document.pieces():
                while piece:
                    region = bisect_right(cuts, position)
                    room = cuts[region] - position if region < len(cuts) else len(piece)
                    part, piece = piece[:room], piece[room:]
                    position += len(part)
                    yield (number, region), part

    for (_, region), group in groupby(labelled_pieces(), key=lambda labelled: labelled[0]):
        pieces = (piece for _, piece in group)
        if region % 2:
            held_out.append(Document("".join(pieces)))
        else:
            yield pieces
