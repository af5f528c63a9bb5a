"""Tokens as a person can read them."""

import unicodedata
from collections.abc import Container

from foretell.tokens.ragged import Ids

START, SEPARATOR, END = "⟨start⟩", "⟨separator⟩", "⟨end⟩"
_CUT = "⋯"
_BLANKS = {" ": "␣", "\n": "↵", "\t": "⇥"}


def token_texts(text: str, spans: Ids) -> list[str]:
    """Return the text that each token covers.

    A byte-level token may hold part of a character. It shows the whole character, with a mark
    on the side where the rest lies: 日⋯, ⋯日⋯, ⋯日.
    """
    marks = ["", *(_CUT if is_cut else "" for is_cut in spans[1:, 0] < spans[:-1, 1]), ""]
    return [
        marks[index] + text[first:end] + marks[index + 1]
        for index, (first, end) in enumerate(spans)
    ]


def visible(token: str, lacking: Container[str] = ()) -> str:
    """Mark blanks, and spell out control characters and those that the font is `lacking`."""

    def shown(character: str) -> str:
        drawable = character.isprintable() and character not in lacking
        return _BLANKS.get(character, character if drawable else ascii(character)[1:-1])

    label = "".join(map(shown, token))
    first = label.removeprefix(_CUT)[:1]
    lone_accent = first and unicodedata.category(first).startswith("M")
    return label.replace(first, "◌" + first, 1) if lone_accent else label
