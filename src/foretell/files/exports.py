"""Exports of labelling tools, in which not every row counts. Each is known by all of its columns.

Label Studio's has a file of its own.
"""

from collections.abc import Sequence

from foretell.changes import changed, leave_out
from foretell.errors import InputError
from foretell.files.columns import Cells, Field, as_list, fold, is_ours, is_prodigys, plain_name
from foretell.files.label_studio import Row, commonest

_ARGILLA_1 = {"annotation", "annotation_agent", "status"}


def rows_that_count(rows: list[Row], learned: Field) -> list[Row]:
    """Return the rows to take a label or a reply from. Of a plain table, that is all of them."""
    first = rows[0][2]
    if is_prodigys(first):
        rows = _prodigy(rows, learned)
    elif learned.name == "reply":
        rows = _preferences(rows)
    elif _ARGILLA_1 <= first.keys():
        rows = _without(rows, "status", ["discarded"], "that were discarded in Argilla")
    elif questions := [name for name in first if is_argilla_question(name, first)]:
        rows = _argilla(rows, questions, learned)
    return _with_corrections(rows, learned) if is_ours(first) else rows


def correction_names(label_column: str) -> set[str]:
    return {"correctedlabel", f"corrected{plain_name(label_column)}"} - {plain_name(label_column)}


def _word(columns: Cells, name: str) -> str:
    return fold(" ".join(dict.fromkeys(map(str, as_list(columns.get(name))))))


def _without(rows: list[Row], name: str, values: Sequence[str], why: str) -> list[Row]:
    leave_out(
        [where for where, _, columns in rows if _word(columns, name) in values], f"rows {why}"
    )
    return [row for row in rows if _word(row[2], name) not in values]


def _prodigy(rows: list[Row], learned: Field) -> list[Row]:
    for where, _, columns in rows:
        if _word(columns, "answer") not in ("accept", "reject", "ignore"):
            raise InputError(f"{where}: Prodigy's answer must be accept, reject or ignore.")
    if learned.find(rows[0][2]) == [("answer",)]:  # its yes or no to one label
        return _without(rows, "answer", ["ignore"], "that were ignored in Prodigy")
    asked = {str(columns["label"]) for *_, columns in rows if columns.get("label")}
    rejected = [where for where, _, columns in rows if _word(columns, "answer") == "reject"]
    if rejected and len(asked) == 1 and not (learned.sparse or learned.given):
        raise InputError(
            f"{rejected[0]} was rejected in Prodigy, and every row has the same label. To learn "
            "whether that label holds, set --label-column answer."
        )
    return _without(rows, "answer", ["reject", "ignore"], "rejected or ignored in Prodigy")


def _preferences(rows: list[Row]) -> list[Row]:
    """Data for KTO says of every reply, by true or false, whether it is wanted."""
    for name in "label", "kto_tag":
        values = {_word(columns, name) for *_, columns in rows}
        if values == {"0", "1"}:
            raise InputError(
                f"{rows[0][0]}: every reply has 0 or 1 under {name}, as in data for KTO. If 0 "
                f"means unwanted, add --where {name}=1. If not, rename the column."
            )
        if values <= {"true", "false"}:
            return _without(rows, name, ["false"], f"whose {name} says that the reply is unwanted")
    return rows


def is_argilla_question(name: object, columns: Cells) -> bool:
    return str(name).endswith(".responses") and f"{name}.status" in columns


def _argilla(rows: list[Row], questions: list[str], label: Field) -> list[Row]:
    """Each question has a list of responses, and a status for each. The submitted ones vote."""
    column = next((address[0] for address in label.find(rows[0][2])), None)
    if is_ours(rows[0][2]):  # `review` has put the winner of each vote in place of the responses
        return _without(rows, f"{column}.status", ["discarded"], "that were discarded in Argilla")
    if column not in questions:
        if label.given:
            return rows
        raise InputError(
            f"{rows[0][0]} is from Argilla, whose annotators answered under "
            f"{' and '.join(questions)}. Set --label-column."
        )
    kept, undecided = [], []
    for where, cells, columns in rows:
        responses, statuses = (as_list(columns.get(name)) for name in (column, f"{column}.status"))
        pairs = zip(responses, statuses, strict=False)
        answers = [answer for answer, status in pairs if status == "submitted"]
        if (winner := commonest(answers)) is None:
            undecided.append(where)
        else:
            kept.append((where, cells, {**columns, column: winner}))
    leave_out(undecided, "records with no submitted response in Argilla, or with a tie")
    return kept


def _with_corrections(rows: list[Row], label: Field) -> list[Row]:
    """In files that `review` wrote before format 4, a `corrected_label` was the cell to edit."""
    if label.given or not rows:
        return rows
    found = label.find(rows[0][2])
    if len(found) != 1:
        return rows
    column = found[0][0]
    names = correction_names(column)
    if not (name := next((name for name in rows[0][2] if plain_name(name) in names), None)):
        return rows
    if places := {where for where, _, row in rows if row.get(name) not in (None, "")}:
        changed("labels_corrected", len(places), f"Reading {name} in {len(places):,} rows.")
    return [
        (where, cells, {**row, column: row[name]} if where in places else row)
        for where, cells, row in rows
    ]
