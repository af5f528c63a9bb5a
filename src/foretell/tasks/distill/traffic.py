"""Unlabelled text as a sample of traffic, copies included, with a part that no stage may learn."""

import math
import random
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from foretell.changes import changed
from foretell.errors import InputError
from foretell.metrics.scores import Flags
from foretell.runs.learned import Fingerprints, fingerprint, without_punctuation
from foretell.tokens.ragged import Ids

# The number of disagreements that the target should allow in the test set. With fewer, the
# confidence bound is loose, and too many texts are passed to the teacher.
_MIN_ROOM, _MAX_ROOM = 30, 60


class Traffic(NamedTuple):
    items: list[Any]  # one for each way in which a text is written, in the order of their hashes
    rows: Ids  # [N] how often each came
    keys: Fingerprints  # [N] that copies share


def read_traffic(items: Iterable[Any], name: str, most: int, seed: int) -> Traffic:
    """Past `most` distinct texts, sample rows and not texts, so a common text keeps its weight."""
    draw, cutoff, read = random.Random(seed).random, 1.0, 0
    found: dict[str, tuple[Any, list[float]]] = {}  # each text's first row, and all rows' draws

    def thinned() -> tuple[dict[str, tuple[Any, list[float]]], float]:
        below = sorted(min(draws) for _, draws in found.values())[most]
        kept = ((item, [own for own in draws if own < below]) for item, draws in found.values())
        return {item.text: (item, draws) for item, draws in kept if draws}, below

    for item in items:
        read += 1
        if item.text.strip() and (own := draw()) < cutoff:
            found.setdefault(item.text, (item, []))[1].append(own)
            if len(found) > 2 * most:
                found, cutoff = thinned()
    if len(found) > most:
        found, cutoff = thinned()
    keys = {text: fingerprint(text) for text in found}
    texts = sorted(found, key=lambda text: (keys[text], text))
    rows = np.array([len(found[text][1]) for text in texts], np.int64)
    if count := read - int(rows.sum()):
        why = f"are past --max-texts {most}" if cutoff < 1 else "are empty"
        changed("rows_left_out", count, f"Leaving out {count:,} rows of {name} that {why}.")
    hashes = np.array([keys[text] for text in texts], np.int64)
    return Traffic([found[text][0] for text in texts], rows, hashes)


def kept_to_test(
    traffic: Traffic, is_learned: Callable[[Any], bool], target: float, needed: int, seed: int
) -> Flags:
    """Draw a fifth of the texts, or up to half of a few, from those that nothing has learned.

    Near-copies stay together. At least so many are `needed`.
    """
    groups = without_punctuation(traffic.keys)
    learned = np.fromiter(map(is_learned, traffic.items), bool, len(groups))
    distinct, new = len(np.unique(groups)), np.setdiff1d(groups, groups[learned])
    if len(new) < 2 * needed:
        others = ""
        if distinct > len(new):
            others = f", besides {distinct - len(new):,} that are labelled or already learned"
        raise InputError(
            f"An agreement of {target} needs at least {2 * needed:,} different unlabelled texts "
            f"that are new to the teacher and the base, and there are {len(new):,}"
            f"{others}. Add more, or lower --agreement. "
            "Several thousand give a much quicker model."
        )
    least, most = (math.ceil(room / (1 - target)) for room in (_MIN_ROOM, _MAX_ROOM))
    count = min(max(needed, int(np.clip(distinct // 5, least, most))), len(new) // 2)
    return np.isin(groups, np.random.default_rng(seed).permutation(new)[:count])
