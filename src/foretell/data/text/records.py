"""Texts, or pairs of texts, with their labels: for classify and regress."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import Any

from foretell.changes import leave_out
from foretell.data.classes import NUMBER
from foretell.data.text.fasttext import fasttext_rows, is_fasttext
from foretell.errors import InputError
from foretell.files.by_column import Table, tables_of
from foretell.files.columns import (
    Cells,
    Columns,
    Field,
    as_list,
    is_note,
    is_ours,
    is_prodigys,
    plain_name,
)
from foretell.files.delimited import is_plain
from foretell.files.documents import USUAL_TEXT_COLUMNS
from foretell.files.folders import class_folder_rows
from foretell.files.label_studio import as_object, is_export
from foretell.files.several import as_files, by_file, each_file, refuse_reviewed_twice
from foretell.files.tables import (
    TABLE_SUFFIXES,
    Record,
    Source,
    as_path,
    line_tables,
    name_of,
    paths_of,
    read_tables,
    records_in,
    suffix_of,
    texts_in,
    with_fields,
)
from foretell.files.text import TextFile
from foretell.options import Reading
from foretell.progress import notify

_PAIRS = {"text1": "text2", "sentence1": "sentence2", "premise": "hypothesis"}
_PAIRS |= {"question1": "question2", "#1 String": "#2 String"}  # Quora, MRPC
_SECONDS = {"text": "text_pair", **_PAIRS}  # by the first text of each
LABEL_NAMES = "label labels class category sentiment target score Quality cats accept".split()
LINE_BREAK = re.compile(r"<br\s{0,9}/?>|\r\n?", re.IGNORECASE)
NO_VALUE = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)|nan|NaN|<NA>|NULL|\\N")
_NO_NUMBER = re.compile(r"n/?a|none|null|[-?]|-?inf", re.IGNORECASE)  # among words, maybe a class
_SUMMARY = re.compile(r"((grand )?total|sum|average|mean):?", re.IGNORECASE)
_MIN_SUMMED = 5  # rows; of fewer, one may be the sum of the others by chance
FEATURES = "feature"  # the field that holds a table's other columns

Value = float | str | None  # of a feature column: a number, a category, or a missing number


@dataclass(frozen=True)
class Text:
    parts: tuple[str, ...]  # one text, or two
    label: str  # as it is written, and several as Python writes a list; empty if it was not read
    record: Record
    target: Any = 0  # what the label stands for: a value, a class's index, or several indices
    values: tuple[Value, ...] = ()  # of the feature columns
    weight: float = 1.0  # in the loss

    @property
    def paired(self) -> bool:
        return len(self.parts) == 2

    @property
    def several(self) -> bool:
        """Whether its labels came in several columns, or in a list of several."""
        return _are_several(self.record)

    @property
    def text(self) -> str:
        return "\n".join(self.parts)

    @property
    def content(self) -> object:
        if self.values or self.weight != 1:
            return self.parts, self.label, self.values, self.weight
        return self.parts, self.label

    @property
    def is_empty(self) -> bool:
        """A row with feature columns is never empty: they stand without a text."""
        return not any(self.parts) and FEATURES not in self.record.fields


@dataclass(frozen=True, kw_only=True)
class _Second(Field):
    """Unless it is named, a second text is taken only beside its usual partner."""

    first: Field

    def usual_in(self, cells: Cells) -> Sequence[tuple[str, ...]]:
        found = [plain_name(".".join(address)) for address in self.first.find(cells)]
        seconds = [(_SECONDS[first],) for first in _SECONDS if [plain_name(first)] == found]
        if is_ours(cells):  # it has a note wherever the usual names would mislead
            seconds = [] if any(map(is_note, cells)) else [(name,) for name in _SECONDS.values()]
        return [group for group in (*self.usual, *seconds) if plain_name(group[0]) not in found]


def read_texts(
    source: Source,
    options: Reading,
    *,
    labels: bool,
    paired: bool | None = None,
    remembered: Columns | None = None,
    split: str = "test",
    whole_text: bool = False,
    others: Sequence[Field] = (),
) -> Iterator[Text]:
    """Yield every row. If `paired` is None, texts are pairs where the data has a second column.

    With `whole_text`, one column cannot stand in for several that are `remembered`.
    Each row's record also gets the fields of `others`.
    """
    label_columns: dict[str, str] = {}  # by file
    for file, own in each_file(source, options, labels):
        label = Field.of("label", own, remembered, LABEL_NAMES) if labels else None
        for table in text_tables(file, own, paired, remembered, label, split, whole_text, others):
            for record, parts in zip(records_in([table]), parts_in(table), strict=True):
                if label and not own.label_column and record.source not in label_columns:
                    _require_same_labels(record, label_columns)
                yield Text(parts, _label(record, label, own) if label else "", record)


def text_tables(
    file: Source,
    options: Reading,
    paired: bool | None,
    remembered: Columns | None,
    label: Field | None = None,
    split: str = "test",
    whole_text: bool = True,
    others: Sequence[Field] = (),
) -> Iterator[Table]:
    """Yield the rows of one file, or of data in memory, as `read_texts` takes them."""
    if paired is False and options.pair_column:
        raise InputError("This model was trained on single texts. Leave out --pair-column.")
    firsts = USUAL_TEXT_COLUMNS if paired is False else (*USUAL_TEXT_COLUMNS, *_PAIRS)
    if paired is None and options.pair_column == "":
        paired = False
    trained = {"text": ["text"], "pair": ["text_pair"] if paired else []} | (remembered or {})
    fields = [Field.of("text", options, remembered, firsts)]
    if paired is not False:
        usual = ["text_pair"] if paired else []  # a model of pairs takes it beside any text
        more = {"required": bool(options.pair_column), "first": fields[0]}
        fields.append(_Second.of("pair", options, remembered, usual, **more))
    fields += others
    for table in _tables(file, [*fields, label] if label else fields, options, split):
        is_part = len(table.fields["text"]) == 1 < len(trained["text"]) and not options.text_column
        if (paired and not _has_pair(table)) or (whole_text and is_part):
            names = ", ".join(map(repr, trained["text"] + trained["pair"]))
            raise InputError(
                f"{table.where(0)} has one text, but the model reads {names}. Give each of "
                f"them, or set --text-column{' and --pair-column' if paired else ''}."
            )
        yield table


def parts_in(table: Table, *, as_written: bool = False) -> list[tuple[str, ...]]:
    """Return each row's text, or its two."""
    columns = [texts_in(table, name, "\n") for name in ("text", "pair")[: 1 + _has_pair(table)]]
    return list(
        zip(*(texts if as_written else map(tidied, texts) for texts in columns), strict=True)
    )


def _has_pair(table: Table) -> bool:
    """The user may have joined the usual second text to the first."""
    return bool(table.fields.get("pair", {}).keys() - table.fields["text"].keys())


def _require_same_labels(record: Record, columns: dict[str, str]) -> None:
    """Columns that a user named differently may hold different things: a topic and a sentiment."""
    if any(is_from(record.cells) for is_from in (is_ours, is_prodigys, is_export)):
        return
    for column in record.fields["label"]:
        columns[record.source] = column
        first, other = next(iter(columns.items()))
        if plain_name(column).removesuffix("s") != plain_name(other).removesuffix("s"):
            raise InputError(
                f"{first} has its labels under {other!r}, and {record.source} under {column!r}. "
                "If they are labels of the same kind, give the columns one name."
            )


def tidied(text: str) -> str:
    return (LINE_BREAK.sub("\n", text) if "<" in text or "\r" in text else text).strip()


def usable(
    texts: list[Text],
    options: Reading,
    source: Source,
    several: bool = False,
    *,
    classes: bool = False,
) -> list[Text]:
    """Return the rows that can be learned from or scored.

    Where texts have `several` labels, none is an answer too. Among `classes`, -1 may mean none.
    """
    if not several:
        require_one_label(texts)
    leave_out([text.record.where for text in texts if text.is_empty], "rows with no text")
    texts = [text for text in texts if not text.is_empty]
    if options.skip_unlabelled or not several:
        texts = _labelled(texts, options, classes=classes and not several)
    if not texts:
        raise InputError(f"{name_of(source)} has no row with both a text and a label.")
    for *above, last in by_file(texts):
        is_example = classes and sum(text.label == last.label for text in texts) > 1
        if not paths_of(as_files(source)):  # rows in memory come in any order, as in a fold
            is_example |= not _may_sum_up(last, above, classes=classes)
        is_named_total = _SUMMARY.fullmatch(last.text.strip()) and not is_example
        if len(texts) > 1 and (is_named_total or _is_total_with_no_text(last, above)):
            raise InputError(f"{last.record.where} seems to sum up the rows above. Remove it.")
    if halves := [text for text in texts if text.paired and not all(text.parts)]:
        notify(f"{len(halves):,} pairs have one empty text, from {halves[0].record.where} on.")
    if odd := next((text for text in texts if len(text.parts) != len(texts[0].parts)), None):
        raise InputError(
            f"Only one of {texts[0].record.where} and {odd.record.where} has a second text. "
            "Give every record one, or none, or name its column with --pair-column."
        )
    refuse_reviewed_twice(texts)
    return texts


def _is_total_with_no_text(last: Text, above: list[Text]) -> bool:
    """Beside feature columns a row needs no text, so a row of totals would be learned from."""
    if any(last.parts) or len(above) < _MIN_SUMMED:
        return False
    try:
        total, *values = (float(text.label) for text in (last, *above))
    except ValueError:
        return False
    return total > max(values) and isclose(total, sum(values), rel_tol=0.01)


def _may_sum_up(last: Text, above: list[Text], *, classes: bool) -> bool:
    """Whether its label is the sum or the mean of those above, or among classes any number."""
    try:
        total, *values = (float(text.label) for text in (last, *([] if classes else above)))
    except ValueError:
        return False
    return classes or any(
        isclose(total * rows, sum(values), rel_tol=0.01) for rows in (1, len(above))
    )


def require_one_label(texts: Iterable[Text]) -> None:
    if text := next((text for text in texts if text.several), None):
        column, *others = text.record.fields["label"]
        if others:
            raise InputError(
                "Give --label-column once. Only a classifier of several labels reads 0/1 columns."
            )
        raise InputError(f"{text.record.where}: {column} holds several labels. Give each text one.")


def _says_no_labels(record: Record) -> bool:
    """In a row that `suggest` or `review` wrote, an empty list is an answer."""
    return is_ours(record.cells) and [] in record.fields["label"].values()


def marks_of_no_class(texts: Sequence[Text]) -> set[str]:
    """Return -1 as it is spelled, if it is no point on a scale such as -1, 0, 1 or -2 to 2."""
    labels = {text.label for text in texts if text.label}
    marks = {label for label in labels if re.fullmatch(r"-1([.,]0+)?", label)}
    others = labels - marks
    scale = any(label.startswith("-") for label in others) or all(
        re.fullmatch(r"\+?(0([.,]\d+)?|1([.,]0+)?)", label) for label in others
    )
    return set() if scale else marks


def _labelled(texts: list[Text], options: Reading, *, classes: bool) -> list[Text]:
    if not classes:
        texts = [
            replace(text, label="[]") if _says_no_labels(text.record) else text for text in texts
        ]
    missing = {""}
    if options.label_kind != "text":
        missing |= {text.label for text in texts if NO_VALUE.fullmatch(text.label)}
        words = {text.label for text in texts if not NUMBER.fullmatch(text.label)} - missing
        missing |= words if all(map(_NO_NUMBER.fullmatch, words)) else set()
        if classes and options.skip_unlabelled:
            missing |= marks_of_no_class([text for text in texts if text.label not in missing])
    missing = {mark for mark in missing if mark != options.none_label}
    unlabelled = [text for text in texts if text.label in missing]
    if unlabelled and not options.skip_unlabelled:
        first = unlabelled[0]
        remedy = "Fill it in, or leave such rows out with --skip-unlabelled."
        if [] in first.record.fields["label"].values():
            remedy += " If no label is an answer too, add --multi-label."
        if classes and first.label:
            remedy += " If it is a class, add --label-kind text."
        raise InputError(
            f"{first.record.where} has no label{first.label and f', only {first.label}'} "
            f"({len(unlabelled):,} of {len(texts):,} rows have none). {remedy}"
        )
    leave_out([text.record.where for text in unlabelled], "rows with no label")
    return [text for text in texts if text.label not in missing]


def _tables(source: Source, fields: list[Field], options: Reading, split: str) -> Iterator[Table]:
    path, labels = as_path(source), fields[-1].name == "label"
    if path and os.path.isdir(path):
        rows = class_folder_rows(path, options.encoding, labels=labels, split=split)
        return with_fields(tables_of(rows), fields, str(path))
    if options.where:
        return read_tables(source, fields, options)
    as_table = options.no_header or options.delimiter or any(field.given for field in fields)
    if path and not as_table and suffix_of(path) not in TABLE_SUFFIXES - {".tsv", ".tab"}:
        file = TextFile(path, options.encoding)
        if is_fasttext(file):
            return with_fields(tables_of(fasttext_rows(file)), fields, str(path))
    if path and not labels and suffix_of(path) == ".txt":
        file = TextFile(path, options.encoding)
        if is_plain(file, fields[0], options):
            return line_tables(file, fields)
    return read_tables(source, fields, options)


def _label(record: Record, field: Field, options: Reading) -> str:
    """Return the label as text. A cell that lists labels becomes a list in the record."""
    if not record.fields["label"]:
        if options.skip_unlabelled:
            return ""
        raise InputError(
            f"{record.where} lacks the label that other records have. Add it, or leave such rows "
            "out with --skip-unlabelled."
        )
    (column, value), *others = record.fields["label"].items()
    if others:
        cells = [record.string(cell, name).strip() for name, cell in record.fields["label"].items()]
        return str(cells) if any(cells) else ""
    usual = plain_name(column) in ("label", plain_name(field.usual[0][0]))
    if not field.given and (not usual or (is_prodigys(record.cells) and "accept" in record.cells)):
        rivals = [name for name in record.cells if plain_name(name) in map(plain_name, LABEL_NAMES)]
        if len(rivals) > 1:
            raise InputError(
                f"{record.where}: the labels could be in {' or '.join(rivals)}. Set --label-column."
            )
    if options.label_kind != "text" or not isinstance(value, str):
        record.fields["label"][column] = _as_labels(record, column, value)
    if not _are_several(record):
        return record.text("label").strip()
    if isinstance(value, str):
        return value.strip()
    return str([record.string(item, column).strip() for item in record.fields["label"][column]])


def _as_labels(record: Record, column: str, value: Any) -> Any:
    """Return the labels that a list or an object names. Any other cell stays as it is."""
    found = as_object(value)
    if not isinstance(found, Mapping):
        items = sorted(found, key=str) if isinstance(found, set) else list(as_list(found))
        return items if isinstance(value, str | list) and items != [value] else value
    if found.keys() == {"choices"}:  # Label Studio
        return list(as_list(found["choices"]))
    # spaCy says of each label whether it holds. A single one that does not is no class.
    if all(holds in (0, 1, None) for holds in found.values()) and list(found.values()) != [0]:
        return [name for name, holds in found.items() if holds]
    part = f", or name a part, as in --label-column {column}.{next(iter(found))}"
    raise InputError(
        f"{record.where}: {column} holds an object, {str(found)[:80]}. Put the label there, or 1 "
        f"or 0 for each label{part if found is value else ''}."
    )


def _are_several(record: Record) -> bool:
    values = list(record.fields.get("label", {}).values())
    return len(values) > 1 or any(isinstance(value, list) and len(value) > 1 for value in values)
