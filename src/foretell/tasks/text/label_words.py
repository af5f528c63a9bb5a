"""The word that stands for each class, when a language model is asked for it."""

import re
from collections.abc import Mapping, Sequence

from foretell.errors import InputError
from foretell.tasks.classes import class_key, listed

_WORDS = re.compile(r"[^\W\d_]{2,}(?:[ _/&,'-]+[^\W\d_]+)*")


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
    return words if all(words) and option != "none" else None


def _as_word(name: str) -> str:
    if not _WORDS.fullmatch(name):
        return ""
    return (name.lower() if name.isupper() else name).replace("_", " ")
