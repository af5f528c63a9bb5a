"""An encoder's recipe: run it once, fit a linear probe, and fine-tune its upper layers from there.

A head that starts from a probe is already about right, so fine-tuning refines what the encoder
knows instead of overwriting it (Kumar et al., 2022). Shapes: N texts, W width.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretell.models.files import Weights
from foretell.options import Training
from foretell.progress import notify
from foretell.runs.schema import Json
from foretell.tasks.spec import Start
from foretell.tasks.text.data import Encoded, Texts
from foretell.tasks.text.features import Features, read_features
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.probe import Probe, Ridge, best_ridge, fit_probe, out_of_fold
from foretell.tasks.text.records import Text
from foretell.tasks.text.targets import OneClass, SeveralLabels
from foretell.training import ranks
from foretell.training.devices import autocast, pick_device, trains_in_bf16
from foretell.training.job import Job
from foretell.training.loop import Stage
from foretell.training.plan import Budget, Plan

_LEARNING_RATE = 5e-5
_VERY_FEW = 400  # rows; with fewer, two epochs are too few steps
_FEW = 2000  # rows; with fewer, none can be spared to validate the fine-tuning itself
_DEPTHS = 2 / 3, 5 / 6, 1  # the shares of the layers at which a probe may read
_ENOUGH_TO_CHOOSE = 60_000  # tokens; of more, a sample of that size decides the depth
_ENOUGH_TO_TRAIN = 400_000  # tokens; past this many, no epoch is added
_SAMPLE_TOKENS = 4000  # on which the growth of the logits is measured
_GROWTH_CARRIED_OVER = 0.75  # logits grow a little more on the training rows than on new ones


class _Rows(NamedTuple):
    states: Tensor  # [N, W]
    texts: list[Text]

    def joined(self, other: "_Rows") -> "_Rows":
        return _Rows(torch.cat([self.states, other.states]), self.texts + other.texts)


class _Probed(NamedTuple):
    head: Weights
    starting_head: Weights
    choices: Json


def build(start: Start, data: Texts, options: Training) -> Start:
    """Choose the depth, set the head to the probe, and plan the fine-tuning."""
    task, began = start.task.to(pick_device(options.device)), time.perf_counter()
    by_folds = data.valid is None and len(data.train) < _FEW and not task.paired
    encoded = _encoded(task, data, options, hold_out=not by_folds)
    head, starting_head, choices = ranks.on_leader(lambda: _probe(task, encoded, options))
    choices["probe_seconds"] = ranks.on_leader(lambda: time.perf_counter() - began)
    task.backbone.depth = choices["depth"]
    task.head.load_state_dict(head)
    plan, is_thorough = _plan(start.plan, task, encoded, options, choices)
    data.starting_head = starting_head if is_thorough else head
    return Start(task, plan, start.base, start.choices | choices)


def schedule(start: Start, data: Texts, options: Training) -> Job:
    task, choices = start.task, start.choices
    encoded = _encoded(task, data, options, hold_out=not choices["by_folds"])
    examples = encoded.train + encoded.names * choices["class_names"]
    stage = Stage(
        task,
        lambda _: examples,
        encoded.valid,
        start.plan,
        repeated=encoded.all if choices["read_all"] else [],
        begin=lambda: task.head.load_state_dict(data.starting_head),
    )
    specimen = (encoded.valid or examples)[0].item.text
    job = Job([stage], start.base, data.checksums, data.facts, specimen, choices=choices)
    if encoded.valid:
        return job

    is_tuned = start.plan.budget.steps != 0

    def finish() -> None:
        """The temperature came from held-out folds. It follows the growth of the logits since."""
        if choices["sharpness"] and is_tuned:
            sample = _sample(encoded.train, _SAMPLE_TOKENS)
            growth = task.target.sharpness(torch.stack(task.infer(sample))) / choices["sharpness"]
            task.target.temperature.fill_(
                choices["figures"]["temperature"] * growth**_GROWTH_CARRIED_OVER
            )

    validation = "These figures come from cross-validating a linear probe"
    validation += "." if choices["read_all"] else ", on the rows that the time allowed."
    if is_tuned:
        validation += " The saved model was also fine-tuned, and is usually a few points better."
    facts = data.facts | {"valid": choices["figures"], "validation": validation}
    return replace(job, facts=facts, finish=finish)


def _encoded(task: TextModel, data: Texts, options: Training, *, hold_out: bool) -> Encoded:
    encoded = data.encoded(task, hold_out=hold_out)
    task.target.weigh([it.item for it in encoded.train], balanced=bool(options.class_weights))
    return encoded


def _probe(task: TextModel, encoded: Encoded, options: Training) -> _Probed:
    target, transformer = task.target, task.transformer
    with autocast(transformer.device, bf16=trains_in_bf16(transformer, options)):
        features = _read_at_best_depth(task, encoded, options)
    train, names, valid = _rows(encoded, features, task.backbone.depth)
    count, rows = len(train.texts), train
    ridge = best_ridge(*train, target, count)
    # Each class's name is one more example of it, if the user's own rows gain by that.
    if names.texts and (named := best_ridge(*train.joined(names), target, count)) < ridge:
        rows, ridge = train.joined(names), named
    choices: Json = {
        "depth": task.backbone.depth,
        "by_folds": not encoded.valid,
        "class_names": rows is not train,
        "read_all": bool(features.was_read.all()),
    }
    notify(
        f"Fitting a linear probe after layer {task.backbone.depth}"
        + ", with the class names as examples" * choices["class_names"]
        + ("." if choices["read_all"] else f", on the {count:,} rows that --time allowed.")
    )
    probe = fit_probe(*rows, target, ridge.penalty)
    if valid.texts:
        target.calibrate(probe(valid.states).double(), valid.texts)
    elif not encoded.valid:
        # Under --time the probe may be the model that is saved, so the figures must be its own.
        rivals = [] if options.seconds else _at_two_depths(encoded, features, choices)
        scored = [(ridge, rows), *((best_ridge(*it, target, count), it) for it in rivals)]
        choices |= _cross_validate(
            *min(scored, key=lambda it: it[0]), task, encoded, count, options
        )
    # The best probe fits its rows so well that they would have nothing left to teach.
    looser = fit_probe(*rows, target, target.starting_penalty(ridge.penalty))
    return _Probed(_as_head(task, probe), _as_head(task, looser), choices)


def _at_two_depths(encoded: Encoded, features: Features, choices: Json) -> list[_Rows]:
    """A head reads one depth. A probe on two can be nearer to what fine-tuning makes of that."""
    if len(features.pooled) < 2:
        return []
    parts = (_rows(encoded, features, pick(features.pooled)) for pick in (min, max))
    low, high = (
        train.joined(names) if choices["class_names"] else train for train, names, _ in parts
    )
    return [_Rows(torch.cat([low.states, high.states], dim=1), low.texts)]


def _cross_validate(
    ridge: Ridge, rows: _Rows, task: TextModel, encoded: Encoded, count: int, options: Training
) -> Json:
    """Calibrate on the first `count` rows, which are the user's, and return their figures."""
    target, texts = task.target, rows.texts[:count]
    outputs = out_of_fold(*rows, target, ridge.penalty, count, options.seed)
    target.calibrate(outputs, texts)
    sample = {id(it.item) for it in _sample(encoded.train, _SAMPLE_TOKENS)}
    sampled = [at for at, text in enumerate(texts) if id(text) in sample] or slice(count)
    return {
        "figures": {"examples": count, **target.metrics(outputs, texts)},
        "sharpness": target.sharpness(
            fit_probe(*rows, target, ridge.penalty)(rows.states[sampled])
        ),
    }


def _read_at_best_depth(task: TextModel, encoded: Encoded, options: Training) -> Features:
    """Set the backbone's depth, and leave it with the states of the layers that stay frozen."""
    backbone, layers, began = task.backbone, task.transformer.config.layers, time.perf_counter()
    usual = {max(round(layers * share), options.freeze or 1) for share in _DEPTHS}
    depths, seconds = {options.depth} if options.depth else usual, options.seconds

    def best(encoded: Encoded, features: Features) -> int:
        rows = {depth: _rows(encoded, features, depth)[0] for depth in sorted(depths)}
        return min(rows, key=lambda it: best_ridge(*rows[it], task.target, len(rows[it].texts)))

    if len(depths) > 1 and sum(it.size for it in encoded.all) > 3 * _ENOUGH_TO_CHOOSE:
        sample = Encoded(_sample(encoded.train, _ENOUGH_TO_CHOOSE), [], [])
        features = read_features(backbone, sample, depths, seconds=seconds and seconds / 5)
        depths = {best(sample, features)}
    frozen = {depth: _frozen_layers(depth, task, encoded, options) for depth in depths}
    kept = set() if options.dropout else set(frozen.values()) - {0}
    left = seconds and 0.85 * seconds - (time.perf_counter() - began)  # the probe needs the rest
    features = read_features(backbone, encoded, depths, kept, left)
    backbone.depth = best(encoded, features) if len(depths) > 1 else min(depths)
    backbone.frozen = features.frozen.get(frozen[backbone.depth])
    return features


def _plan(
    plan: Plan, task: TextModel, encoded: Encoded, options: Training, choices: Json
) -> tuple[Plan, bool]:
    """Also return whether the budget is long enough to start from a looser head than the probe."""
    several = isinstance(task.target, SeveralLabels)
    tokens, rows = sum(it.size for it in encoded.train), len(encoded.train)
    two_suffice = isinstance(task.target, OneClass) and rows >= _VERY_FEW
    most = 5 if several else 2 if two_suffice else 3
    usual = int(np.clip(round(_ENOUGH_TO_TRAIN / tokens), 1, most))
    budget, epochs = Budget.asked(options) or Budget(epochs=usual), options.epochs or usual
    if options.steps:
        epochs = options.steps * plan.batch_size / rows
    elif options.seconds:
        # An epoch takes about as long as the probe did. A small part of one would only add noise.
        left = options.seconds - choices["probe_seconds"]
        epochs = min(2 * usual, left / choices["probe_seconds"]) if choices["read_all"] else 1
        is_worthwhile = left > 0 and epochs > 0.5
        budget = Budget(seconds=left, epochs=2 * usual) if is_worthwhile else Budget(steps=0)
    hurried = two_suffice and rows < _FEW and budget == Budget(epochs=2)
    planned = replace(
        plan,
        budget=budget,
        lr=_learning_rate(task, hurried=hurried),
        head_lr_multiple=10 if several else 1,
        freeze=_frozen_layers(task.backbone.depth, task, encoded, options),
        checks=int(np.clip(round(epochs), 1, 10)),
    )
    return planned.adjusted(options), choices["read_all"] and epochs >= max(usual, 2)


def _learning_rate(task: TextModel, *, hurried: bool) -> float:
    """More classes, and narrower models, take larger steps. So do two epochs on few rows."""
    for_classes = float(np.clip(len(task.target.labels) / 4, 1, 25)) ** 0.3
    for_labels = 2 if isinstance(task.target, SeveralLabels) else 1
    for_width = 768 / max(384, task.transformer.config.width)
    # A narrow model's steps are large already, so those two factors do not compound.
    for_haste = max(1, 1.4 * for_classes**0.5 / max(1, for_width)) if hurried else 1
    return float(_LEARNING_RATE * for_classes * for_labels * for_width * for_haste)


def _frozen_layers(depth: int, task: TextModel, encoded: Encoded, options: Training) -> int:
    """A third of the layers train on few rows, and half on many."""
    share = 3 if len(encoded.train) < _FEW else 2
    trained = max(2, task.transformer.config.layers // share)
    return max(0, depth - trained) if options.freeze is None else min(options.freeze, depth)


def _rows(encoded: Encoded, features: Features, depth: int) -> list[_Rows]:
    """Return those of the training rows, class names and validation rows that were read."""
    sizes = list(map(len, encoded))
    parts = zip(
        encoded, features.pooled[depth].split(sizes), features.was_read.split(sizes), strict=True
    )
    return [
        _Rows(states[read], [examples[at].item for at in read.nonzero()[:, 0].tolist()])
        for examples, states, read in parts
    ]


def _as_head(task: TextModel, probe: Probe) -> Weights:
    return {name: it.cpu().clone() for name, it in task.head.state_dict().items()} | probe._asdict()


def _sample(examples: Sequence[EncodedText], tokens: int) -> list[EncodedText]:
    shuffled = [examples[at] for at in np.random.default_rng(0).permutation(len(examples))]
    return shuffled[: max(20, tokens * len(examples) // sum(it.size for it in examples))]
