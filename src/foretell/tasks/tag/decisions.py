"""What the training data decides about a tagger: its scheme of tags, its units and its head."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from foretell.changes import changed
from foretell.data.tag.entities import is_bio, is_iob1
from foretell.data.tag.levels import by_level
from foretell.data.tag.offsets import RARE
from foretell.data.tag.records import Tagged
from foretell.data.tag.schemes import parse_tag
from foretell.data.tag.words import Grain, Span, cutting, split_words
from foretell.errors import InputError
from foretell.progress import notify

_ENOUGH_SPANS, _ENOUGH_FRACTION = 10, 0.02  # for overlaps to be learned; either will do
_LONGER, _MIN_SPAN = 2, 16  # times the longest marked span, or this many units, can be found


def uses_iob1(sequences: Sequence[Tagged]) -> bool:
    """Types with no prefix are IOB1 too. Unlike parts of speech, they have O as commonest label."""
    counts = Counter(label for item in sequences for label in item.labels)
    iob1 = is_iob1(item.labels for item in sequences)
    if is_bio(list(counts)):
        return iob1
    if counts["O"] < max(counts.values()) or max(map(len, counts)) == 1:
        return False
    if not iob1 and not all(map(parse_tag, counts)):
        where, label = next(
            (item.record.where, tag)
            for item in sequences
            for tag in item.labels
            if not parse_tag(tag)
        )
        raise InputError(
            f"The sentence at {where} has the label {label[:40]!r}, where others are entity tags. "
            "Give it a prefix such as B-, or write the letter O for no entity."
        )
    return iob1


def max_span_for(sequences: Sequence[Tagged], grain: Grain) -> int:
    """Return the most units in a span that the head scores, or 0 if tags will do.

    A stray overlap leaves the tagger as it would be without it.
    """
    rows = [(item, item.spans) for item in sequences if item.spans]
    total = sum(len(spans) for _, spans in rows)
    inside = [(item, span) for item, spans in rows for span in chain(*by_level(spans)[1:])]
    if not inside:
        return 0
    if len(inside) >= min(_ENOUGH_SPANS, _ENOUGH_FRACTION * total):
        marked = (item.raw[start:end] for item, spans in rows for start, end, _ in spans)
        max_span = max(_MIN_SPAN, _LONGER * max(len(split_words(text, grain)) for text in marked))
        notify(f"Some spans overlap, so the model scores every span of up to {max_span:,} tokens.")
        return max_span
    item, (start, end, _) = inside[0]
    changed(
        "spans_left_out",
        len(inside),
        f"Training leaves out {len(inside):,} of {total:,} spans, such as "
        f"{item.raw[start:end][:40]!r} in {item.record.where}. Too few overlap to learn from, "
        f"which takes {_ENOUGH_SPANS}. They still count in every score.",
    )
    return 0


def grain_for(
    sequences: Sequence[Tagged], asked: Grain | None = None, *, exact: bool = False
) -> Grain:
    """Return the largest units that fit the spans.

    Characters take several times the tokens and hide words from a base, so rare spans get none.
    Those are widened, or if `exact` refused.
    """

    def cut_at(grain: Grain) -> list[tuple[Tagged, Span]]:
        rows = (item for item in sequences if item.spans)
        return [
            (item, span)
            for item in rows
            for span in cutting(item.spans or (), split_words(item.raw, grain))
        ]

    if not (words := cut_at("words")):
        return asked or "words"
    total, parts = sum(len(item.spans or ()) for item in sequences), len(cut_at("parts"))
    grain: Grain = "words" if parts >= len(words) else "parts"
    grain = asked or ("characters" if parts >= RARE * total else grain)
    if grain != "words":
        notify(f"{len(words):,} of {total:,} spans cut a word, so the model tags its {grain}.")
    if cut := cut_at(grain):
        item, (start, end, _) = cut[0]
        problem = (
            f"{len(cut):,} of {total:,} spans cut a word, such as {item.raw[start:end][:40]!r} in "
            f"{item.record.where}."
        )
        if exact:
            raise InputError(
                f"{problem} If they are slips, correct them, or add --grain {grain} to widen them. "
                "To learn them as they are, add --grain characters, which is slower."
            )
        changed("spans_widened", len(cut), f"{problem} Training widens them to the whole word.")
    return grain
