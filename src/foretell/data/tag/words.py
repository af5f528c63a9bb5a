"""Raw text as words, and character spans as a tag for each word."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import regex  # type: ignore[import-untyped]

Offsets = list[tuple[int, int]]  # a start and an end in code points, the end excluded
Grain = Literal["words", "parts", "characters"]  # how finely raw text is split

# Chinese, Japanese, Yi, and the scripts of South-East Asia.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=CJ}\p{Yi}\p{Line_Break=SA}"
# \X is a character as a reader sees it: with its marks, or all the parts of an emoji.
_LETTERS = rf"(?:(?=[\p{{L}}\p{{N}}])(?![{_UNSPACED}])\X)++"
_MARKS = r"[\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=V}\p{GCB=T}\u200d]*"  # and Korean jamo
_DIGIT, _CAPITAL = rf"(?:(?![{_UNSPACED}])[\p{{N}}]{_MARKS})", rf"(?:[\p{{Lu}}]{_MARKS})"
_SMALL = rf"(?:(?![\p{{Lu}}\p{{Hangul}}{_UNSPACED}])[\p{{L}}]{_MARKS})"
_CHARACTER = rf"[\p{{L}}\p{{N}}]{_MARKS}|(?=\S)\X"
PATTERNS: dict[Grain, regex.Pattern] = {
    "words": regex.compile(rf"{_LETTERS}|(?=\S)\X"),
    # 500|mg, Visit|Paris, 서|울|에|서
    "parts": regex.compile(rf"{_DIGIT}+|{_CAPITAL}+{_SMALL}*|{_SMALL}+|{_CHARACTER}"),
    "characters": regex.compile(_CHARACTER),
}
CONLL_WORD = regex.compile(
    rf"""https?://\S*[\w/]
    | (?<!\S) [^\s\p{{L}}\p{{N}}]++ (?!\S)                # :) and ...
    | ['’][sS]\b
    | [@\#]? {_LETTERS}
      (?: (?: [-._&@] | (?<=\d)[,:/](?=\d) | ['’](?![sS]\b) ) {_LETTERS} )*+
      (?: (?<=\.\p{{L}}) \. )?                            # U.S.
    | (?=\S)\X""",
    regex.VERBOSE,
)


class Span(NamedTuple):
    start: int
    end: int
    label: str


def split_words(text: str, grain: Grain = "words", *, as_conll: bool = False) -> Offsets:
    """Find each word, punctuation mark and emoji, and each character of a script with no spaces.

    `as_conll` leaves whole what CoNLL files do, such as O'Neil, U.S., 1,000, @name and links.
    """
    matches = (CONLL_WORD if as_conll else PATTERNS[grain]).finditer(text)
    found = ((match.start(), match[0].rstrip()) for match in matches)
    return [(start, start + len(word)) for start, word in found if word]


def tags_for(spans: Iterable[Span], offsets: Sequence[tuple[int, int]]) -> list[str]:
    """Return BIO tags. A word belongs to the first span that touches it."""
    tags, ends = ["O"] * len(offsets), [end for _, end in offsets]
    for span in spans:
        word, role = bisect_right(ends, span.start), "B"
        while word < len(offsets) and offsets[word][0] < span.end:
            if tags[word] == "O":
                tags[word], role = f"{role}-{span.label}", "I"
            word += 1
    return tags


def cutting(spans: Iterable[Span], offsets: Sequence[tuple[int, int]]) -> list[Span]:
    """Return the spans that start or end inside a word."""
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    return [span for span in spans if span.start not in starts or span.end not in ends]
