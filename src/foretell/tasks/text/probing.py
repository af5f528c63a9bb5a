"""Probing an encoder: where to read it, the probe that becomes its head, and that probe's metrics.

Shapes: N texts, W width, C outputs.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import Tensor

from foretell.data.splits import first_copies, sample_of, sampled
from foretell.data.text.records import Text
from foretell.metrics.scores import ALL_MISTAKES
from foretell.models.files import Weights
from foretell.options import Training
from foretell.progress import notify
from foretell.runs.schema import Probed
from foretell.tasks.text.data import Encoded, Texts
from foretell.tasks.text.features import Features, first_of_each_class
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.named_classes import (
    leans_on_names,
    prototypes,
    rows_outweigh_names,
    with_stand_ins,
)
from foretell.tasks.text.probe import (
    Probe,
    TextStates,
    best_ridge,
    cross_validated,
    fit_probe,
    nearest_mean,
)
from foretell.tasks.text.self_training import FEW_A_CLASS, Mismatch, SelfTraining, reason_to_drop
from foretell.tasks.text.table_probe import TableProbe
from foretell.tasks.text.targets import Target
from foretell.training.devices import autocast, trains_in_bf16
from foretell.training.validation_time import MIN_ROWS, sampling_order

Fit = Callable[[TextStates], Probe]

SAMPLE_TOKENS = 4000  # of the training rows, on which the probe and the tuned model are compared
_DEPTHS = 2 / 3, 5 / 6, 1  # the fractions of the layers at which a probe may read
_ENOUGH_TO_CHOOSE = 60_000  # tokens; of more, a sample of that size decides the depth
_ENOUGH_TO_PROBE = 300_000  # tokens; of far more, one epoch of fine-tuning makes better use
_ENOUGH_FOR_TEMPERATURE = 100  # rows; with fewer, those that were picked help to fit it
_VALIDATION_FRACTION = 0.1  # of --time, in which the probe reads validation rows


class Found(NamedTuple):
    depth: int
    head: Weights
    looser_head: Weights  # more regularised; the best probe leaves fine-tuning too little to learn
    outputs: Tensor  # [N, C] for the rows that its metrics count, each from a fit without it
    record: Probed
    table: TableProbe | None  # if there are feature columns


def probe_encoder(
    task: TextModel, data: Texts, encoded: Encoded, frozen: Callable[[int], int], options: Training
) -> Found:
    """Read every text once. `frozen` gives the layers that will not train below a given depth."""
    target, began = task.target, time.perf_counter()
    precision = partial(
        autocast, task.transformer.device, bf16=trains_in_bf16(task.transformer, options)
    )
    with precision():
        features = _read_at_best_depth(task, encoded, frozen, options)
    depth = task.backbone.depth
    train, names, valid = _rows(task, encoded, features, depth)
    table = TableProbe(train, target, data.features) if data.features else None
    rows, fit, fit_loosely = fitting(train, names, target, bool(data.classes), table)
    count = len(train.texts)
    read_all = bool(features.counts[: len(encoded.train) + len(encoded.names)].all())
    record = Probed(by_folds=False, class_names=rows is not train, rows=None if read_all else count)
    if table:
        record = replace(record, contributions=table.contributions())
    with_names = ", with the class names as examples" if record.class_names else ""
    on_sample = "" if read_all else f", on a sample of {count:,} rows"
    notify(f"Fitting a linear probe after layer {depth}{with_names}{on_sample}.")
    new = scorable(data, train.texts)
    held = valid if encoded.valid else train.take(new)
    tempering = _for_temperature(data, train.texts, new)
    scored: slice | list[int] = slice(None) if encoded.valid else new

    def held_out_outputs(fit: Fit, probe: Probe) -> Tensor:
        """Return those of the validation rows, or else of all training rows."""
        if encoded.valid or not tempering:
            return probe(held.states).double()
        return cross_validated(fit, rows, target, count, options.seed)

    probe = fit(rows)
    outputs = held_out_outputs(fit, probe)
    if data.unlabelled_texts:
        with precision():
            unlabelled = _read_unlabelled(
                task, data, options.seconds and options.seconds - (time.perf_counter() - began)
            )
        is_uneven = bool(data.classes) and leans_on_names(train.texts, names.texts, target)

        def seeds(subset: TextStates) -> TextStates:
            return prototypes(*_apart(subset, names), target) if is_uneven else subset

        mostly_names = is_uneven or count < len(target.labels)
        training = SelfTraining(unlabelled, seeds(rows), target, mostly_names=mostly_names)
        self_trained, pseudo_labels = training.fit(seeds(rows))
        theirs = held_out_outputs(lambda subset: training.fit(seeds(subset))[0], self_trained)
        mismatch = Mismatch.of(probe(unlabelled.states), pseudo_labels, seeds(rows), target)
        wanted = target.wanted(held.texts)
        right = outputs[scored].argmax(dim=1) == wanted, theirs[scored].argmax(dim=1) == wanted
        if not (reason := reason_to_drop(*right, count / len(target.labels), mismatch)):
            places = {id(text): index for index, text in enumerate(data.unlabelled_texts)}
            pseudo_labels = {
                places[id(unlabelled.texts[index])]: label for index, label in pseudo_labels.items()
            }
            probe, outputs, record = self_trained, theirs, replace(record, guesses=pseudo_labels)
        use = {"read": len(unlabelled.texts), "used": len(record.guesses), "reason": reason}
        record = replace(record, unlabelled=use)
    if encoded.valid and held.texts:
        target.calibrate(outputs, held.texts)
    elif not encoded.valid and tempering:
        target.calibrate(outputs[tempering], [train.texts[index] for index in tempering])
        sample = {id(example.item) for example in sample_of(encoded.train, SAMPLE_TOKENS)}
        chosen = [index for index, text in enumerate(train.texts) if id(text) in sample] or slice(
            count
        )
        record = replace(record, sharpness=target.sharpness(probe(train.states[chosen])))
    outputs = outputs[scored]
    if held.texts and not encoded.valid:
        metrics = target.metrics(outputs.numpy(), held.texts, ALL_MISTAKES)
        record = replace(record, figures={"examples": len(new), **metrics})
    heads = as_head(task, probe), as_head(task, fit_loosely(rows))
    return Found(depth, *heads, outputs, record, table)


def scorable(data: Texts, texts: Sequence[Text]) -> list[int]:
    """A metric counts each text once, and none that a base run learned or `suggest` picked."""
    keys = data.keys(texts)
    return [index for index in first_copies(keys) if keys[index] not in data.unscored]


def _for_temperature(data: Texts, texts: Sequence[Text], scored: list[int]) -> list[int]:
    """Return the rows to fit the temperature on. Picked rows will do: no label chose them."""
    if len(scored) >= _ENOUGH_FOR_TEMPERATURE:
        return scored
    keys = data.keys(texts)
    return [index for index in first_copies(keys) if keys[index] not in data.past.learned]


def fitting(
    train: TextStates,
    names: TextStates,
    target: Target,
    must_name: bool,
    table: TableProbe | None = None,
) -> tuple[TextStates, Fit, Fit]:
    """Return the rows to fit a probe to, how to fit the best one, and how to fit a looser one."""
    if table:
        return train, table.fit, table.fit_loosely
    count, named = len(train.texts), train.joined(names)
    if must_name and leans_on_names(train.texts, names.texts, target):
        fit = _fit_beside_names(train, names, target)
        return named, fit, fit
    if must_name and len(named.texts) < FEW_A_CLASS * len(target.labels) or not count:
        return named, partial(nearest_mean, target=target), partial(nearest_mean, target=target)
    rows, ridge = train, best_ridge(*train, target, count)
    # Each class's name is one more example of it, if the user's own rows gain by that.
    if names.texts and ((other := best_ridge(*named, target, count)) < ridge or must_name):
        rows, ridge = named, other
    loose = target.starting_penalty(ridge.penalty)
    return (
        rows,
        lambda subset: fit_probe(*subset, target, ridge.penalty),
        lambda subset: fit_probe(*subset, target, loose),
    )


def _fit_beside_names(train: TextStates, names: TextStates, target: Target) -> Fit:
    """Where nearly every class has enough rows, a fitted probe beats the classes' prototypes."""
    if not rows_outweigh_names(train, names, target):
        return lambda rows: nearest_mean(prototypes(*_apart(rows, names), target), target)
    penalty = best_ridge(*train, target, len(train.texts)).penalty
    return lambda rows: fit_probe(*with_stand_ins(*_apart(rows, names), target), target, penalty)


def _apart(rows: TextStates, names: TextStates) -> tuple[TextStates, TextStates]:
    """Return the labelled rows, and the names that follow them."""
    return rows.take([*range(len(rows.texts) - len(names.texts))]), names


def _read_unlabelled(task: TextModel, data: Texts, seconds_left: float | None) -> TextStates:
    """Read the unlabelled texts at the chosen depth, in at most half of any time that is left."""
    backbone, unlabelled = task.backbone, Encoded(data.encoded_unlabelled(task), [], [])
    kept = [backbone.frozen.layers] if backbone.frozen else []
    seconds = seconds_left and max(seconds_left / 2, 1e-3)
    features = Features(backbone, unlabelled, [backbone.depth], kept).read(seconds)
    if backbone.frozen:
        backbone.frozen.take_over(features.frozen[backbone.frozen.layers])
    return _rows(task, unlabelled, features, backbone.depth)[0]


def _read_at_best_depth(
    task: TextModel, encoded: Encoded, frozen: Callable[[int], int], options: Training
) -> Features:
    """Set the backbone's depth, and leave it with the states of the layers that stay frozen."""
    backbone, layers, began = task.backbone, task.transformer.config.layers, time.perf_counter()
    candidates = {max(round(layers * fraction), options.freeze or 1) for fraction in _DEPTHS}
    texts = [example.item for example in encoded.train]
    needs_names = options.classes is not None and (
        len(encoded.names) > len(texts) or leans_on_names(texts, encoded.names, task.target)
    )
    if needs_names or len(texts) < 2:
        candidates = {layers}  # only at its top does a sentence encoder put texts near their names
    depths, seconds = {options.depth} if options.depth else candidates, options.seconds
    kept = set() if options.dropout else set(map(frozen, depths)) - {0}
    features = Features(backbone, encoded, depths, kept)

    def error_at(depth: int) -> float:
        rows = _rows(task, encoded, features, depth)[0]
        if columns := task.codec.settings.features:
            return TableProbe(rows, task.target, columns).error
        return best_ridge(*rows, task.target, len(rows.texts)).error

    def best() -> int:
        return min(depths) if len(depths) == 1 else min(sorted(depths), key=error_at)

    if len(depths) > 1 and sum(example.size for example in encoded.all) > 3 * _ENOUGH_TO_CHOOSE:
        features.read(seconds and seconds / 5, only=sampled(encoded.train, _ENOUGH_TO_CHOOSE))
        depth = best()
        depths = {depth}
        features.keep_only(depth, frozen(depth))
    if seconds:  # the probe needs the rest of the time
        own = range(len(encoded.train) + len(encoded.names))
        features.read(0.85 * seconds - (time.perf_counter() - began), only=own)
        _read_some_validation_rows(features, encoded, seconds * _VALIDATION_FRACTION)
    elif frozen(max(depths)) < max(depths) and _sample_suffices(task, encoded, options):
        others = range(len(encoded.train), len(encoded.all))
        sample = sampled(encoded.train, _ENOUGH_TO_PROBE)
        features.read(only=[*first_of_each_class(encoded), *sample, *others])
    else:
        features.read()
    backbone.depth = best()
    backbone.frozen = features.frozen.get(frozen(backbone.depth))
    return features


def _sample_suffices(task: TextModel, encoded: Encoded, options: Training) -> bool:
    """Whether one epoch will read every row anyway, and there are far more than a probe needs.

    Only the probe learns feature columns, and with --classes fine-tuning may be skipped.
    """
    if task.codec.settings.features or options.classes is not None:
        return False
    is_one_epoch = options.epochs in (None, 1) and options.steps is None
    is_large = sum(example.size for example in encoded.train) > 3 * _ENOUGH_TO_PROBE
    return is_one_epoch and is_large and bool(encoded.valid) and options.unlabelled is None


def _read_some_validation_rows(features: Features, encoded: Encoded, seconds: float) -> None:
    if not encoded.valid:
        return
    first = len(encoded.train) + len(encoded.names)
    order, began = (
        [first + index for index in sampling_order(len(encoded.valid))],
        time.perf_counter(),
    )
    features.read(only=order[:MIN_ROWS])
    count = int(MIN_ROWS * seconds / max(time.perf_counter() - began, 1e-9))
    if more := order[MIN_ROWS:count]:
        features.read(only=more)


def _rows(task: TextModel, encoded: Encoded, features: Features, depth: int) -> list[TextStates]:
    """Return those of the training rows, class names and validation rows that were read."""
    sizes = list(map(len, encoded))
    pooled, was_read = features.pooled(depth).split(sizes), (features.counts > 0).split(sizes)
    parts = []
    for examples, states, read in zip(encoded, pooled, was_read, strict=True):
        texts = [examples[index].item for index in read.nonzero()[:, 0].tolist()]
        parts.append(TextStates(task.with_features(states[read], texts), texts))
    return parts


def as_head(task: TextModel, probe: Probe) -> Weights:
    head = {name: weight.cpu().clone() for name, weight in task.head.state_dict().items()}
    width = head["weight"].size(1)
    if "feature_weight" in head:
        head["feature_weight"] = probe.weight[:, width:]
    return head | {"weight": probe.weight[:, :width], "bias": probe.bias}
