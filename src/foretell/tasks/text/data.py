"""A user's labelled texts, read and checked before any model loads, and then encoded once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from foretell.checks import refuse
from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.tables import Source, name_of
from foretell.models.backbone import Backbone
from foretell.models.files import Weights
from foretell.options import Reading, Training
from foretell.tasks.classes import class_names
from foretell.tasks.splits import Labelled
from foretell.tasks.text import ulmfit
from foretell.tasks.text.classes import find_classes
from foretell.tasks.text.label_sets import has_several_labels, label_sets
from foretell.tasks.text.label_words import spoken_name
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.numbers import read_numbers
from foretell.tasks.text.records import Text, read_texts, usable
from foretell.tasks.text.targets import Number, OneClass, SeveralLabels, Target


class Encoded(NamedTuple):
    train: list[EncodedText]
    names: list[EncodedText]  # each class's name, as an example of it
    valid: list[EncodedText]

    @property
    def all(self) -> list[EncodedText]:
        return self.train + self.names + self.valid


@dataclass(kw_only=True)
class Texts(Labelled[Text]):
    target: Target
    unlabelled: ulmfit.Unlabelled
    balanced: bool = False  # whether each class counts equally in the loss
    starting_head: Weights | None = None  # that fine-tuning takes up in place of the probe
    _encoded: Encoded | None = None

    @property
    def paired(self) -> bool:
        return self.train[0].paired

    def new_model(self, backbone: Backbone, options: Training, prompt: str = "") -> TextModel:
        is_number = isinstance(self.target, Number)
        return TextModel(
            backbone,
            self.target,
            prompt=prompt if options.prompt is None else options.prompt,
            paired=self.paired,
            pair_order=options.pair_order or ("both" if is_number else "fixed"),  # as GPT-1 did
            max_tokens=options.max_tokens or options.context,
            long=options.long or "head-tail",
            columns=columns_to_remember(self.reading),
        )

    def encoded(self, task: TextModel, *, hold_out: bool) -> Encoded:
        """Return the same examples each time, since frozen states are kept by example."""
        if self._encoded is None:
            train, valid = self.split if hold_out else (self.train, [])
            names = [] if task.paired else self._names()
            named = list(map(task.encode_one, names))  # no user's text, so nothing to report
            self._encoded = Encoded(task.encode(train), named, task.encode(valid))
        return self._encoded

    def _names(self) -> list[Text]:
        record, target = self.train[0].record, self.target
        spoken = [] if isinstance(target, Number) else enumerate(map(spoken_name, target.labels))
        several = isinstance(target, SeveralLabels)
        return [Text((name,), "", record, (at,) if several else at) for at, name in spoken if name]


def find_labels(rows: list[Text], source: Source, reading: Reading) -> tuple[list[Text], Target]:
    several = has_several_labels(rows, reading)
    texts, name = usable(rows, reading, source, several, classes=True), name_of(source)
    if not several:
        return texts, OneClass(find_classes(texts, name, literal=reading.label_kind == "text"))
    if not (seen := [label for labels in label_sets(texts, reading) for label in labels]):
        raise InputError(f"No row of {name} has a label. Check --label-column.")
    names = class_names(seen, name, exact=reading.label_kind == "text")
    return texts, SeveralLabels(names, reading.label_separator)


def find_number(rows: list[Text], source: Source, reading: Reading) -> tuple[list[Text], Target]:
    texts = usable(rows, reading, source)
    values = np.array(read_numbers(texts, reading))
    if not np.ptp(values):
        raise InputError(f"Every label to train on is {values[0]:g}. Add texts with other values.")
    return texts, Number(float(values.mean()), float(values.std()), reading.decimal)


def read_data(
    find_target: Callable[[list[Text], Source, Reading], tuple[list[Text], Target]],
    train: Source,
    valid: Source | None,
    options: Training,
    reading: Reading,
) -> Texts:
    rows = list(read_texts(train, reading, labels=True, split="train"))
    texts, target = find_target(rows, train, reading)
    texts, paired, held_out = target.with_targets(texts, reading), texts[0].paired, None
    if not paired:
        refuse(options, ["pair_order"], "needs pairs of texts. Set --pair-column")
    if isinstance(target, SeveralLabels):
        refuse(options, ["label_words", "class_weights"], "needs one label for each text. Give one")
    if valid is not None:
        others = list(read_texts(valid, reading, labels=True, paired=paired, split="valid"))
        held_out = target.labelled(others, valid, reading)
    return Texts(
        name=name_of(train),
        train=texts,
        valid=held_out,
        facts={"examples": len(rows)}
        | ({} if isinstance(target, Number) else {"labels": target.labels}),
        reading=reading,
        seed=options.seed,
        strata=[target.labels[it.target] for it in texts] if isinstance(target, OneClass) else (),
        target=target,
        balanced=bool(options.class_weights),
        unlabelled=ulmfit.read_unlabelled(ulmfit.with_recipe(options), reading),
    )
