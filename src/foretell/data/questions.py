"""Multiple-choice questions from a table, in the layouts that public sets come in."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from foretell.data.columns import Field, fold, names_to_remember, plain_name, references
from foretell.data.tables import Record, Source, name_of, read_records
from foretell.errors import InputError
from foretell.options import Reading, flag
from foretell.progress import notify

_CONTEXTS = (
    *((passage, "question") for passage in ("context", "premise", "article", "passage", "story")),
    ("context",),
    tuple(f"InputSentence{number}" for number in range(1, 5)),  # Story Cloze
    ("ctx",),  # HellaSwag
    ("question.stem",),  # ARC
    ("question",),
    ("goal",),  # PIQA
)
_CHOICES = ("choices.text",), ("question.choices.text",), ("choices",), ("options",), ("endings",)
_NUMBERED_CHOICES = r"(choice|option|ending|sol|randomfifthsentencequiz)\d+|(choice|option)[a-f]"
_LABELS = ("label",), ("AnswerRightEnding",), ("answerKey",), ("answer",)
_KEYS = ("choices.label",), ("question.choices.label",)  # ARC names each option itself
_COLUMN_OPTIONS = {"context": "context_column", "choices": "choice_column", "label": "label_column"}

Columns = dict[str, list[str]]  # for each field, the names that a run was trained with


@dataclass(frozen=True)
class Question:
    context: str
    choices: list[str]
    record: Record = field(repr=False)
    label: int | None = None


def read_questions(
    source: Source, options: Reading, *, labels: bool, remembered: Columns | None = None
) -> list[Question]:
    """Read every question; if `labels`, with the index of its answer where it has one."""

    def column(name: str, usual: tuple[tuple[str, ...], ...], **more: Any) -> Field:
        option = _COLUMN_OPTIONS[name]
        known = [tuple(remembered[name])] if remembered and name in remembered else []
        given = references(getattr(options, option))
        return Field(name, flag(option), given, (*known, *usual), **more)

    fields = [column("context", _CONTEXTS), column("choices", _CHOICES, numbered=_NUMBERED_CHOICES)]
    if labels:
        fields += [
            column("label", _LABELS, required=False),
            Field("keys", "--choice-column", (), _KEYS, None, False),
        ]
    questions = [
        Question(record.text("context").strip(), _choices(record), record)
        for record in read_records(source, fields, options)
    ]
    if not labels:
        return questions
    if not any(question.record.fields["label"] for question in questions):
        raise fields[2].missing(name_of(source), questions[0].record.cells)
    return _with_labels(questions, options, name_of(source))


def columns_to_remember(options: Reading) -> Columns:
    return {
        name: columns
        for name, option in _COLUMN_OPTIONS.items()
        if (columns := names_to_remember(getattr(options, option)))
    }


def _choices(record: Record) -> list[str]:
    columns = record.fields["choices"]
    if len(columns) == 1:
        ((column, value),) = columns.items()
        named = [(f"option {at} of {column}", item) for at, item in enumerate(_as_list(value), 1)]
    else:
        named = list(columns.items())
    choices = [record.string(value, name).strip() for name, value in named]
    while len(columns) > 1 and len(choices) > 2 and not choices[-1]:  # fewer options than columns
        choices.pop()
    if len(choices) < 2:
        raise InputError(
            f"{record.where} has fewer than two options in {', '.join(columns)}. "
            'Give a list such as ["yes", "no"], or repeat --choice-column.'
        )
    if "" in choices:
        empty = named[choices.index("")][0]
        raise InputError(f"{record.where}: {empty} is empty. Fill it in, or remove the option.")
    return choices


def _as_list(value: Any) -> Sequence[Any]:
    """A list may come as a cell's text, as JSON or as pandas writes it."""
    parsers: list[Callable[[str], Any]] = [json.loads, ast.literal_eval]
    for parse in parsers:
        if isinstance(value, str) and value.lstrip().startswith("["):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(value.strip())
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple) else [value]


def _meanings(label: str, question: Question) -> Iterator[tuple[str, int]]:
    """Yield each way to read the label, with the option that it then names."""
    count = len(question.choices)
    listed: Any = next(iter(question.record.fields["keys"].values()), [])
    keys = [fold(str(key)) for key in _as_list(listed)]
    if fold(label) in keys[:count]:
        yield "letter", keys.index(fold(label))
    elif re.fullmatch("[a-z]", fold(label)) and ord(fold(label)) - ord("a") < count:
        yield "letter", ord(fold(label)) - ord("a")
    if number := re.fullmatch(r"(\d{1,9})([.,]0+)?", label):
        for base in 0, 1:
            if 0 <= int(number[1]) - base < count:
                yield f"index from {base}", int(number[1]) - base
    folded = [fold(choice) for choice in question.choices]
    if label in question.choices:
        yield "text", question.choices.index(label)
    elif folded.count(fold(label)) == 1:
        yield "text", folded.index(fold(label))


def _allowed_ways(question: Question, options: Reading) -> list[str]:
    story_cloze = "answerrightending" in map(plain_name, question.record.fields["label"])
    base = 1 if story_cloze and options.label_base is None else options.label_base
    indices = [f"index from {each}" for each in ((0, 1) if base is None else (base,))]
    if options.label_kind in ("letter", "text"):
        return [options.label_kind]
    return indices if options.label_kind or base is not None else [*indices, "letter", "text"]


def _with_labels(questions: list[Question], options: Reading, name: str) -> list[Question]:
    """Read the labels in the one way that fits them all."""
    labels = {
        at: label
        for at, question in enumerate(questions)
        if (label := question.record.text("label").strip())
        and (not re.fullmatch(r"-1([.,]0+)?", label) or label in question.choices)
    }
    if not labels:
        raise InputError(f"{name} has no labels: all are empty or -1. Use predict for such a file.")
    first = questions[min(labels)]
    meanings = {at: dict(_meanings(label, questions[at])) for at, label in labels.items()}
    answers = {
        way: {at: meaning[way] for at, meaning in meanings.items() if way in meaning}
        for way in _allowed_ways(first, options)
    }
    fitting = [way for way in answers if len(answers[way]) == len(labels)]
    if not fitting:
        way = max(answers, key=lambda each: len(answers[each]))
        at = min(labels.keys() - answers[way].keys())
        raise InputError(
            f"{questions[at].record.where}: the label {labels[at][:80]!r} is none of the "
            f"{len(questions[at].choices)} options, with labels read as each option's {way}. "
            "Correct it, or set --label-base or --label-kind."
        )
    way, *others = fitting
    if rival := next((other for other in others if answers[other] != answers[way]), None):
        column = next(iter(first.record.fields["label"]))
        remedy = "--label-base 0 or 1" if rival.startswith("index") else "--label-kind"
        raise InputError(
            f"The labels in column {column} of {name} could be each option's {way} or its "
            f"{rival}, and the answers differ. Say which with {remedy}."
        )
    if way == "index from 1" and len(answers) > 1:
        notify(f"The labels in {name} count the options from 1.")
    return [replace(question, label=answers[way].get(at)) for at, question in enumerate(questions)]
