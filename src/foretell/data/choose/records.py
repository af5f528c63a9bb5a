"""Multiple-choice questions from a table, in the layouts that public sets come in."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

from foretell import limits
from foretell.changes import leave_out
from foretell.checks import refuse_unused
from foretell.data.choose.answers import good_option, read_answers
from foretell.errors import InputError
from foretell.files.columns import Columns, Field, as_list, plain_name, require_one_label_column
from foretell.files.several import each_file, quietly
from foretell.files.tables import Record, Source, read_records
from foretell.options import Reading

_CONTEXTS = (
    *((passage, "question") for passage in ("context", "premise", "article", "passage", "story")),
    ("context",),
    tuple(f"InputSentence{number}" for number in range(1, 5)),  # Story Cloze
    ("ctx",),  # HellaSwag
    ("question.stem",),  # ARC
    ("question",),
    ("goal",),  # PIQA
    ("sentence",),  # WinoGrande
)
_CHOICES = (
    *((name,) for name in ("choices.text", "question.choices.text", "choices", "options")),
    ("endings",),  # HellaSwag
    ("sentence_good", "sentence_bad"),  # BLiMP
)
_NUMBERED_CHOICES = r"(choice|option|ending|sol|randomfifthsentencequiz)\d+|(choice|option)[a-f]"
_LABELS = ("label",), ("AnswerRightEnding",), ("answerKey",), ("answer",)
_KEYS = ("choices.label",), ("question.choices.label",)  # ARC names each option itself
_BLANK = re.compile(r"(?<![\w`])_+(?![\w`])")


@dataclass(frozen=True)
class Question:
    context: str
    choices: list[str]
    record: Record = field(repr=False)
    label: int | None = None

    @property
    def text(self) -> str:
        return " ".join([self.context, *self.choices])

    @property
    def content(self) -> object:
        return self.context, self.choices, self.label

    @property
    def filled(self) -> tuple[str, list[str]]:
        """The context up to its one blank, and each option with the rest. A question has none."""
        before, *rest = _BLANK.split(self.context)
        columns = list(self.record.fields["context"].items())
        column, last = columns[-1] if columns else ("", "")
        asks = "?" in str(last) and plain_name(column) != "sentence"
        if len(rest) != 1 or asks or not _BLANK.search(str(last)):
            return self.context, self.choices
        return before.rstrip(), [choice + rest[0] for choice in self.choices]


def read_questions(
    source: Source, options: Reading, *, labels: bool, remembered: Columns | None = None
) -> Iterator[Question]:
    """Yield every question; if `labels`, with the index of its answer where it has one."""
    files = each_file(source, options, labels)
    streams = (_questions(file, own, labels, remembered) for file, own in files)
    if not labels:
        yield from chain.from_iterable(streams)
        return
    # The labels are read as the joined file's. If no one way fits them all, each file has its own.
    parts = list(map(list, streams))
    joined = [question for part in parts for question in part]
    columns = {tuple(part[0].record.fields["label"]) for part in parts}
    can_join = len(parts) > 1 and len(columns) == 1
    as_one = can_join and quietly(partial(_answered, joined, options)) is not None
    for part in [joined] if as_one else parts:
        yield from _answered(part, options)


def _questions(
    source: Source, options: Reading, labels: bool, remembered: Columns | None
) -> Iterator[Question]:
    fields = [
        Field.of("context", options, remembered, _CONTEXTS, required=False),
        Field.of("choices", options, remembered, _CHOICES, numbered=_NUMBERED_CHOICES),
    ]
    if labels:
        require_one_label_column(options)
        fields += [
            Field.of("label", options, remembered, _LABELS, required=False),
            Field("keys", "--choice-column", (), _KEYS, required=False),
        ]
    for record in read_records(source, fields, options):
        # Only a minimal pair may go without a context.
        if not record.fields["context"] and (fields[0].given or good_option(record) is None):
            raise fields[0].missing(record.where, map(str, record.cells))
        yield Question(record.text("context").strip(), _choices(record), record)


def _answered(questions: list[Question], options: Reading) -> list[Question]:
    records = [question.record for question in questions]
    name = " + ".join(dict.fromkeys(record.source for record in records))
    if any(record.fields["label"] for record in records):
        answers = read_answers(
            [(question.record, question.choices) for question in questions], options, name
        )
        return [
            replace(question, label=answers.get(index)) for index, question in enumerate(questions)
        ]
    if options.label_column or good_option(records[0]) is None:
        raise Field.of("label", options, None, _LABELS).missing(name, records[0].cells)
    refuse_unused(options, ["label_base", "label_kind"], "a minimal pair has no label")
    return [  # a pair of equal sentences has no right answer
        replace(pair, label=good_option(pair.record)) if len(set(pair.choices)) > 1 else pair
        for pair in questions
    ]


def labelled(questions: Iterable[Question]) -> list[Question]:
    questions = list(questions)
    unanswered = [question.record.where for question in questions if question.label is None]
    leave_out(unanswered, "questions with no right answer")
    return [question for question in questions if question.label is not None]


def _choices(record: Record) -> list[str]:
    columns = record.fields["choices"]
    if len(columns) == 1:
        ((column, value),) = columns.items()
        named = [
            (f"option {index} of {column}", item) for index, item in enumerate(as_list(value), 1)
        ]
    else:
        named = list(columns.items())
    choices = [record.string(value, name).strip() for name, value in named]
    while len(columns) > 1 and len(choices) > 2 and not choices[-1]:  # fewer options than columns
        choices.pop()
    if len(choices) < 2:
        raise InputError(
            f"{record.where} has fewer than two options in {', '.join(columns)}.",
            'Give a list such as ["yes", "no"], or repeat --choice-column.',
        )
    limits.OPTIONS.check(len(choices), record.where)
    if "" in choices:
        empty = named[choices.index("")][0]
        raise InputError(f"{record.where}: {empty} is empty. Fill it in, or remove the option.")
    return choices
