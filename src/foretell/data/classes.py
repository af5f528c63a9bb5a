"""Labels as classes: which are the same, and which look like mistakes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from foretell import limits
from foretell.changes import changed
from foretell.errors import InputError
from foretell.files.columns import fold
from foretell.options import Reading

NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
# A spelling that is commoner than this, relative to the usual one, may be another class.
_TYPO_RATE = 0.1


def class_key(label: str) -> str:
    """Labels with the same key may be one class. A spreadsheet saves the code 01 as 1."""
    key = re.sub(r"(\w)\.$", r"\1", _spelling(fold(unicodedata.normalize("NFKC", label))))
    return re.sub(r"^0+(?=\d+$)", "", key)


def _spelling(label: str) -> str:
    """Without what software alone changes: pandas writes 7 as 7.0 in a column with gaps."""
    return re.sub(
        r"^(-?\d+)\.0$", r"\1", re.sub("[ \xa0]+", " ", unicodedata.normalize("NFC", label))
    )


def renamed(reading: Reading, name: str) -> str:
    """Return a class's name after --rename, which a `Reading` holds as a mapping."""
    return reading.rename.get(name, name) if isinstance(reading.rename, Mapping) else name


class Classes:
    """Finds a label among a model's classes: as it is spelled, or else, unless `exact`, by key."""

    def __init__(self, names: Sequence[str], *, exact: bool = False, advice: str = "") -> None:
        self._names, self._exact, self._advice = names, exact, advice
        self._indices = {name: index for index, name in enumerate(names)}

    def index(self, label: str, where: str) -> int:
        if label not in self._indices:
            alike = [name for name in self._names if class_key(name) == class_key(label)]
            if self._exact or len(alike) != 1:
                raise InputError(
                    f"{where} has the label {label[:80]!r}, which the model never saw in training; "
                    f"it knows {listed(self._names)}. Correct it, or train with examples of it."
                    + self._advice
                )
            _report_merge(label, alike[0])
            self._indices[label] = self._indices[alike[0]]
        return self._indices[label]


def class_names(labels: Iterable[str], what: str, *, exact: bool = False) -> list[str]:
    """Return each class, under its commonest spelling unless `exact`. Numbers are in order."""
    spellings, counts = defaultdict(list), Counter(labels)
    for label, _ in counts.most_common():
        spellings[label if exact else class_key(label)].append(label)
    limits.CLASSES.check(len(spellings), what)
    for name, *others in spellings.values():
        for other in others:
            is_typo = counts[other] <= max(1, counts[name] * _TYPO_RATE) and counts[name] > 1
            lost_zeros = name.startswith("0") or other.startswith("0")
            if (lost_zeros or not is_typo) and _spelling(other) != _spelling(name):
                cause = " A spreadsheet drops a code's leading zeros." if lost_zeros else ""
                raise InputError(
                    f"{what} has both {name!r} ({counts[name]:,} times) and {other!r} "
                    f"({counts[other]:,}).{cause} If they are one class, spell them alike. If not, "
                    "rename one, or for classify add --label-kind text."
                )
            _report_merge(other, name)
    if len(spellings) < 2:
        only = next(iter(spellings.values()))[0]
        raise InputError(f"{what} has only one class, {only!r}. Add examples of another.")
    return sorted((alike[0] for alike in spellings.values()), key=_natural_order)


def _report_merge(label: str, name: str) -> None:
    changed("labels_merged", 1, f"Reading the label {label!r} as {name!r}.")


def listed(classes: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in classes[:20])
    return f"{shown}, ..." if len(classes) > 20 else shown


def _natural_order(name: str) -> tuple[bool, float, str]:
    number = NUMBER.fullmatch(name)
    return not number, float(name.replace(",", ".")) if number else 0, name.casefold()
