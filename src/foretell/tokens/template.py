"""How a text or a pair becomes what the model reads: start token, text, second text, cue."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from foretell.nn.batch import Tree
from foretell.options import Long
from foretell.tokens.tokenizer import Ids

PAIR_SEPARATOR = "\n"


@dataclass(frozen=True)
class Layout:
    start: int
    separator: Ids
    cue: Ids  # the head reads its last token
    max_tokens: int
    long: Long

    def room(self, parts: int) -> int:
        """The tokens that are left for this many texts."""
        return self.max_tokens - 1 - len(self.cue) - len(self.separator) * (parts - 1)

    def trees(self, parts: Sequence[Ids]) -> list[Tree]:
        """Return one sequence, or one for each window of a long text."""
        room = self.room(len(parts))
        rooms = [room]
        if len(parts) == 2:  # each may have half, and whatever the other does not need
            first = min(len(parts[0]), max(room // 2, room - len(parts[1])))
            rooms = [first, room - first]
        pieces = [self._fit(part, size) for part, size in zip(parts, rooms, strict=True)]
        side_by_side = islice(zip(*map(cycle, pieces), strict=False), max(map(len, pieces)))
        return [self._join(*texts) for texts in side_by_side]

    def _fit(self, ids: Ids, room: int) -> list[Ids]:
        if len(ids) <= room:
            return [ids]
        if self.long == "windows":  # of even length, so that each deserves an equal say
            return np.array_split(ids, -(-len(ids) // room))
        head = {"head": room, "tail": 0, "head-tail": room // 4}[self.long]
        return [np.concatenate([ids[:head], ids[len(ids) - (room - head) :]])]

    def _join(self, first: Ids, second: Ids | None = None) -> Tree:
        rest = [] if second is None else [self.separator, second]
        return Tree(np.concatenate([[self.start], first, *rest, self.cue]))
