"""Classifying with no training: by a decoder's label words, or a sentence encoder's cosines."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from foretell.checks import refuse, refuse_unused
from foretell.data.classes import class_key, class_names
from foretell.data.text.class_list import read_classes
from foretell.data.text.label_words import label_words, spoken_name, words_for
from foretell.data.text.records import Text, read_texts
from foretell.errors import InputError
from foretell.files.tables import Record, Source
from foretell.models.backbone import Backbone
from foretell.options import Framing, Reading
from foretell.tasks.text.data import Encoded
from foretell.tasks.text.decoder_recipe import CATEGORY
from foretell.tasks.text.features import Features
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.named_classes import require_sentence_vectors
from foretell.tasks.text.probe import TextStates, nearest_mean
from foretell.tasks.text.targets import OneClass
from foretell.tasks.text.unlabelled import as_examples


def zero_shot(
    backbone: Backbone, framing: Framing, labelled: tuple[Source, Reading] | None
) -> TextModel:
    """The classes are those of --classes or --label-words, and those in any labelled data."""
    seen = (
        [row.label for row in read_texts(*labelled, labels=True) if row.label] if labelled else []
    )
    encoding = labelled[1].encoding if labelled else None
    classes = [] if framing.classes is None else read_classes(framing.classes, encoding)
    if classes:
        refuse_unused(framing, ["label_words"], "--classes names the classes")
    if not (labels := [entry.label for entry in classes]):
        named = list(label_words(framing.label_words))
        if seen and set(map(class_key, seen)).isdisjoint(map(class_key, named)):
            named = []  # they cannot be these classes, so `words_for` will refuse them
        exact = labelled is not None and labelled[1].label_kind == "text"
        named = [name for name in named if class_key(name) not in map(class_key, set(seen))]
        labels = class_names(seen + named, "The data", exact=exact) if seen or named else []
    words = words_for(labels, framing.label_words)
    phrases = words or map(spoken_name, labels)
    parts = [entry.parts for entry in classes] or [(phrase,) for phrase in phrases]
    if not labels or not (all(map(any, parts)) if backbone.is_encoder else words):
        raise InputError(
            "Zero-shot classification needs a word for each class. "
            "Give them as --label-words pos=positive,neg=negative, or in --classes."
        )
    settings: Any = replace(framing, label_words=None, classes=None).given()
    if backbone.is_encoder:
        refuse(framing, ["prompt"], "needs a decoder. Give one")
    else:
        settings.setdefault("prompt", CATEGORY)
    task = TextModel(backbone, OneClass(labels), **settings).to(backbone.transformer.device)
    if backbone.is_encoder:
        _start_from_names(task, parts)
    else:
        task.start_from_words(words or ())
    return task


@torch.no_grad()
def _start_from_names(task: TextModel, phrases: Sequence[Sequence[str]]) -> None:
    """Score each class by the cosine to its name and description."""
    require_sentence_vectors(task.backbone.sentences)
    record = Record("A class's name", {}, {})
    texts = as_examples(Text(tuple(parts), "", record) for parts in phrases)
    depth, encoded = task.backbone.depth, Encoded(task.encode(texts), [], [])
    states = Features(task.backbone, encoded, [depth]).read().pooled(depth)
    probe = nearest_mean(TextStates(states, texts), task.target)
    task.head.weight.copy_(probe.weight)
