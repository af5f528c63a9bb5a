"""Several labels for a text: from lists, from separated cells, or from a 0/1 column for each."""

import re
from collections import Counter
from collections.abc import Sequence

from foretell.errors import InputError
from foretell.files.columns import as_list, references
from foretell.options import Reading
from foretell.progress import notify
from foretell.tasks.classes import class_key
from foretell.tasks.text.records import SPREADSHEET_ERROR, Text

# With the words for true and false in Excel's commoner languages.
_WHOLE = r"([.,]0+)?(e\+0+)?"
_YES = re.compile(rf"1{_WHOLE}|y|yes|t|true|x|[✓✔☑✅]\ufe0f?|ja|wahr|oui|vrai|s[ií]|verdadero")
_NO = re.compile(rf"|0{_WHOLE}|n|no|f|false|-|☐|nein|falsch|non|faux|falso")
_PLAIN_SEPARATORS = ";|\n\t"
_LIKELY_SEPARATORS = ",#"  # which a name may hold too
_UNLIKELY_SEPARATORS = "/&+ "
_IN_BRACKETS = re.compile(r"\[.*\]|\{.*\}|\(['\"].*\)", re.DOTALL)


def has_several_labels(texts: Sequence[Text], reading: Reading) -> bool:
    """Whether the flags or a list say so. A separator in a cell is not enough."""
    if reading.multi_label or reading.label_separator is not None:
        return True
    lists = (_listed(text, reading) or () for text in texts)
    return any(text.several for text in texts) or any(len(each) > 1 for each in lists)


def label_sets(
    texts: Sequence[Text], reading: Reading, known: Sequence[str] = ()
) -> list[list[str]]:
    """Return each row's labels. A model's `known` labels help to find the separator."""
    if any(len(text.record.fields["label"]) > 1 for text in texts):
        return [_ticked(text) for text in texts]
    if len(references(reading.label_column)) > 1:
        raise InputError("--label-column names one column twice. Give each 0/1 column once.")
    lists = [_listed(text, reading) for text in texts]
    _refuse_vectors(texts, lists)
    cells = [text for text, listed in zip(texts, lists, strict=True) if listed is None]
    given = _given_separator(reading)
    found = given or (None if reading.label_kind == "text" else _find_separator(cells, known))
    whole = set() if given else set(map(class_key, known))
    sets = []
    for text, listed in zip(texts, lists, strict=True):
        if SPREADSHEET_ERROR.fullmatch(text.label):
            raise InputError(f"{text.record.where} has {text.label} for its labels. Correct it.")
        if listed is not None:
            names = [name for item in listed for name in _split(item, given)]
        else:
            names = _split(text.label, None if class_key(text.label) in whole else found)
        sets.append(list({class_key(name): name for name in names}.values()))
    return sets


def _listed(text: Text, reading: Reading) -> list[str] | None:
    """Return the items of a list, or of a cell that holds one, and otherwise None."""
    column, value = next(iter(text.record.fields["label"].items()))
    if isinstance(value, str) and reading.label_kind != "text":
        value = items if (items := as_list(value)) != [value] else value
    if not isinstance(value, list | tuple):
        return None
    return [text.record.string(item, column).strip() for item in value]


def _ticked(text: Text) -> list[str]:
    names = []
    for column, value in text.record.fields["label"].items():
        cell = text.record.string(value, column)
        if _YES.fullmatch(class_key(cell)):
            names.append(column.strip())
        elif not _NO.fullmatch(class_key(cell)):
            raise InputError(
                f"{text.record.where}: {column} holds {cell[:80]!r}, which is neither yes nor no. "
                "With --label-column repeated, each column is one label and holds 1 or 0."
            )
    return names


def _refuse_vectors(texts: Sequence[Text], lists: Sequence[list[str] | None]) -> None:
    """Every row of [0, 1, 0] would otherwise have the two labels 0 and 1."""
    keys = [[class_key(item) for item in each or ()] for each in lists]
    if len(set(map(len, keys))) == 1 and any(len(set(each)) < len(each) for each in keys):
        if all(set(each) <= {"0", "1", "true", "false"} for each in keys):
            raise InputError(
                f"{texts[0].record.where} has a list of 0s and 1s, which names no labels. List the "
                "labels' names, or give each label a column and repeat --label-column."
            )


def _given_separator(reading: Reading) -> str | None:
    if reading.label_separator == "":
        raise InputError('--label-separator is empty. Give what stands between labels, as in ";".')
    spelled = {"tab": "\t", "\\t": "\t", "\\n": "\n", "space": " "}
    return reading.label_separator and spelled.get(reading.label_separator, reading.label_separator)


def _split(cell: str, separator: str | None) -> list[str]:
    if separator and _IN_BRACKETS.fullmatch(cell):  # a list as people type it, or a Python set
        pieces = [piece.strip(" '\"") for piece in cell[1:-1].split(separator)]
    else:
        pieces = cell.split(separator) if separator else [cell]
    return [piece.strip() for piece in pieces if piece.strip()]


def _find_separator(texts: Sequence[Text], known: Sequence[str]) -> str | None:
    """Return the one separator that the cells show, or None if each holds a single label."""
    names = set(map(class_key, known))
    cells = {class_key(text.label): text for text in texts if class_key(text.label) not in names}
    names |= cells.keys()

    def divided(separator: str) -> dict[str, list[str]]:
        return {cell: pieces for cell in cells if len(pieces := _split(cell, separator)) > 1}

    present = [each for each in _PLAIN_SEPARATORS + _LIKELY_SEPARATORS if divided(each)]
    if len(present) == 1:
        pieces = Counter(piece for each in divided(present[0]).values() for piece in each)
        recur = any(count > 1 or piece in names for piece, count in pieces.items())
        bracketed = all(map(_IN_BRACKETS.fullmatch, divided(present[0])))
        if recur or bracketed or present[0] in _PLAIN_SEPARATORS:
            notify(f"Splitting the labels at {present[0]!r} (--label-separator names another).")
            return present[0]
    doubtful = [cell for each in present for cell in divided(each)] or [
        cell
        for each in _UNLIKELY_SEPARATORS
        for cell, parts in divided(each).items()
        if names.issuperset(parts)
    ]
    if doubtful:
        text = cells[doubtful[0]]
        raise InputError(
            f"{text.record.where}: it is not clear what separates the labels in "
            f"{text.label[:80]!r}. Say with --label-separator, or add --label-kind text if each "
            "cell is one label."
        )
    return None
