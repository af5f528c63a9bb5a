"""The tokens of many rows, as an engine takes them.

A row is one text, pair or question. It may have several sequences: the windows of a long text, both
orders of a pair, or the options of a question. An empty text has none.

    row          0                 2
    ids          [CLS] a b [SEP]   [CLS] c d [SEP]   [CLS] e [SEP]
    owners       0                 2                 2

Shapes: S sequences, F features of a table's other columns.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from foretell.tokens.ragged import Ids, Ragged, sizes_of
from foretell.tokens.tree import Tree

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Packed:
    ids: Ragged  # each sequence's tokens
    owners: Ids  # [S] each sequence's row
    second_segments: Ids  # [S] how many of its last tokens are in segment 1
    reads: Ragged | None = None  # for a tagger, the tokens that the head reads for each unit
    branches: Ragged | None = None  # for a decoder's options, the size of each; they end a sequence
    features: NDArray[np.float32] | None = None  # [S, F] those of each sequence's row

    @classmethod
    def of(cls, rows: Sequence[Sequence[Tree]], reads: Sequence[Ids] | None = None) -> "Packed":
        """Pack each row's trees. `reads` has an array for each tree."""
        trees = [tree for row in rows for tree in row]
        branches = [sizes_of(tree.branches) for tree in trees]
        return cls(
            ids=Ragged.of([np.concatenate([tree.trunk, *tree.branches]) for tree in trees]),
            owners=np.arange(len(rows)).repeat(sizes_of(rows)),
            second_segments=np.array([tree.second_segment for tree in trees], np.int64),
            reads=None if reads is None else Ragged.of(reads),
            branches=Ragged.of(branches) if any(map(len, branches)) else None,
        )

    @classmethod
    def stacked(cls, parts: Sequence["Packed"]) -> "Packed":
        """Return the sequences of each part in turn. They keep their owners."""
        if len(parts) == 1:
            return parts[0]
        reads = [part.reads for part in parts if part.reads is not None]
        branches = [part.branches for part in parts if part.branches is not None]
        features = [part.features for part in parts if part.features is not None]
        return cls(
            ids=Ragged.stacked([part.ids for part in parts]),
            owners=np.concatenate([part.owners for part in parts]),
            second_segments=np.concatenate([part.second_segments for part in parts]),
            reads=Ragged.stacked(reads) if reads else None,
            branches=Ragged.stacked(branches) if branches else None,
            features=np.concatenate(features) if features else None,
        )

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def tokens(self) -> int:
        return len(self.ids.values)

    @property
    def output_counts(self) -> Ids:
        """How many rows of logits each sequence gives [S]."""
        for outputs in self.reads, self.branches:
            if outputs is not None:
                return outputs.sizes
        return np.ones(len(self), np.int64)

    def take(self, sequences: Ids) -> "Packed":
        return Packed(
            ids=self.ids.take(sequences),
            owners=self.owners[sequences],
            second_segments=self.second_segments[sequences],
            reads=None if self.reads is None else self.reads.take(sequences),
            branches=None if self.branches is None else self.branches.take(sequences),
            features=None if self.features is None else self.features[sequences],
        )

    def by_owner(self, values: Iterable[Value], rows: int) -> list[list[Value]]:
        """Group a value for each sequence by its row."""
        groups: list[list[Value]] = [[] for _ in range(rows)]
        for owner, value in zip(self.owners.tolist(), values, strict=True):
            groups[owner].append(value)
        return groups

    def trees(self) -> list[Tree]:
        if self.branches is None:
            seconds = self.second_segments.tolist()
            return [Tree(ids, (), second) for ids, second in zip(self.ids, seconds, strict=True)]
        trees = []
        for ids, sizes in zip(self.ids, self.branches, strict=True):
            trunk, *branches = np.split(ids, len(ids) - sizes[::-1].cumsum()[::-1])
            trees.append(Tree(trunk, tuple(branches)))
        return trees
