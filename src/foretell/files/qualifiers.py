"""Columns that qualify a row: they reject it, mark it as unwanted, or correct its label."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

from foretell.changes import changed, leave_out
from foretell.errors import InputError
from foretell.files.columns import Field, as_list, fold, plain_name

Row = tuple[str, Any, Any]  # its place, its cells, and the columns to look for fields in

# With the words for true and false in Excel's commoner languages.
_ZERO, _FALSE = r"0([.,]0+)?(e\+0+)?", "n|no|f|false|nein|falsch|non|faux|falso"
YES = r"1([.,]0+)?(e\+0+)?|y|yes|t|true|x|[✓✔☑✅]\ufe0f?|ja|wahr|oui|vrai|s[ií]|verdadero"
NO = f"{_ZERO}|{_FALSE}|☐"
_REFUSED = r"(\w+ )?(reject|discard|delet|ignor|exclud|skip|invalid|incorrect|wrong|draft).*"
_DISLIKED = f"{_ZERO}|-1|bad|negative|(thumbs.?)?down|disliked?|rejected|un(desirable|wanted)"

# The field that a rule is for, if not both; a column's name; the values that rule a row out; the
# others that such a column holds; and whether its meaning is certain. If not, the user is asked.
_RULES = (
    (None, "answer", "reject(ed)?|ignored?", "accept(ed)?", True),  # Prodigy
    (None, ".*status", "discarded( discarded)*", ".*", True),  # Argilla
    (None, "(is|was)?(deleted?|excluded?|ignored?|skip(ped)?|discard(ed)?)", YES, NO, True),
    (None, "keep|included?|use(fortraining)?", NO, YES, True),
    (None, "keep|included?", "", "x|[✓✔☑✅]\ufe0f?", True),  # only the rows to keep are ticked
    (None, "(loss|sample)weight", _ZERO, ".*", True),
    ("reply", "weight", _ZERO, ".*", True),
    ("reply", "label|ktotag|(is)?(wanted|desirable|preferred|good)", _FALSE, YES, True),  # KTO
    ("reply", "label|ktotag|feedback|rating|reward|vote|thumbs(up)?", _DISLIKED, ".*", False),
    (None, ".*status|verdict|decision", _REFUSED, "[^.]{,99}", False),
    (None, "(is|label)?(approved|accepted|valid|correct|ok)", NO, YES, False),
    ("label", "(is|label)?(rejected|wrong|invalid|incorrect)", YES, NO, False),
)
_REVISED = "(correct(ed|ion)?|fixed|revised|reviewed|edited|updated|final|new|true|gold)"


def qualified(located: Iterable[Row], fields: Sequence[Field]) -> Iterable[Row]:
    """Return the rows that count, with their corrections. Without labels or replies, all do."""
    if not (learned := next((it for it in fields if it.name in ("label", "reply")), None)):
        return located
    if not (rows := list(located)) or not all(isinstance(it, Mapping) for *_, it in rows):
        return rows
    in_use = {address[0] for field in fields for address in field.find(rows[0][2])}
    names = dict.fromkeys(name for *_, columns in rows for name in columns if name not in in_use)
    if learned.given == ("answer",) and "label" in names:  # Prodigy's yes or no to one label
        rows = _without(rows, "answer", [_cell(it.get("answer")) == "ignore" for *_, it in rows])
    return _corrected(_wanted(rows, names, learned), names, learned)


def _wanted(rows: list[Row], names: Iterable[str], learned: Field) -> list[Row]:
    for task, column, bad, good, certain in _RULES:
        for name in (name for name in names if re.fullmatch(column, plain_name(name))):
            values = [_cell(columns.get(name)) for *_, columns in rows]
            out = [bool(re.fullmatch(bad, value)) for value in values]
            fits = all(re.fullmatch(f"|{bad}|{good}", value) for value in values)
            if task not in (None, learned.name) or not fits or not any(out) or not any(values):
                continue
            first = f"{rows[out.index(True)][0]} has {values[out.index(True)]!r} under {name}"
            if not certain:
                raise InputError(
                    f"{first}. If such rows should not count, remove them. If they should, remove "
                    "that column, or rename it to note."
                )
            asked = {_cell(it.get("label")) for *_, it in rows} - {""}
            if column == "answer" and len(asked) == 1 and not (learned.sparse or learned.given):
                raise InputError(
                    f"{first}, and every row has the same label. To learn whether that label "
                    "holds, set --label-column answer."
                )
            rows = _without(rows, name, out)
    return rows


def _without(rows: list[Row], name: str, out: list[bool]) -> list[Row]:
    leave_out([at for at, *_ in compress(rows, out)], f"rows that the column {name} rules out")
    return [row for row, gone in zip(rows, out, strict=True) if not gone]


def _corrected(rows: list[Row], names: Iterable[str], learned: Field) -> list[Row]:
    """A filled `corrected_label` replaces `label`, unless the user named the column to read."""
    if learned.given or not rows or not (found := learned.find(rows[0][2])):
        return rows
    own = re.escape(plain_name(column := found[-1][0]))
    rival = rf"{_REVISED}({own}|label)|{own}{_REVISED}|correct(ed|ion)|.*\.responses"
    for name in (name for name in names if re.fullmatch(rival, plain_name(name))):
        new, old = ([_cell(it.get(each)) for *_, it in rows] for each in (name, column))
        if not (differing := [rows[at][0] for at, it in enumerate(new) if it not in ("", old[at])]):
            continue
        # A column of yes and no may only say that the label was corrected.
        flags = [all(re.fullmatch(f"|{YES}|{NO}", it) for it in each) for each in (new, old)]
        if not re.fullmatch("corrected.+", plain_name(name)) or flags == [True, False]:
            remedy = "Set --label-column" if learned.name == "label" else "Keep one column"
            raise InputError(f"{differing[0]}: either {column} or {name} may be right. {remedy}.")
        message = f"Reading {name} for {column} in {len(differing):,} rows, from {differing[0]} on."
        changed("labels_corrected", len(differing), message)
        rows = [
            (where, cells, {**it, column: it[name] if _cell(it.get(name)) else it.get(column)})
            for where, cells, it in rows
        ]
    return rows


def _cell(value: Any) -> str:
    return fold(" ".join(str(item) for item in as_list(value) if item is not None))
