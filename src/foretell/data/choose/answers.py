"""Which option a question's label names: by its index, its letter or its text."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from foretell.checks import refuse_unused
from foretell.errors import InputError
from foretell.files.columns import as_list, fold, plain_name
from foretell.files.tables import Record
from foretell.options import Reading
from foretell.progress import notify


def read_answers(
    questions: Sequence[tuple[Record, list[str]]], options: Reading, name: str
) -> dict[int, int]:
    """Return the index of each labelled question's answer, read in the one way that fits all."""
    labels = {
        index: label
        for index, (record, choices) in enumerate(questions)
        if (label := record.text("label").strip())
        and (not re.fullmatch(r"-1([.,]0+)?", label) or label in choices)
    }
    if not labels:
        raise InputError(f"{name} has no labels: all are empty or -1. Use predict for such a file.")
    column = next(iter(questions[min(labels)][0].fields["label"]))
    meanings = {index: dict(_meanings(label, *questions[index])) for index, label in labels.items()}
    answers = {
        way: {index: meaning[way] for index, meaning in meanings.items() if way in meaning}
        for way in _allowed_ways(column, options)
    }
    fitting = [way for way in answers if len(answers[way]) == len(labels)]
    if not fitting:
        way = max(answers, key=lambda candidate: len(answers[candidate]))
        index = min(labels.keys() - answers[way].keys())
        record, choices = questions[index]
        raise InputError(
            f"{record.where}: the label {labels[index][:80]!r} is none of the "
            f"{len(choices)} options, with labels read as each option's {way}. "
            "Correct it, or set --label-base or --label-kind."
        )
    way, *others = fitting
    if rival := next((other for other in others if answers[other] != answers[way]), None):
        remedy = "--label-base 0 or 1" if rival.startswith("index") else "--label-kind"
        raise InputError(
            f"The labels in column {column} of {name} could be each option's {way} or its "
            f"{rival}, and the answers differ. Say which with {remedy}."
        )
    if way == "index from 1" and len(answers) > 1:
        notify(f"The labels in {name} count the options from 1.")
    return answers[way]


def good_option(record: Record) -> int | None:
    """Return the answer of a minimal pair, whose columns are named X_good and X_bad."""
    names = [plain_name(column) for column in record.fields["choices"]]
    if len(names) != 2:
        return None
    for index, name in enumerate(names):
        if name.endswith("good") and names[1 - index] == name.removesuffix("good") + "bad":
            return index
    return None


def _meanings(label: str, record: Record, choices: list[str]) -> Iterator[tuple[str, int]]:
    """Yield each way to read the label, with the option that it then names."""
    count = len(choices)
    listed: Any = next(iter(record.fields["keys"].values()), [])
    keys = [fold(str(key)) for key in as_list(listed)]
    if fold(label) in keys[:count]:
        yield "letter", keys.index(fold(label))
    elif re.fullmatch("[a-z]", fold(label)) and ord(fold(label)) - ord("a") < count:
        yield "letter", ord(fold(label)) - ord("a")
    if number := re.fullmatch(r"(\d{1,9})([.,]0+)?", label):
        for base in 0, 1:
            if 0 <= int(number[1]) - base < count:
                yield f"index from {base}", int(number[1]) - base
    folded = [fold(choice) for choice in choices]
    if label in choices:
        yield "text", choices.index(label)
    elif folded.count(fold(label)) == 1:
        yield "text", folded.index(fold(label))


def _allowed_ways(column: str, options: Reading) -> list[str]:
    story_cloze = plain_name(column) == "answerrightending"
    base = 1 if story_cloze and options.label_base is None else options.label_base
    indices = [f"index from {first}" for first in ((0, 1) if base is None else (base,))]
    if options.label_kind in ("letter", "text"):
        refuse_unused(options, ["label_base"], "the labels are not numbers, by --label-kind")
        return [options.label_kind]
    return indices if options.label_kind or base is not None else [*indices, "letter", "text"]
