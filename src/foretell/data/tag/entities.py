"""Entities in tags of any scheme, counted as the CoNLL shared tasks count them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foretell.data.classes import class_key
from foretell.data.tag.schemes import OUTSIDE, Tag, continues, parse_tag
from foretell.metrics.scores import precision_recall_f1

Entity = tuple[int, int, str]  # its start, its end and its type
ByText = Iterable[Iterable[Entity]]  # the entities of each text

_IMPOSSIBLE = -1e9  # finite, so that some path always wins
_STAND_INS = {"B": "BISE", "I": "IBES", "E": "EISB", "S": "SBIE"}  # for a role that labels lack


class Scheme:
    """Writes entities with a model's own labels, however they were tagged."""

    def __init__(self, labels: Sequence[str], *, iob1: bool = False) -> None:
        tags = {_tag(label): label for label in labels}
        self._iob1, self._outside = iob1, tags.pop(OUTSIDE, "O")
        self._types = {class_key(tag.type): tag.type for tag in tags}
        self._labels = {(tag.role, class_key(tag.type)): label for tag, label in tags.items()}

    def spelled(self, found: Iterable[Entity]) -> list[Entity]:
        """Return the entities with their types as the model spells them."""
        return [(start, end, self._types.get(class_key(kind), kind)) for start, end, kind in found]

    def unknown(self, types: Iterable[str]) -> list[str]:
        return [kind for kind in types if class_key(kind) not in self._types]

    def retagged(self, tags: Sequence[str], *, drop_unknown: bool = False) -> list[str]:
        """A tag of an unknown type stays as it is, unless it is to be dropped."""
        written = [self._outside if drop_unknown or _is_outside(tag) else tag for tag in tags]
        before = None
        for start, end, kind in entities(tags):
            key = class_key(kind)
            roles = "S" if end - start == 1 else f"B{'I' * (end - start - 2)}E"
            if self._iob1:
                roles = ("B" if before == (start, key) else "I").ljust(end - start, "I")
            if key in self._types:
                written[start:end] = [self._label(role, key) for role in roles]
            before = end, key
        return written

    def _label(self, role: str, key: str) -> str:
        return next(
            filter(None, (self._labels.get((stand_in, key)) for stand_in in _STAND_INS[role]))
        )


def is_bio(labels: Sequence[str]) -> bool:
    """Whether the labels mark entities, in any scheme."""
    tags = [tag for label in labels if (tag := parse_tag(label))]
    bare = "O" in labels and ("M" not in labels or "B" in labels)
    return len(tags) == len(labels) and (bare or any(tag.type for tag in tags))


def is_iob1(rows: Iterable[Sequence[str]]) -> bool:
    """Whether most entities start with an I tag. The set of labels alone cannot tell."""
    roles = Counter(_tag(tags[start]).role for tags in rows for start, *_ in entities(tags))
    return 2 * roles["I"] > roles.total()


def entities(tags: Sequence[str]) -> Iterator[Entity]:
    """Yield each entity's start, end and type. A stray I- tag starts one."""
    start, before = 0, OUTSIDE
    for index, tag in enumerate([*map(_tag, tags), OUTSIDE]):
        if not continues(before, tag):
            if before != OUTSIDE:
                yield start, index, before.type
            start = index
        before = tag


def spans_of(tags: Sequence[str], offsets: Sequence[tuple[int, int]]) -> list[Entity]:
    """Return the entities with their places in characters."""
    return [(offsets[start][0], offsets[end - 1][1], kind) for start, end, kind in entities(tags)]


def span_metrics(wanted: ByText, predicted: ByText) -> dict[str, float]:
    """An entity is right only if its start, its end and its type all are."""
    true, found = _numbered(wanted), _numbered(predicted)
    scores = precision_recall_f1(len(true & found), len(found), len(true))
    return {f"entity_{name}": score for name, score in scores.items()}


def span_types(wanted: ByText, predicted: ByText) -> dict[str, dict[str, float]]:
    """Return precision, recall, F1 and support for each type that is wanted or predicted."""
    true, found = _numbered(wanted), _numbered(predicted)
    right, given, support = (
        Counter(entity[-1] for entity in each) for each in (true & found, found, true)
    )
    return {
        kind: precision_recall_f1(right[kind], given[kind], support[kind])
        | {"support": support[kind]}
        for kind in sorted(support | given)
    }


def best_tags(labels: Sequence[str], log_probs: ArrayLike, *, iob1: bool = False) -> list[int]:
    """Return the likeliest well-formed sequence, by Viterbi's method. `log_probs` is [U, C]."""
    scores = np.maximum(np.asarray(log_probs, dtype=np.float64), _IMPOSSIBLE / 1e3)
    if not len(scores):
        return []
    if not is_bio(labels):  # any label may follow any other
        return scores.argmax(axis=1).tolist()
    steps = transitions(tuple(labels), bool(iob1))
    best, between = steps[-1, :-1] + scores[0], steps[:-1, :-1]
    came_from = np.zeros(scores.shape, dtype=np.int32)
    for unit in range(1, len(scores)):
        ways = best[:, None] + between
        came_from[unit] = ways.argmax(axis=0)
        best = ways.max(axis=0) + scores[unit]
    path = [int((best + steps[:-1, -1]).argmax())]
    for pointers in came_from[:0:-1]:
        path.append(int(pointers[path[-1]]))
    return path[::-1]


@lru_cache(maxsize=8)
def transitions(labels: tuple[str, ...], iob1: bool) -> NDArray[np.float64]:
    """Return the score of each label after each other. The last row and column are the edges."""
    tags = [*map(_tag, labels), OUTSIDE]
    opened = {tag.type for tag in tags if tag.role == "B"}
    must_end = any(tag.role == "E" for tag in tags)

    def allowed(before: Tag, tag: Tag) -> bool:
        if iob1:  # B only parts two entities of one type
            return tag.role != "B" or before.type == tag.type and before != OUTSIDE
        if continues(before, tag):
            return True
        unfinished = must_end and before.role in "BI" and before.type in opened
        return not unfinished and not (tag.role in "IE" and tag.type in opened)

    return np.where([[allowed(before, tag) for tag in tags] for before in tags], 0, _IMPOSSIBLE)


@lru_cache(maxsize=8)
def boundaries(labels: tuple[str, ...]) -> NDArray[np.bool_]:
    """Return whether each label is in another entity than each before it, as in `transitions`."""
    tags = [*map(_tag, labels), OUTSIDE]
    return np.array([[not continues(before, tag) for tag in tags] for before in tags])


def _tag(label: str) -> Tag:
    """A label with no prefix is a type, and a run of it is one entity."""
    return parse_tag(label) or Tag("I", label)


def _is_outside(label: str) -> bool:
    return parse_tag(label) == OUTSIDE


def _numbered(rows: ByText) -> set[tuple[int, int, int, str]]:
    return {(number, *entity) for number, row in enumerate(rows) for entity in row}
