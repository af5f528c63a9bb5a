"""Labels as classes: which are the same, and which look like mistakes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from foretell import limits
from foretell.errors import InputError
from foretell.files.columns import fold
from foretell.progress import notify
from foretell.tasks.text.records import Text, marks_of_no_class, require_one_label

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_MOSTLY_DISTINCT = 0.9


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

    def indices(self, texts: Iterable[Text]) -> list[int]:
        return [self.index(text.label, text.record.where) for text in texts]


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


def find_classes(texts: Sequence[Text], name: str, *, literal: bool) -> list[str]:
    """Return the classes of training data. If `literal`, no label is taken for a list."""
    require_one_label(texts)
    what = f"The column {next(iter(texts[0].record.fields['label']))} of {name}"
    keys = {class_key(text.label): text for text in reversed(texts)}  # each with its first row
    if len(keys) > max(1, _MOSTLY_DISTINCT * len(texts)):
        numeric = all(map(_NUMBER.fullmatch, keys))
        joined = any(_seems_several(key, keys) for key in keys)
        raise InputError(
            f"{what} has a different value in {'nearly ' * (len(keys) < len(texts))}every row, so "
            f"it holds no classes. Set --label-column{', or train regress' * numeric}"
            f"{', or --label-separator if a cell holds several labels' * joined}."
        )
    for key, text in reversed(keys.items()):
        if not literal and _seems_several(key, keys):
            raise InputError(
                f"{text.record.where} seems to hold several labels: {text.label[:80]!r}. If so, "
                "name what separates them with --label-separator. If that is one class's name, "
                "add --label-kind text."
            )
    if not literal and (marks := marks_of_no_class(texts)):
        where = next(text.record.where for text in texts if text.label in marks)
        raise InputError(
            f"{where} has the label -1, which often marks a row with no label. Leave such rows out "
            "with --skip-unlabelled, or add --label-kind text if -1 is a class."
        )
    trimmed = (text for text in texts if text.record.text("label") != text.label)
    if example := next(trimmed, None):
        notify(f"Ignoring the spaces around labels, as in {example.record.where}.")
    return class_names((text.label for text in texts), what)


def _seems_several(key: str, keys: Mapping[str, object]) -> bool:
    """The commoner a separator is in the name of one class, the more evidence it takes."""

    def parts(separators: str) -> list[str]:
        pieces = (piece.strip(" '\"[]") for piece in re.split(f"[{separators}]", key))
        return several if len(several := list(filter(None, pieces))) > 1 else []

    if parts(";|") or (parts(",") and key[0] + key[-1] == "[]"):
        return True
    if any(part in keys for part in parts("#\n") + parts(",")[1:]) and not _NUMBER.fullmatch(key):
        return True
    return bool(pieces := parts(r",/&+:~^*@\\\t、،؛·•")) and all(piece in keys for piece in pieces)


def listed(classes: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in classes[:20]) + ", ..." * (len(classes) > 20)


def _natural_order(name: str) -> tuple[bool, float, str]:
    number = _NUMBER.fullmatch(name)
    return not number, float(name.replace(",", ".")) if number else 0, name.casefold()
