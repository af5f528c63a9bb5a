"""Several labels for a text: from lists, from separated cells, or from a 0/1 column for each."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from foretell.data.classes import class_key
from foretell.data.text.classes import seems_several
from foretell.data.text.records import NO_VALUE, Text
from foretell.errors import InputError
from foretell.files.columns import references
from foretell.files.label_studio import as_object
from foretell.files.several import by_file
from foretell.options import Reading
from foretell.progress import notify

_PLAIN_SEPARATORS = ";|\n\t"
_LIKELY_SEPARATORS = ",#"  # which a name may hold too
# With the words for true and false in Excel's commoner languages.
_YES = r"1([.,]0+)?(e\+0+)?|y|yes|t|true|x|[✓✔☑✅]\ufe0f?|ja|wahr|oui|vrai|s[ií]|verdadero"
_NO = r"|-|0([.,]0+)?(e\+0+)?|n|no|f|false|nein|falsch|non|faux|falso|☐"
_PROBABILITY = re.compile(r"0?\.\d+|[01](\.0*)?|\d(\.\d+)?e-\d+|true|false")
_IN_BRACKETS = re.compile(r"\[.*\]|\{.*\}|\(['\"].*\)", re.DOTALL)


def has_several_labels(texts: Sequence[Text], reading: Reading) -> bool:
    """Whether the flags or a list say so. A separator in a cell is not enough."""
    asked = reading.multi_label or reading.label_separator is not None
    return asked or any(text.several for text in texts)


def label_sets(
    texts: Sequence[Text], reading: Reading, known: Sequence[str] = ()
) -> list[list[str]]:
    """Return each row's labels. A model's `known` labels help to find the separator."""
    if len(references(reading.label_column)) > 1:
        if all(len(text.record.fields["label"]) == 1 for text in texts):
            raise InputError("--label-column names one column twice. Give each 0/1 column once.")
    _require_all_stated(texts, known)
    return [names for file in by_file(texts) for names in _sets_in(file, reading, known)]


def _require_all_stated(texts: Sequence[Text], known: Sequence[str]) -> None:
    """Where spaCy's `cats` say no with a 0, a label that a row leaves out is unknown."""
    stated = {}
    for record in (text.record for text in texts):
        cats = as_object((record.columns or record.cells).get(next(iter(record.fields["label"]))))
        if isinstance(cats, Mapping):
            stated[record.where] = {name: held for name, held in cats.items() if held in (0, 1)}
    if not any(0 in cats.values() for cats in stated.values()):
        return
    names = {class_key(name): name for cats in (known, *stated.values()) for name in cats}
    for where, cats in stated.items():
        if len(cats) < len(names):
            absent = min(names.keys() - set(map(class_key, cats)))
            raise InputError(
                f"{where} does not say whether {names[absent]!r} holds, which to spaCy means "
                "unknown. Give each row a 1 or a 0 for each label, or remove such rows."
            )


def _sets_in(texts: Sequence[Text], reading: Reading, known: Sequence[str]) -> list[list[str]]:
    if any(len(text.record.fields["label"]) > 1 for text in texts):
        return [_ticked(text) for text in texts]
    given = _given_separator(reading)
    unlisted = [text for text in texts if not isinstance(_cell(text)[1], list | tuple)]
    found = given or (None if reading.label_kind == "text" else _find_separator(unlisted, known))
    whole = set() if given else set(map(class_key, known))
    sets = []
    for text in texts:
        if NO_VALUE.fullmatch(text.label) and reading.label_kind != "text":
            raise InputError(f"{text.record.where} has {text.label} for its labels. Correct it.")
        column, cell = _cell(text)
        if isinstance(cell, list | tuple):
            items = (text.record.string(item, column).strip() for item in cell)
            sets.append([name for item in items for name in _split(item, given)])
        else:
            sets.append(_split(text.label, None if class_key(text.label) in whole else found))
    _require_names(texts, sets)
    return [list(dict.fromkeys(names)) for names in sets]


def _cell(text: Text) -> tuple[str, object]:
    return next(iter(text.record.fields["label"].items()))


def _ticked(text: Text) -> list[str]:
    names = []
    for column, value in text.record.fields["label"].items():
        cell = text.record.string(value, column)
        if re.fullmatch(_YES, class_key(cell)):
            names.append(column.strip())
        elif not re.fullmatch(_NO, class_key(cell)):
            raise InputError(
                f"{text.record.where}: {column} holds {cell[:80]!r}, which is neither yes nor no. "
                "With --label-column repeated, each column is one label and holds 1 or 0."
            )
    return names


def _require_names(texts: Sequence[Text], sets: Sequence[list[str]]) -> None:
    """Neither [0, 1] nor the votes of three annotators is a set of labels."""
    rows = [(text.record.where, names) for text, names in zip(texts, sets, strict=True) if names]
    lengths = {len(names) for _, names in rows}
    are_numbers = all(
        _PROBABILITY.fullmatch(class_key(name)) for _, names in rows for name in names
    )
    if are_numbers and len(lengths) == 1 and lengths != {1}:
        raise InputError(
            f"{rows[0][0]} has a list of 0s and 1s, or of probabilities, which names no labels. "
            "Write the labels' names, or give each label a column and repeat --label-column."
        )
    repeating = [where for where, names in rows if len(set(names)) < len(names)]
    if len(repeating) > max(1, sum(len(names) > 1 for _, names in rows) / 4):
        raise InputError(
            f"{repeating[0]} repeats a label, as {len(repeating):,} rows do. If these are votes, "
            "give each text the label that won. If not, list each label once."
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
        split = {cell: _split(cell, separator) for cell in cells}
        return {cell: pieces for cell, pieces in split.items() if len(pieces) > 1}

    present = [each for each in _PLAIN_SEPARATORS + _LIKELY_SEPARATORS if divided(each)]
    if len(present) == 1:
        pieces = Counter(piece for each in divided(present[0]).values() for piece in each)
        recur = any(count > 1 or piece in names for piece, count in pieces.items())
        bracketed = all(map(_IN_BRACKETS.fullmatch, divided(present[0])))
        if recur or bracketed or present[0] in _PLAIN_SEPARATORS:
            notify(f"Splitting the labels at {present[0]!r} (--label-separator names another).")
            return present[0]
    doubtful = [cell for each in present for cell in divided(each)]
    if doubtful := doubtful or [cell for cell in cells if seems_several(cell, names)]:
        text = cells[doubtful[0]]
        raise InputError(
            f"{text.record.where}: it is not clear what separates the labels in "
            f"{text.label[:80]!r}. Say with --label-separator, or add --label-kind text if each "
            "cell is one label."
        )
    return None
