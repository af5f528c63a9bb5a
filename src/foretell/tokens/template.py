"""How a text or a pair becomes what the model reads, and what is kept of a long one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice
from typing import Any, Literal

import numpy as np

from foretell.options import Long
from foretell.tokens.packed import Packed
from foretell.tokens.ragged import Ids, Ragged
from foretell.tokens.tree import Tree


@dataclass(frozen=True)
class Template:
    """The tokens around texts. BERT's is `[CLS] first [SEP] second [SEP]`."""

    start: Sequence[int]
    separator: Sequence[int]
    end: Sequence[int] = ()
    segmented: bool = False  # what follows the separator is in segment 1
    pooling: Literal["mean", "cls"] = "mean"  # an encoder's head reads all tokens, or the first

    def join(self, first: Ids, second: Ids | None = None) -> Tree:
        rest = [] if second is None else [self.separator, second]
        pieces: list[Any] = [self.start, first, *rest, self.end]
        tokens = np.concatenate(pieces, dtype=np.int64, casting="unsafe")  # [] counts as floats
        in_second = len(second) + len(self.end) if second is not None and self.segmented else 0
        return Tree(tokens, second_segment=in_second)

    def room(self, max_tokens: int, texts: int = 1) -> int:
        """Return the tokens that are left for this many texts."""
        return max_tokens - len(self.start) - len(self.end) - len(self.separator) * (texts - 1)

    def fit(self, texts: Sequence[Ragged], rows: Ids, max_tokens: int, long: Long) -> Packed:
        """Return a truncated sequence for each of these rows, or one for each window of a long one.

        `texts` holds the rows' tokens: once, or for pairs the first texts and then the second.
        """
        room = self.room(max_tokens, len(texts))
        if np.any(sum(text.sizes for text in texts) > room):
            windows = [_windows(row, room, long) for row in zip(*texts, strict=True)]
            rows = rows.repeat(list(map(len, windows)))
            texts = [Ragged.of(side) for side in zip(*chain.from_iterable(windows), strict=True)]
        first, *second = texts
        rest: list[Ragged | Sequence[int]] = [self.separator, *second] if second else []
        ids = Ragged.side_by_side([self.start, first, *rest, self.end])
        if second and self.segmented:
            return Packed(ids, rows, second[0].sizes + len(self.end))
        return Packed(ids, rows, np.zeros(len(rows), np.int64))


def _windows(texts: tuple[Ids, ...], room: int, long: Long) -> list[tuple[Ids, ...]]:
    """Return what each sequence holds of one text, or of each text of a pair."""
    if sum(map(len, texts)) <= room:
        return [texts]
    rooms = [room]
    if len(texts) == 2:  # each may have half, and whatever the other does not need
        first = min(len(texts[0]), max(room // 2, room - len(texts[1])))
        rooms = [first, room - first]
    pieces = [_pieces(ids, size, long) for ids, size in zip(texts, rooms, strict=True)]
    return list(islice(zip(*map(cycle, pieces), strict=False), max(map(len, pieces))))


def _pieces(ids: Ids, room: int, long: Long) -> list[Ids]:
    if len(ids) <= room:
        return [ids]
    if long == "windows":  # of even length, so that they can be averaged with equal weights
        return np.array_split(ids, -(-len(ids) // room))
    head = {"head": room, "tail": 0, "head-tail": room // 4}[long]
    return [np.concatenate([ids[:head], ids[len(ids) - (room - head) :]])]
