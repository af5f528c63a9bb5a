"""A user's labelled texts, read and checked before any model loads, and then encoded once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from foretell.checks import refuse, refuse_unused
from foretell.data.classes import class_key, class_names
from foretell.data.splits import Labelled, checksum
from foretell.data.text.class_list import read_classes
from foretell.data.text.classes import find_classes
from foretell.data.text.feature_columns import fields_of, fields_to_train, find_columns, with_values
from foretell.data.text.label_sets import has_several_labels, label_sets
from foretell.data.text.label_words import spoken_name
from foretell.data.text.numbers import read_numbers
from foretell.data.text.records import Text, read_texts, usable
from foretell.data.text.row_weights import weight_fields, weighted
from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.picked import was_picked
from foretell.files.several import as_files
from foretell.files.tables import Source, name_of
from foretell.models.backbone import Backbone
from foretell.models.files import Weights
from foretell.options import Reading, Training
from foretell.progress import warn
from foretell.runs.learned import row_fingerprint
from foretell.runs.schema import Json
from foretell.runs.settings import FeatureColumn
from foretell.tasks import bases
from foretell.tasks.text.leakage import leaking_columns
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.targets import Number, OneClass, SeveralLabels, Target
from foretell.tasks.text.unlabelled import as_examples, read_unlabelled_texts

_ENOUGH_FOR_ONE_ORDER = 2000  # pairs; so many teach both orders with one reading of each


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
    classes: list[Text] = field(default_factory=list)  # if they were given, as `read_classes` does
    features: tuple[FeatureColumn, ...] = ()
    unlabelled: Source | None = None
    balanced: bool = False  # whether each class counts equally in the loss
    class_weights: Sequence[float] = ()  # in the loss, if the user gave each class its own
    starting_head: Weights = field(default_factory=dict)  # fine-tuning starts from it
    _encoded: Encoded | None = None
    _unlabelled: list[EncodedText] = field(default_factory=list)

    @property
    def paired(self) -> bool:
        return bool(self.train) and self.train[0].paired

    @property
    def checksums(self) -> dict[str, int]:
        return super().checksums | ({"classes": checksum(self.classes)} if self.classes else {})

    def keys(self, items: Sequence[Text]) -> list[int]:
        if self.features:
            return [row_fingerprint(item, self.past.task) for item in items]
        return super().keys(items)

    @cached_property
    def unlabelled_texts(self) -> list[Text]:
        """The unlabelled texts, as an encoder's self-training reads them."""
        if self.unlabelled is None:
            return []
        labelled = self.keys(self.train + (self.valid or []))
        columns = columns_to_remember(self.reading)
        return read_unlabelled_texts(
            self.unlabelled, self.reading, columns, labelled, self.past.key
        )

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
            features=self.features,
        )

    def encoded_unlabelled(self, task: TextModel) -> list[EncodedText]:
        self._unlabelled = self._unlabelled or task.encode(self.unlabelled_texts)
        return self._unlabelled

    def encoded(self, task: TextModel, *, hold_out: bool) -> Encoded:
        """Return the same examples each time, since frozen states are kept by example."""
        if self._encoded is None:
            train, valid = self.split if hold_out else (self.train, [])
            names = [] if task.codec.settings.paired or self.features else self._names()
            named = task.encode_quietly(names)  # no user's text, so nothing to report
            examples = task.encode(train)
            if (
                task.codec.settings.paired
                and task.codec.settings.pair_order == "both"
                and len(train) >= _ENOUGH_FOR_ONE_ORDER
            ):
                # At random, or in a file whose labels alternate the order would give them away.
                swaps = np.random.default_rng(self.seed).permutation(len(examples)) % 2
                examples = [
                    _in_one_order(pair, swapped=swaps[index]) for index, pair in enumerate(examples)
                ]
            self._encoded = Encoded(examples, named, task.encode(valid))
        return self._encoded

    def _names(self) -> list[Text]:
        if self.classes:
            return as_examples(self.classes)
        record, target = self.train[0].record, self.target
        labels = [] if isinstance(target, Number) else target.labels
        spoken = enumerate(spoken_name(name, signs=self.past.punctuation_counts) for name in labels)
        several = isinstance(target, SeveralLabels)
        return [
            Text((name,), "", record, (index,) if several else index)
            for index, name in spoken
            if name
        ]


def _in_one_order(example: EncodedText, *, swapped: int) -> EncodedText:
    half = len(example.trees) // 2
    return example._replace(trees=example.trees[half:] if swapped else example.trees[:half])


def find_labels(rows: list[Text], source: Source, reading: Reading) -> tuple[list[Text], Target]:
    several = has_several_labels(rows, reading)
    texts, name = usable(rows, reading, source, several, classes=True), name_of(source)
    if not several:
        return texts, OneClass(find_classes(texts, name, literal=reading.label_kind == "text"))
    if not (seen := [label for labels in label_sets(texts, reading) for label in labels]):
        raise InputError(f"No row of {name} has a label. Check --label-column.")
    names = class_names(seen, name, exact=reading.label_kind == "text")
    return texts, SeveralLabels(names, reading.label_separator)


def _with_listed_classes(
    classes: list[Text], rows: list[Text], source: Source, reading: Reading
) -> tuple[list[Text], Target]:
    """With --classes, any number of rows will do, and each class needs only something to go by."""
    if has_several_labels(rows, reading):
        raise InputError("--classes is for one label a text, and this data has several. Drop it.")
    texts = rows and usable(rows, reading, source, classes=True)
    listed = {class_key(entry.label) for entry in classes}
    used = {class_key(text.label) for text in texts}
    for text in texts:
        if class_key(text.label).isdecimal() and not any(map(str.isdecimal, listed)):
            raise InputError(
                f"{text.record.where} has the number {text.label[:80]} for a label, and --classes "
                "has only names. Make it a table with the columns label and description, and a "
                f"row such as {text.label[:80]},NAME for each number."
            )
        if class_key(text.label) not in listed:
            raise InputError(
                f"{text.record.where} has the label {text.label[:80]!r}, which --classes does not "
                "list. Correct it, or add it there."
            )
    for entry in classes:
        if not any(entry.parts) and class_key(entry.label) not in used:
            raise InputError(
                f"{entry.record.where}: the class {entry.label[:80]!r} has no rows, and its name "
                "is no words. Give it a description, in a table with the columns label and "
                "description."
            )
    return texts, OneClass([entry.label for entry in classes])


def find_number(rows: list[Text], source: Source, reading: Reading) -> tuple[list[Text], Target]:
    texts = usable(rows, reading, source)
    values = np.array(read_numbers(texts, reading))
    if not np.ptp(values):
        raise InputError(f"Every label to train on is {values[0]:g}. Add texts with other values.")
    mean = np.average(values, weights=[text.weight for text in texts])
    return texts, Number(float(mean), float(values.std()), reading.decimal)


def _class_weights(given: str | Mapping[str, float] | None, labels: list[str]) -> list[float]:
    if not isinstance(given, Mapping):
        return []
    weights = {str(name): float(weight) for name, weight in given.items()}
    if unknown := sorted(weights.keys() - labels):
        raise InputError(f"--class-weights names {unknown[0]!r}, which is no class. Correct it.")
    return [weights.get(name, 1.0) for name in labels]


def _refuse_clashes(options: Training, reading: Reading) -> None:
    if reading.feature_column:
        reason = "teaches from texts alone, which lack the columns. Drop --feature-column"
        refuse(options, ["classes", "unlabelled"], reason)
    if reading.weight_column is not None:
        refuse(options, ["classes"], "weighs names against rows itself. Drop --weight-column")


def read_data(
    find_target: Callable[[list[Text], Source, Reading], tuple[list[Text], Target]],
    train: Source,
    valid: Source | None,
    options: Training,
    reading: Reading,
) -> Texts:
    _refuse_clashes(options, reading)
    classes = [] if options.classes is None else read_classes(options.classes, reading.encoding)
    has_none = isinstance(train, list | tuple) and not train and classes
    others = fields_to_train(reading) + weight_fields(reading, required=True)
    read = partial(read_texts, options=reading, labels=True)
    rows = [] if has_none else list(read(train, split="train", others=others))
    labels = {row.label for row in rows}
    if len(labels) == 1:  # perhaps a class to add to a run's own
        bases.require_classes_kept(bases.named(options, None), "classify", labels)
    texts, target = (
        _with_listed_classes(classes, rows, train, reading)
        if classes
        else find_target(rows, train, reading)
    )
    if reading.weight_column is not None:  # a class whose rows all weigh nothing is no class
        texts, target = find_target(weighted(texts, reading), train, reading)
    features = find_columns(texts, reading)
    if not isinstance(target, Number) and not features and reading.weight_column is None:
        refuse_unused(reading, ["decimal"], "no --feature-column or --weight-column is given")
    texts = [with_values(text, features, reading) for text in target.with_targets(texts, reading)]
    if features and not any(any(text.parts) for text in texts):
        raise InputError(f"No row of {name_of(train)} has a text. Check --text-column.")
    paired = bool(texts) and texts[0].paired
    if paired or not isinstance(target, OneClass):
        refuse(options, ["classes"], "is for single texts with one label each. Give such data")
    if not paired:
        refuse(options, ["pair_order"], "needs pairs of texts. Set --pair-column")
    if isinstance(target, SeveralLabels):
        refuse(options, ["label_words", "class_weights"], "needs one label for each text. Give one")
    held_out = None
    if valid is not None:
        others = fields_of(features) + weight_fields(reading, required=False)
        held_out = list(read(valid, paired=paired, split="valid", others=others))
        held_out = weighted(target.labelled(held_out, valid, reading), reading)
        held_out = [with_values(text, features, reading) for text in held_out]
    facts: Json = {"examples": len(rows)}
    if not isinstance(target, Number):
        facts["labels"] = target.labels
    if leaking := leaking_columns(texts, target, features):
        facts["leaking_columns"] = leaking
    for name in leaking:
        warn(
            f"{name!r} gives the label away: it alone tells the label of nearly every row. "
            "Unless it is known before the label is, leave it out of --feature-column."
        )
    strata = [target.labels[text.target] for text in texts] if isinstance(target, OneClass) else ()
    return Texts(
        name=name_of(train),
        train=texts,
        valid=held_out,
        facts=facts,
        reading=reading,
        seed=options.seed,
        strata=strata,
        picked=[index for index, text in enumerate(texts) if was_picked(text.record.cells)],
        target=target,
        balanced=options.class_weights == "balanced",
        class_weights=_class_weights(options.class_weights, target.labels),
        classes=classes,
        features=features,
        unlabelled=as_files(options.unlabelled),
    )
