"""Entities as character spans, in the layouts of annotation tools, and what their offsets count."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from foretell.errors import InputError
from foretell.files.columns import as_list, fold
from foretell.files.tables import Record
from foretell.progress import notify
from foretell.tasks.tag.words import Offsets, Span, cutting, graphemes, split_words

_KEYS = (
    ("start", "start_offset", "start_char", "begin"),
    ("end", "end_offset", "end_char"),
    ("label", "labels", "type"),
)
_CODE_POINTS, _UTF_16, _GRAPHEMES = "code points", "UTF-16 units", "grapheme clusters"


class Marked(NamedTuple):
    """A record's text, and its list of spans as the file has it."""

    record: Record
    text: str
    listed: Any


class _Written(NamedTuple):
    start: int
    end: int
    label: str
    quote: str | None
    unit_is_open: bool  # whether its layout is written with more than one unit


def are_spans(value: Any) -> bool:
    """Tell a list of spans from a list of tags."""
    items = as_list(value)
    first = items[0] if items and items != [value] else None
    return isinstance(first, Mapping | list | tuple) and len(first) > 1


def read_spans(rows: Sequence[Marked], name: str) -> list[tuple[Offsets, list[Span]]]:
    """Return each text's words, and its spans in code points and in order."""
    written = [_written(row) for row in rows]
    words = [split_words(row.text) for row in rows]
    unit = _unit_of(rows, written, words, name)
    spans = [_checked(row, each, unit) for row, each in zip(rows, written, strict=True)]
    cut = [
        (row, it)
        for row, each, offsets in zip(rows, spans, words, strict=True)
        for it in cutting(each, offsets)
    ]
    if cut:
        row, span = cut[0]
        notify(
            f"{len(cut):,} of {sum(map(len, spans)):,} spans start or end inside a word, such as "
            f"{row.text[span.start : span.end][:40]!r} in {row.record.where}. The whole word is "
            "tagged. If there are many, check the offsets: they count from 0 and exclude the end."
        )
    return list(zip(words, spans, strict=True))


def _written(row: Marked) -> list[_Written]:
    items = [] if row.listed is None or row.listed == "" else as_list(row.listed)
    return [_parse(item, row.record) for item in items]


def _parse(item: Any, record: Record) -> _Written:
    values, quote, is_open = item, None, True
    if isinstance(item, Mapping):
        named = {fold(str(key)): value for key, value in item.items()}
        values = [next((named[key] for key in keys if key in named), None) for keys in _KEYS]
        quote = named["text"] if isinstance(named.get("text"), str) else None
        is_open = quote is not None or "start_offset" in named
    match values:
        case [start, end, str() | int() as label] | [start, end, [str() as label]]:
            start, end = (record.string(it, "a span").strip() for it in (start, end))
            whole = all(it.removeprefix("-").isdecimal() and len(it) < 19 for it in (start, end))
            if whole and str(label).strip():
                return _Written(int(start), int(end), str(label).strip(), quote, is_open)
    raise InputError(
        f"{record.where}: {str(item)[:80]} is not a span. Give each a start, an end and one label, "
        'as in {"start": 0, "end": 4, "label": "person"}.'
    )


def _unit_of(
    rows: Sequence[Marked], written: Sequence[list[_Written]], words: Sequence[Offsets], name: str
) -> str:
    """Return the unit under which spans best fit their quotes and words; the tool's own in a tie.

    Browsers count an emoji as two. doccano exports that, or grapheme clusters on request, and so
    did early versions of Label Studio.
    """
    telling = [it for it in zip(rows, written, words, strict=True) if not it[0].text.isascii()]
    spans = [span for _, each, _ in telling for span in each]
    if not spans or not all(span.unit_is_open for span in spans):
        return _CODE_POINTS
    doccano = all("id" in row.record.cells for row in rows) and spans[0].quote is None
    units = [_UTF_16, _CODE_POINTS] if doccano else [_CODE_POINTS, _UTF_16]
    placed = {
        unit: [_placed(row.text, each, unit) for row, each, _ in telling]
        for unit in [*units, _GRAPHEMES]
    }

    def misfits(unit: str) -> tuple[int, int]:
        pairs = zip(placed[unit], telling, strict=True)
        cut = sum(len(cutting(filter(None, each), offsets)) for each, (*_, offsets) in pairs)
        return sum(each.count(None) for each in placed[unit]), cut

    unit = min(placed, key=misfits)
    if placed[unit] == placed[_CODE_POINTS] and (not doccano or placed[unit] == placed[_UTF_16]):
        return _CODE_POINTS
    notify(f"The offsets in {name} count {unit}.")
    return unit


def _placed(text: str, written: Iterable[_Written], unit: str) -> list[Span | None]:
    """Return each span in code points with no spaces at its edges, or None if it does not fit."""
    place = _code_point_finder(text, unit)
    spans: list[Span | None] = []
    for span in written:
        start, end = place(span.start), place(span.end)
        covered = "" if start is None or end is None else text[start:end]
        if start is None or not covered.strip() or not _agrees(span.quote, covered):
            spans.append(None)
        else:
            start += len(covered) - len(covered.lstrip())
            spans.append(Span(start, start + len(covered.strip()), span.label))
    return spans


def _code_point_finder(text: str, unit: str) -> Callable[[int], int | None]:
    """Return a function from an offset to a code point's index, or to None if there is none."""
    if unit == _CODE_POINTS:
        return lambda offset: offset if 0 <= offset <= len(text) else None
    if unit == _GRAPHEMES:
        return dict(enumerate(accumulate(map(len, graphemes(text)), initial=0))).get
    offsets = accumulate((1 + (character > "\uffff") for character in text), initial=0)
    return {offset: index for index, offset in enumerate(offsets)}.get


def _agrees(quote: str | None, covered: str) -> bool:
    """Label Studio quotes a line break as a backslash and an n."""
    return quote is None or covered.split() in (quote.split(), quote.replace("\\n", "\n").split())


def _checked(row: Marked, written: list[_Written], unit: str) -> list[Span]:
    placed, where = _placed(row.text, written, unit), row.record.where
    if None in placed:
        span = written[placed.index(None)]
        (unquoted,) = _placed(row.text, [span._replace(quote=None)], unit)
        if unquoted:
            covered = row.text[unquoted.start : unquoted.end]
            fault = f"covers {covered[:80]!r}, but quotes {str(span.quote)[:80]!r}"
        elif 0 <= span.start <= span.end <= len(row.text):
            fault = "covers no whole character but spaces"
        else:
            fault = f"is out of range for a text of {len(row.text):,} characters"
        raise InputError(
            f"{where}: the span from {span.start} to {span.end} {fault}. "
            "Correct it; offsets count from 0, and exclude the end."
        )
    spans = sorted(set(filter(None, placed)))
    for first, second in pairwise(spans):
        if second.start < first.end:
            one, other = (
                f"{row.text[start:end][:40]!r} ({label})" for start, end, label in (first, second)
            )
            raise InputError(
                f"{where}: the spans {one} and {other} overlap. A word takes one tag, so keep one."
            )
    return spans
