"""What the offsets of spans count, and whether they are out of step with their text."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import regex  # type: ignore[import-untyped]

from foretell.data.tag.words import Grain, Span, cutting, split_words
from foretell.errors import InputError
from foretell.files.tables import TABLE_SUFFIXES, Record, Source, as_path, name_of, suffix_of
from foretell.files.text import TextFile
from foretell.progress import notify

RARE = 0.1  # a smaller fraction of the spans is taken for slips of the mouse

_CODE_POINTS, _UTF_16, _GRAPHEMES = "code points", "UTF-16 units", "grapheme clusters"
_LENGTHS: dict[str, Callable[[str], int]] = {
    _CODE_POINTS: len,
    _UTF_16: lambda piece: len(piece) + (piece > "\uffff"),
    _GRAPHEMES: lambda piece: 1,
    "UTF-8 bytes": lambda piece: len(piece.encode(errors="surrogatepass")),
}
_REPAIRS = {  # whole shifts first, since half of one may also fit once spaces are dropped
    (-1, -1): "take 1 from each start and end",
    (1, 1): "add 1 to each start and end",
    (0, 1): "add 1 to each end",
    (-1, 0): "take 1 from each start",
}
_CLITICS = set("은는이가을를에의와과도로만" + "وبلفك" + "בהוכלמש")  # Korean, Arabic and Hebrew
_MEASURE = regex.compile(r"\d\p{L}")  # 5|g
_QUOTE = 'give each span its "text", as in {"start": 0, "end": 3, "label": "x", "text": "Ann"}'


class Written(NamedTuple):
    """A span as the file has it."""

    start: int
    end: int
    label: str
    quote: str | None
    unit_is_open: bool  # whether its layout is written with more than one unit


class Marked(NamedTuple):
    record: Record
    text: str
    spans: list[Written]


class Unit(NamedTuple):
    name: str = _CODE_POINTS
    line_break: int | None = None  # its length, if not that in the text


def unit_of(rows: Sequence[Marked], source: Source, encoding: str | None) -> Unit:
    """Return the unit under which spans best fit their quotes and words; the tool's own in a tie.

    Browsers count an emoji as two. doccano exports that, or grapheme clusters on request, and so
    did early versions of Label Studio.
    """
    name = name_of(source)
    had_crlf = any("\n" in row.text for row in rows) and _has_crlf_in_cells(source, encoding)
    telling = [row for row in rows if row.spans and (not row.text.isascii() or "\n" in row.text)]
    spans = [span for row in telling for span in row.spans]
    is_open = bool(spans) and all(span.unit_is_open for span in spans)
    doccano = is_open and all("id" in row.record.cells for row in rows) and spans[0].quote is None
    names = [_UTF_16, _CODE_POINTS] if doccano else [_CODE_POINTS, _UTF_16]
    units = [Unit(kind) for kind in [*names, _GRAPHEMES]] if is_open else [Unit()]
    places = cache(lambda unit: [placed(row.text, row.spans, unit) for row in telling])
    split = cache(split_words)

    def misfits(unit: Unit, grain: Grain = "words") -> tuple[int, int]:
        pairs = zip(places(unit), telling, strict=True)
        cut = sum(len(cutting(filter(None, each), split(row.text, grain))) for each, row in pairs)
        return sum(each.count(None) for each in places(unit)), cut

    unit = min(units, key=misfits)
    if had_crlf or any(misfits(unit, "parts")):
        others = [Unit(other.name, length) for length in (2, 1) for other in units]
        unit = min([*units, *others, Unit("UTF-8 bytes")], key=misfits)
    rival = unit._replace(line_break=2)
    if had_crlf and misfits(rival) == misfits(unit) and places(rival) != places(unit):
        raise InputError(
            f"The texts in {name} have Windows line breaks. Do the offsets count each as one "
            f"character, or as two? The spans fit both. To settle it, {_QUOTE}."
        )
    if any(places(unit) != places(other) for other in (Unit(), units[0])):
        breaks = f", and {unit.line_break} for a line break" if unit.line_break else ""
        notify(f"The offsets in {name} count {unit.name}{breaks}.")
    return unit


def _has_crlf_in_cells(source: Source, encoding: str | None) -> bool:
    """Reading a delimited table makes one character of CR LF."""
    if not (path := as_path(source)) or suffix_of(path) in TABLE_SUFFIXES - {
        ".csv",
        ".tsv",
        ".tab",
    }:
        return False
    with TextFile(path, encoding).open() as text:
        text.buffer.seek(0)
        quoted = text.buffer.read().decode(text.encoding).split('"')[1::2]
    return any("\r\n" in cell for cell in quoted)


def placed(text: str, written: Iterable[Written], unit: Unit) -> list[Span | None]:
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


def check_in_step(rows: Sequence[Marked], unit: Unit) -> None:
    """Ask about spans that cut words as wrong offsets do, and not as an affix does."""
    cut = []
    for row in rows:
        words, unquoted = split_words(row.text), [span for span in row.spans if span.quote is None]
        written = dict(zip(placed(row.text, unquoted, unit), unquoted, strict=True))
        for span in cutting(filter(None, written), words):
            if not _MEASURE.match(row.text, span.end - 1):
                cut.append((row, words, written[span], span))
    least = RARE * sum(len(row.spans) for row in rows)

    def ask(row: Marked, span: Span, count: int, repair: str) -> InputError:
        return InputError(
            f"{row.record.where}: a span covers {row.text[span.start : span.end][:40]!r}, and "
            f"{count:,} in all cut words like it. Are the offsets wrong? They count from 0 and "
            f"exclude the end. If so, {repair}. If they are right, {_QUOTE}."
        )

    for (left, right), repair in _REPAIRS.items():
        mended, affixes = [], set()
        for row, words, given, span in cut:
            moved = given._replace(start=given.start + left, end=given.end + right)
            (whole,) = placed(row.text, [moved], unit)
            if whole and not cutting([whole], words):
                name = row.text[span.start : span.end]
                gained = row.text[whole.start : span.start] + row.text[span.end : whole.end]
                if gained not in _CLITICS:
                    mended.append((row, span))
                    affixes.add((name, gained))
        # Three names with one ending, as in Peter|s, Anna|s and Tom|s, are no accident.
        one_affix = left != right and len(affixes) > 2 and len({affix for _, affix in affixes}) == 1
        if len(mended) >= least and 2 * len(mended) > len(cut) and not one_affix:
            raise ask(*mended[0], len(mended), repair)
    astride = [
        (row, span)  # such as "ar t" in "Omar today"
        for row, words, _, span in cut
        if " " in row.text[span.start : span.end]
        and not any(span.start == start or span.end == end for start, end in words)
    ]
    if astride and len(astride) >= least:
        raise ask(*astride[0], len(astride), "correct them")


def _code_point_finder(text: str, unit: Unit) -> Callable[[int], int | None]:
    """Return a function from an offset to a code point's index, or to None if there is none."""
    if unit == Unit():
        return lambda offset: offset if 0 <= offset <= len(text) else None
    piece = r"\X" if unit.name == _GRAPHEMES else r"\r?\n|." if unit.line_break else r"(?s)."
    pieces = regex.findall(piece, text)
    length = _LENGTHS[unit.name]
    lengths = (
        unit.line_break if unit.line_break and piece.endswith("\n") else length(piece)
        for piece in pieces
    )
    offsets, indices = accumulate(lengths, initial=0), accumulate(map(len, pieces), initial=0)
    return dict(zip(offsets, indices, strict=True)).get


def _agrees(quote: str | None, covered: str) -> bool:
    """Label Studio quotes a line break as a backslash and an n."""
    return quote is None or covered.split() in (quote.split(), quote.replace("\\n", "\n").split())
