"""What a class may be called, so that training reads the name as it was typed."""

import unicodedata
from collections.abc import Iterable, Sequence

from foretell.annotation.rows import NO_CLASS
from foretell.data.classes import class_key
from foretell.data.text.classes import find_classes
from foretell.data.text.records import read_texts, usable
from foretell.errors import InputError
from foretell.files.several import quietly
from foretell.options import Reading

_LONGEST = 100


def spelled_as(name: str, classes: Iterable[str]) -> str | None:
    """Return the class that training would take this name for."""
    key = class_key(name)
    return next((known for known in classes if class_key(known) == key), None)


def checked_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not 0 < len(name) <= _LONGEST or any(unicodedata.category(char) == "Cc" for char in name):
        raise InputError(f"Give the class a name of 1 to {_LONGEST} printable characters.")
    if class_key(name) == NO_CLASS:
        raise InputError(f"“{NO_CLASS}” stands for no class. Choose another name.")
    if not are_read_plainly([name]):
        raise InputError(
            f"Training would take “{name}” for several labels, or for a missing one. "
            "Choose a name without ; or | in it, and with a space after any comma."
        )
    return name


def are_read_plainly(names: Sequence[str]) -> bool:
    """Whether training, with no flags, reads each of these labels as one class."""
    labels = {*names, NO_CLASS}
    rows = [{"text": "a text", "label": label} for label in labels] * 2

    def read() -> set[str]:
        texts = list(read_texts(rows, Reading(), labels=True))
        return set(find_classes(usable(texts, Reading(), rows, classes=True), "", literal=False))

    return len(labels) < 2 or quietly(read) == labels
