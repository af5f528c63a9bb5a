"""Probing an encoder: where to read it, the probe that becomes its head, and that probe's figures.

Shapes: N texts, W width.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretell.models.files import Weights
from foretell.options import Training
from foretell.progress import notify
from foretell.runs.schema import Probed
from foretell.tasks.text.data import Encoded, Texts
from foretell.tasks.text.features import Features, read_features
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.probe import Probe, best_ridge, fit_probe, out_of_fold
from foretell.tasks.text.records import Text
from foretell.training.devices import autocast, trains_in_bf16
from foretell.training.objective import ALL_MISTAKES

SAMPLE_TOKENS = 4000  # of the training rows, on which the probe and the tuned model are compared
_DEPTHS = 2 / 3, 5 / 6, 1  # the shares of the layers at which a probe may read
_ENOUGH_TO_CHOOSE = 60_000  # tokens; of more, a sample of that size decides the depth


class Rows(NamedTuple):
    states: Tensor  # [N, W]
    texts: list[Text]

    def joined(self, other: "Rows") -> "Rows":
        return Rows(torch.cat([self.states, other.states]), self.texts + other.texts)


class Found(NamedTuple):
    depth: int
    head: Weights
    looser_head: Weights  # the best probe fits its rows so well that they have little left to teach
    record: Probed


def probe_encoder(
    task: TextModel, data: Texts, encoded: Encoded, frozen: Callable[[int], int], options: Training
) -> Found:
    """Read every text once. `frozen` gives the layers that will not train below a given depth."""
    target, transformer = task.target, task.transformer
    with autocast(transformer.device, bf16=trains_in_bf16(transformer, options)):
        features = _read_at_best_depth(task, encoded, frozen, options)
    train, names, valid = _rows(encoded, features, depth := task.backbone.depth)
    count, rows = len(train.texts), train
    ridge = best_ridge(*train, target, count)
    # Each class's name is one more example of it, if the user's own rows gain by that.
    if names.texts and (named := best_ridge(*train.joined(names), target, count)) < ridge:
        rows, ridge = train.joined(names), named
    read_all = bool(features.was_read.all())
    record = Probed(by_folds=False, class_names=rows is not train, rows=None if read_all else count)
    notify(
        f"Fitting a linear probe after layer {depth}"
        + ", with the class names as examples" * record.class_names
        + ("." if read_all else f", on the {count:,} rows that --time allowed.")
    )
    probe = fit_probe(*rows, target, ridge.penalty)
    # A figure counts each text once, and none that a base run has learned.
    firsts = {key: at for at, key in reversed([*enumerate(data.keys(train.texts))])}
    new = sorted(at for key, at in firsts.items() if key not in data.past.learned)
    if valid.texts:
        target.calibrate(probe(valid.states).double(), valid.texts)
    elif new and not encoded.valid:
        outputs = out_of_fold(*rows, target, ridge.penalty, count, options.seed)[new]
        target.calibrate(outputs, texts := [train.texts[at] for at in new])
        sample = {id(it.item) for it in sample_of(encoded.train, SAMPLE_TOKENS)}
        sampled = [at for at, text in enumerate(train.texts) if id(text) in sample] or slice(count)
        record = replace(
            record,
            figures={"examples": len(new), **target.metrics(outputs, texts, ALL_MISTAKES)},
            sharpness=target.sharpness(probe(train.states[sampled])),
        )
    looser = fit_probe(*rows, target, target.starting_penalty(ridge.penalty))
    return Found(depth, _as_head(task, probe), _as_head(task, looser), record)


def sample_of(examples: Sequence[EncodedText], tokens: int) -> list[EncodedText]:
    shuffled = [examples[at] for at in np.random.default_rng(0).permutation(len(examples))]
    return shuffled[: max(20, tokens * len(examples) // sum(it.size for it in examples))]


def _read_at_best_depth(
    task: TextModel, encoded: Encoded, frozen: Callable[[int], int], options: Training
) -> Features:
    """Set the backbone's depth, and leave it with the states of the layers that stay frozen."""
    backbone, layers, began = task.backbone, task.transformer.config.layers, time.perf_counter()
    usual = {max(round(layers * share), options.freeze or 1) for share in _DEPTHS}
    depths, seconds = {options.depth} if options.depth else usual, options.seconds

    def best(encoded: Encoded, features: Features) -> int:
        rows = {depth: _rows(encoded, features, depth)[0] for depth in sorted(depths)}
        return min(rows, key=lambda it: best_ridge(*rows[it], task.target, len(rows[it].texts)))

    if len(depths) > 1 and sum(it.size for it in encoded.all) > 3 * _ENOUGH_TO_CHOOSE:
        sample = Encoded(sample_of(encoded.train, _ENOUGH_TO_CHOOSE), [], [])
        features = read_features(backbone, sample, depths, seconds=seconds and seconds / 5)
        depths = {best(sample, features)}
    kept = set() if options.dropout else set(map(frozen, depths)) - {0}
    left = seconds and 0.85 * seconds - (time.perf_counter() - began)  # the probe needs the rest
    features = read_features(backbone, encoded, depths, kept, left)
    backbone.depth = best(encoded, features) if len(depths) > 1 else min(depths)
    backbone.frozen = features.frozen.get(frozen(backbone.depth))
    return features


def _rows(encoded: Encoded, features: Features, depth: int) -> list[Rows]:
    """Return those of the training rows, class names and validation rows that were read."""
    sizes = list(map(len, encoded))
    parts = zip(
        encoded, features.pooled[depth].split(sizes), features.was_read.split(sizes), strict=True
    )
    return [
        Rows(states[read], [examples[at].item for at in read.nonzero()[:, 0].tolist()])
        for examples, states, read in parts
    ]


def _as_head(task: TextModel, probe: Probe) -> Weights:
    return {name: it.cpu().clone() for name, it in task.head.state_dict().items()} | probe._asdict()
