"""Raw text as words, and character spans as a tag for each word."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex  # type: ignore[import-untyped]

Offsets = list[tuple[int, int]]  # a start and an end in code points, the end excluded

# Chinese, Japanese, Yi, and the scripts of South-East Asia.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=CJ}\p{Yi}\p{Line_Break=SA}"
# \X is a character as a reader sees it: with its marks, or all the parts of an emoji.
_LETTERS = rf"(?:(?=[\p{{L}}\p{{N}}])(?![{_UNSPACED}])\X)++"
WORD = regex.compile(rf"{_LETTERS}|(?=\S)\X")
_CONLL_WORD = regex.compile(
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


def split_words(text: str, *, as_conll: bool = False) -> Offsets:
    """Find each word, punctuation mark and emoji, and each character of a script with no spaces.

    `as_conll` leaves whole what CoNLL files do, such as O'Neil, U.S., 1,000, @name and links.
    """
    matches = (_CONLL_WORD if as_conll else WORD).finditer(text)
    found = ((match.start(), match[0].rstrip()) for match in matches)
    return [(start, start + len(word)) for start, word in found if word]


def graphemes(text: str) -> list[str]:
    return regex.findall(r"\X", text)


def tags_for(spans: Iterable[Span], offsets: Sequence[tuple[int, int]]) -> list[str]:
    """Return BIO tags. A word belongs to the first span that touches it."""
    tags, ends = ["O"] * len(offsets), [end for _, end in offsets]
    for span in spans:
        at, role = bisect_right(ends, span.start), "B"
        while at < len(offsets) and offsets[at][0] < span.end:
            if tags[at] == "O":
                tags[at], role = f"{role}-{span.label}", "I"
            at += 1
    return tags


def cutting(spans: Iterable[Span], offsets: Sequence[tuple[int, int]]) -> list[Span]:
    """Return the spans that start or end inside a word."""
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    return [span for span in spans if span.start not in starts or span.end not in ends]
