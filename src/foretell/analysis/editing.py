"""The user's own rows with our columns beside them, as a file to edit and then train on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from foretell.data.tag.records import Tagged, tag_fields
from foretell.data.text.records import FEATURES, LABEL_NAMES, Text, read_texts
from foretell.files.columns import CHOSEN_BY, SUGGESTED_LABEL, is_note, note, plain_name
from foretell.files.exports import correction_names
from foretell.files.label_studio import is_export
from foretell.files.output import Row, beside, is_formula
from foretell.files.several import quietly
from foretell.options import Reading


class Editable(NamedTuple):
    cells: Row
    fields: dict[str, dict[str, Any]]  # the text, any second text and the label: values by column
    added: Row


def sameness(text: Text | Tagged) -> tuple[str, ...]:
    """Texts that differ only in case and spacing are the same, unless a feature column differs."""
    parts = [*text.parts, *map(str, text.values)] if isinstance(text, Text) else [text.text]
    return tuple(" ".join(part.casefold().split()) for part in parts)


def editable(item: Text | Tagged, labels: Row, added: Row) -> Editable:
    record = item.record
    cells = {name: value for name, value in record.cells.items() if not is_note(name)}
    if is_export(cells):  # Label Studio's answers lie where none can edit them
        cells = {"id": cells.get("id")}
    # The label's own column is the one to edit, so none beside it may pass for a correction.
    corrections = correction_names(next(iter(labels), "label"))
    cells = {
        f"input_{name}" if plain_name(name) in corrections and name not in labels else name: cell
        for name, cell in cells.items()
    }

    def whole(value: Any, column: str) -> Any:
        """A text may come as a list of its parts, which a table would spell out as JSON."""
        if not isinstance(value, list):
            return value
        return "\n".join(filter(None, (record.string(part, column).strip() for part in value)))

    fields = {
        field: {column: whole(value, column) for column, value in values.items()}
        for field, values in record.fields.items()
        if field not in ("label", FEATURES)
    }
    if isinstance(item, Tagged) and not item.from_spans:
        fields = {"text": {"tokens": item.units}}
    elif isinstance(item, Tagged) and [*record.fields["text"].values()] != [item.raw]:
        fields = {"text": {"text": item.raw}}  # which the offsets count
    return Editable(cells, fields | {"label": dict(labels)}, added)


def for_training(rows: Sequence[Editable], out: Path, task: str) -> list[Row]:
    """Join each row's cells, its fields and our columns, so that training needs no column flags."""
    names = {}
    for field in rows[0].fields:
        if widest := max((row.fields.get(field, {}) for row in rows), key=len):
            names[field] = list(widest)
    joined = [_joined(row, names) for row in rows]
    first = dict.fromkeys(name for row in joined for name in row) | dict(joined[0])
    read = [name for columns in names.values() for name in columns] + [SUGGESTED_LABEL]
    values = (row.get(name) for row in joined for name in read)
    is_guarded = out.suffix.lower() in (".csv", ".tsv") and any(map(is_formula, values))
    if quietly(lambda: _found_without_flags(first, task)) == names and not is_guarded:
        return joined
    # Without a flag, the reader refuses a file that has several of the usual names for a label.
    usual = {name for name in first if plain_name(name) in map(plain_name, LABEL_NAMES)}
    rivals = usual.difference(*names.values()) if len(usual) > 1 else ()
    noted = {note(names): None}
    return [
        {f"input_{name}" if name in rivals else name: row[name] for name in row} | noted
        for row in joined
    ]


def next_step(rows: Sequence[Editable], out: Path, reading: Reading, task: str) -> str:
    """Say what to do with the file. Only `review` writes all of the rows, each with its doubt."""
    where = f"{out} (column: {', '.join(rows[0].fields['label'])})"
    if CHOSEN_BY in rows[0].added:
        return f"Fill in the labels in {where}. Then train {task} on it."
    if "doubt" not in rows[0].added:
        return (
            f"Fill in the labels in {where}. The model's labels are under {SUGGESTED_LABEL}, and "
            f"many will be wrong. Then train {task} on your training data and this file together."
        )
    flags = " --label-kind text" if reading.label_kind == "text" else ""
    if any(row.added["doubt"] is None and any(row.fields["text"].values()) for row in rows):
        flags += " --skip-unlabelled"
    labels = [value for row in rows for value in row.fields["label"].values()]
    lengths = [len(label) for label in labels if isinstance(label, list)]
    if (
        task != "tag"
        and isinstance(rows[0].added[SUGGESTED_LABEL], list)
        and max(lengths, default=2) < 2
    ):
        flags += " --multi-label"  # no row has two, so nothing in the file says so
    with_flags = f" with{flags}" if flags else ""
    return f"Correct the labels in {where}, and train {task} on it{with_flags}."


def _joined(row: Editable, names: Mapping[str, list[str]]) -> Row:
    """Records may differ in their keys, but a table's rows all take the same."""
    cells, fields, added = row
    if added.keys() <= cells.keys():  # from an earlier round
        cells = {name: value for name, value in cells.items() if name not in added}
    values = {
        name: value
        for field, columns in names.items()
        for name, value in zip(columns, fields[field].values(), strict=False)
    }
    return {**beside({**cells, **values}, added), **values}


def _found_without_flags(row: Row, task: str) -> dict[str, list[str]]:
    if task == "tag":
        return {field.name: list(map(".".join, field.find(row))) for field in tag_fields(Reading())}
    fields = next(read_texts([row], Reading(), labels=True)).record.fields
    return {field: list(columns) for field, columns in fields.items() if columns}
