"""The word that stands for each class, when a language model is asked for it."""

import re
from collections.abc import Mapping, Sequence

import regex  # type: ignore[import-untyped]

from foretell.data.classes import class_key, listed
from foretell.errors import InputError

_WORDS = re.compile(r"[^\W\d_]{2,}(?:[ _/&,'-]+[^\W\d_]+)*")
_SENTENCE_MARKS = "?!.:…¿¡؟？！。"
_WORD_OR_NUMBER = regex.compile(r"[\p{L}\p{M}]+(?:['’\u200c\u200d][\p{L}\p{M}]+)*|\p{N}+")
_SIGNS = r"[+#%<=>≤≥\p{Sc}]*"  # as in C++, <=50K and $5
_WORD_WITH_SIGNS = regex.compile(rf"{_SIGNS}(?:{_WORD_OR_NUMBER.pattern}){_SIGNS}|[<=>≤≥]+(?= *\d)")
_CAMEL_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")
_ONE_CHARACTER_WORD = regex.compile(r"[\p{Han}\p{Hangul}]")
_PLACEHOLDERS = set("label class cat category cluster code group intent tag topic type".split())


def label_words(option: str | Mapping[str, str] | None) -> dict[str, str]:
    """Read "pos=positive,neg=negative". A bare word is its own label."""
    if option is None or option == "none":
        return {}
    if isinstance(option, Mapping):
        pairs = [(str(label), word) for label, word in option.items()]
    else:
        entries = (entry.split("=") for entry in option.split(","))
        pairs = [(entry[0].strip(), entry[-1].strip()) for entry in entries]
    if len(dict(pairs)) < len(pairs) or not all(label and word for label, word in pairs):
        raise InputError("--label-words names each label once, as in pos=positive,neg=negative.")
    return dict(pairs)


def words_for(classes: Sequence[str], option: str | Mapping[str, str] | None) -> list[str] | None:
    """Return a word for each class, or None if the classes are not words."""
    given = {class_key(label): word for label, word in label_words(option).items()}
    if stray := given.keys() - set(map(class_key, classes)):
        raise InputError(
            f"--label-words names {min(stray)!r}, which is not a label. "
            f"The labels are {listed(classes)}."
        )
    words = [given.get(class_key(name)) or _as_word(name) for name in classes]
    if given and not all(words):
        raise InputError(f"--label-words gives no word for the label {classes[words.index('')]!r}.")
    if given and len(set(words)) < len(words):
        raise InputError("--label-words gives two labels the same word. Give each its own.")
    marked = (word for name, word in zip(classes, words, strict=True) if _unmarked(name) != name)
    if any(words.count(word) > 1 for word in marked):  # only its mark tells "what?" from "what"
        return None
    return words if all(words) and option != "none" else None


def spoken_name(label: str, *, signs: bool = True) -> str:
    """Return a class's name as plain words, or "" if it is a number or a code."""
    spaced = _CAMEL_HUMP.sub(" ", label.removeprefix("__label__"))
    parts = _WORD_OR_NUMBER.findall(spaced)
    words = [part for part in parts if not part.isnumeric() or part.isalpha()]
    numbered = len(words) < len(parts)
    if numbered or any(len(word) == 1 for word in words):
        words = [word for word in words if word.lower() not in _PLACEHOLDERS]
    shortest = 3 if numbered else 2
    if not any(len(word) >= shortest or _ONE_CHARACTER_WORD.match(word) for word in words):
        return ""
    parts = _WORD_WITH_SIGNS.findall(spaced) if signs else parts
    # Capitals among small letters are an abbreviation.
    return " ".join(
        part if part.isupper() and not label.isupper() else part.lower() for part in parts
    )


def _unmarked(name: str) -> str:
    return name.strip(_SENTENCE_MARKS + " ")


def _as_word(name: str) -> str:
    name = _unmarked(name)
    if not _WORDS.fullmatch(name):
        return ""
    return (name.lower() if name.isupper() else name).replace("_", " ")
