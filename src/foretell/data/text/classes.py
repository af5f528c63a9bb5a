"""The classes of training texts, unless their column seems to hold something else."""

import re
from collections.abc import Container, Sequence

from foretell.data.classes import NUMBER, class_key, class_names
from foretell.data.text.records import Text, marks_of_no_class, require_one_label
from foretell.errors import InputError

_MOSTLY_DISTINCT = 0.9
_PLAINLY_SEVERAL = re.compile(
    r"""(?s)^c?[\[{(].*[,:'"].*[\]})]$"""  # a list or an object, also as R writes it
    r"|^\[[\d.]+ [\d. ]+\]$|^[01]((, | )[01])+$|^[01](,[01]){2,}$"  # a vector
    r"|[^\W\d],[^\W\d]"  # within one name, a space would follow the comma
)


def find_classes(texts: Sequence[Text], name: str, *, literal: bool) -> list[str]:
    """Return the classes of training data. If `literal`, each label is one, as it is spelled."""
    require_one_label(texts)
    what = f"The column {next(iter(texts[0].record.fields['label']))} of {name}"
    keys = {class_key(text.label): text for text in reversed(texts)}  # each with its first row
    if len(keys) > max(1, _MOSTLY_DISTINCT * len(texts)):
        numeric = all(map(NUMBER.fullmatch, keys))
        joined = any(seems_several(key, keys) for key in keys)
        remedies = ["Set --label-column"]
        if numeric:
            remedies.append("train regress")
        if joined:
            remedies.append("--label-separator if a cell holds several labels")
        rows = "nearly every row" if len(keys) < len(texts) else "every row"
        raise InputError(
            f"{what} has a different value in {rows}, so it holds no classes. "
            f"{', or '.join(remedies)}."
        )
    for key, text in reversed(keys.items()):
        if not literal and seems_several(key, keys):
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
    return class_names((text.label for text in texts), what, exact=literal)


def seems_several(key: str, keys: Container[str]) -> bool:
    """The commoner a separator is in the name of one class, the more evidence it takes."""

    def parts(separators: str) -> list[str]:
        pieces = (piece.strip(" '\"[]") for piece in re.split(f"[{separators}]", key))
        several = list(filter(None, pieces))
        return several if len(several) > 1 else []

    if parts(";|") or _PLAINLY_SEVERAL.search(key):
        return True
    if any(part in keys for part in parts("#\n") + parts(",")[1:]) and not NUMBER.fullmatch(key):
        return True
    divided = parts(r",/&+:~^*@\\\t、，；،؛·•"), parts(" ")
    return any(pieces and all(piece in keys for piece in pieces) for pieces in divided)
