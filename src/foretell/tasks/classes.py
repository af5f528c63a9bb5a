"""Labels as classes: which are the same, and which look like mistakes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from foretell import limits
from foretell.errors import InputError
from foretell.files.columns import fold
from foretell.progress import notify

NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def class_key(label: str) -> str:
    """Labels with the same key are one class. pandas writes 7 as 7.0 in a column with gaps."""
    plain = fold(unicodedata.normalize("NFKC", label))
    return re.sub(r"^(-?\d+)\.0$|(\w)\.$", r"\1\2", plain)


class Classes:
    """Finds a label among a model's classes."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._indices = {class_key(name): index for index, name in enumerate(names)}
        self._indices |= {name: index for index, name in enumerate(names)}

    def index(self, label: str, where: str) -> int:
        if (key := label if label in self._indices else class_key(label)) in self._indices:
            return self._indices[key]
        raise InputError(
            f"{where} has the label {label[:80]!r}, which the model never saw in training; it "
            f"knows {listed(self._names)}. Correct it, or train with examples of it."
        )


def class_names(labels: Iterable[str], what: str, *, exact: bool = False) -> list[str]:
    """Return each class, under its commonest spelling unless `exact`. Numbers are in order."""
    spellings = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        spellings[label if exact else class_key(label)].append(label)
    limits.CLASSES.check(len(spellings), what)
    if len(spellings) < 2:
        only = next(iter(spellings.values()))[0]
        raise InputError(f"{what} has only one class, {only!r}. Add examples of another.")
    for alike in [alike for alike in spellings.values() if alike[1:]][:10]:
        notify(f"Reading the labels {' and '.join(map(repr, alike))} as one, {alike[0]!r}.")
    return sorted((alike[0] for alike in spellings.values()), key=_natural_order)


def listed(classes: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in classes[:20]) + ", ..." * (len(classes) > 20)


def _natural_order(name: str) -> tuple[bool, float, str]:
    number = NUMBER.fullmatch(name)
    return not number, float(name.replace(",", ".")) if number else 0, name.casefold()
