"""Entities in BIO tags, counted as the CoNLL shared tasks count them."""

import re
from collections.abc import Iterator, Sequence

from foretell.tasks.metrics import precision_recall_f1

_TAG = re.compile(r"O|[BIESLU](-.+)?")  # BIO, BIOES or BILOU


def is_bio(labels: Sequence[str]) -> bool:
    return "O" in labels and all(map(_TAG.fullmatch, labels))


def entities(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Yield each entity's start, end and type. A stray I- tag starts one."""
    start, before = 0, "O"
    for index, tag in enumerate([*tags, "O"]):
        if not (before[0] in "BI" and tag[0] in "IEL" and before[2:] == tag[2:]):
            if before != "O":
                yield start, index, before[2:]
            start = index
        before = tag


def entity_metrics(
    labels: Sequence[str], wanted: Sequence[Sequence[int]], predicted: Sequence[Sequence[int]]
) -> dict[str, float]:
    """An entity is right only if its start, its end and its type all are."""
    true, found = (
        {(at, *it) for at, row in enumerate(rows) for it in entities([labels[tag] for tag in row])}
        for rows in (wanted, predicted)
    )
    scores = precision_recall_f1(len(true & found), len(found), len(true))
    return {f"entity_{name}": score for name, score in scores.items()}
