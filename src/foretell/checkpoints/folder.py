"""The run folder: everything that a trained model needs, and the record of its training."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from foretell.errors import InputError
from foretell.files.run_files import (
    ALL,
    DESCRIPTION,
    LEARNED,
    LOG,
    RESUME,
    RESUME_TENSORS,
    STUDENTS,
    TOKENIZER,
    TRAINED,
    WEIGHTS,
)
from foretell.files.stored import checked_index, intact, read_json
from foretell.models.backbone import TABLES, Backbone
from foretell.models.files import Weights, fill, read_weights, write_weights
from foretell.nn.config import Config
from foretell.nn.counts import Counts
from foretell.nn.linear import Linear
from foretell.nn.transformer import Transformer
from foretell.runs import atomic, migrations, schema
from foretell.runs.description import (
    DAMAGE,
    as_json,
    is_run,
    load_tokenizer,
    read_description,
    steady,
    without_quotes,
)
from foretell.runs.learned import Learned
from foretell.runs.schema import Description, Json, Origin
from foretell.runs.settings import cascade_of
from foretell.tokens.template import Template

_HEAD, _COUNTS = "head.", "counts."


@dataclass
class Checkpoint:
    """A model as it is stored. A pretrained one is a language model with no record of training."""

    backbone: Backbone
    task: str = "lm"
    task_settings: Json = field(default_factory=dict)
    head: Weights = field(default_factory=dict)
    summary: Json | None = None  # None until training has finished
    origin: Origin = Origin()
    learned: Learned = field(default_factory=Learned)
    students: list["Checkpoint"] = field(default_factory=list)  # in a cascade, they answer first

    @property
    def transformers(self) -> list[Transformer]:
        """Those of all stages."""
        return [stage.backbone.transformer for stage in (*self.students, self)]


class Resume(NamedTuple):
    """What resuming needs, apart from the weights."""

    values: Json
    tensors: Weights
    trained: Collection[str] = ()  # the names of the weights that change, if others are frozen
    frozen_are_saved: bool = False


def check_destination(folder: Path, *, replace: bool) -> None:
    """Refuse a folder where a new run would destroy something that it may not."""
    if is_run(folder) and not replace:
        raise InputError(
            f"{folder} already holds a run. Choose another --out, or --resume, or --overwrite."
        )
    clashes = [name for name in ALL if os.path.exists(folder / name)]
    if clashes and not is_run(folder):
        raise InputError(f"{folder / clashes[0]} is not a run's. Choose another --out.")


def save(
    folder: Path, checkpoint: Checkpoint, log: list[dict[str, Any]], resume: Resume | None = None
) -> None:
    """Replace the run's files at once."""
    texts, weights = _model_files(checkpoint)
    texts[LOG] = "".join(json.dumps(entry) + "\n" for entry in log)
    tensors, replaced = {WEIGHTS: weights, LEARNED: _as_tensors(checkpoint.learned)}, set(ALL)
    for prefix, student in zip(STUDENTS, checkpoint.students, strict=False):
        own_texts, tensors[prefix + WEIGHTS] = _model_files(student)
        texts |= {prefix + name: text for name, text in own_texts.items()}
    if resume and resume.trained:
        tensors[TRAINED] = {name: weights.pop(name) for name in resume.trained}
        if resume.frozen_are_saved:
            del tensors[WEIGHTS]
            replaced.remove(WEIGHTS)
    if resume:
        texts[RESUME] = json.dumps(without_quotes(resume.values))
        tensors[RESUME_TENSORS] = resume.tensors
    with atomic.replacing(folder, replaced) as aside:
        for name, text in texts.items():
            (aside / name).write_text(text, encoding="utf-8")
        for name, weights in tensors.items():
            write_weights(aside / name, weights)


def _model_files(checkpoint: Checkpoint) -> tuple[dict[str, str], Weights]:
    """Return one stage's text files by name, and its weights."""
    backbone = checkpoint.backbone
    transformer, tokenizer = backbone.transformer, backbone.tokenizer
    description = Description(
        format_version=schema.FORMAT_VERSION,
        task=checkpoint.task,
        task_settings=checkpoint.task_settings,
        transformer=schema.TRANSFORMER.store(transformer.config),
        tokens=schema.TOKENS.store(tokenizer),
        template=schema.TEMPLATE.store(backbone.template) if backbone.is_encoder else None,
        family=backbone.family,
        depth=backbone.depth,
        summary=checkpoint.summary,
        origin=checkpoint.origin,
    )
    head = {_HEAD + name: tensor for name, tensor in checkpoint.head.items()}
    weights = transformer.state_dict()
    if checkpoint.origin.upper_layers:
        unused = tuple(
            f"blocks.{layer}." for layer in range(backbone.depth, len(transformer.blocks))
        )
        weights = {name: weights[name] for name in weights if not name.startswith(unused)}
    weights |= head
    if transformer.counts:
        weights |= {
            _COUNTS + name: table for name, table in transformer.counts.as_tensors().items()
        }
    # a student that has finished training
    if "--size" in checkpoint.origin.flags and checkpoint.summary:
        weights |= {name: weights[name].half() for name in TABLES if name in weights}
    return {TOKENIZER: tokenizer.backend.to_str(), DESCRIPTION: as_json(description)}, weights


def save_settings(folder: Path, run: Checkpoint) -> None:
    """Replace only the task's settings and the record of rows, if the folder still holds this run.

    It becomes of this format, so that an older Foretell refuses it and does not ignore them.
    """
    with atomic.claimed(folder):
        stored = read_description(folder)
        if as_json([stored["origin"], stored["summary"]]) != as_json([run.origin, run.summary]):
            raise InputError(f"{folder} was overwritten after it was loaded. Load it again.")
        new = stored | {"format_version": schema.FORMAT_VERSION, "task_settings": run.task_settings}
        with atomic.replacing(folder, [DESCRIPTION, LEARNED]) as aside:
            (aside / DESCRIPTION).write_text(as_json(new), encoding="utf-8")
            write_weights(aside / LEARNED, _as_tensors(run.learned))


def _as_tensors(learned: Learned) -> Weights:
    return {name: torch.from_numpy(keys) for name, keys in vars(learned).items()}


@steady
def load(folder: Path) -> Checkpoint:
    """Any adapters are not merged."""
    origin = read_description(folder)["origin"]
    run = _load_stage(folder, "")
    run.learned = load_learned(folder)
    prefixes = STUDENTS[: len(cascade_of(run.task_settings).margins)]
    run.students = [_load_stage(folder, prefix) for prefix in prefixes]
    if repr(read_description(folder)["origin"]) != repr(origin):  # NaN is unequal
        raise InputError(f"{folder} was overwritten while it was being read. Try again.")
    return run


def _load_stage(folder: Path, prefix: str) -> Checkpoint:
    stored = read_description(folder, prefix=prefix)
    tokenizer = load_tokenizer(folder, prefix=prefix)
    described, weights_file = folder / (prefix + DESCRIPTION), folder / (prefix + WEIGHTS)
    with intact(described, *DAMAGE):  # first, since it checks that the weights will fit
        transformer = Transformer(read_config(folder, prefix), weight_bytes=2)
    in_file = read_weights(atomic.current(folder, prefix + WEIGHTS))
    if stored["summary"] is None and atomic.exists(folder, TRAINED):
        in_file |= read_weights(atomic.current(folder, TRAINED))
    weights = {migrations.weight_name(name): tensor for name, tensor in in_file.items()}
    names = [name for name in weights if name.startswith(_HEAD)]
    head = {name.removeprefix(_HEAD): weights.pop(name).clone() for name in names}
    if names := [name for name in weights if name.startswith(_COUNTS)]:
        counts = {name.removeprefix(_COUNTS): weights.pop(name) for name in names}
        with intact(weights_file, *DAMAGE):
            transformer.counts = Counts.from_tensors(counts, transformer.config.vocab_size)
    with intact(described, *DAMAGE):
        template = stored["template"] and Template(**schema.TEMPLATE.keywords(stored["template"]))
        depth = checked_index("depth", stored["depth"], transformer.config.layers + 1)
        if template:
            for token in *template.start, *template.separator, *template.end:
                checked_index("token", token, transformer.config.vocab_size)
        if stored["origin"].upper_layers:
            del transformer.blocks[depth:]
        for name, linear in transformer.named_modules():
            if isinstance(linear, Linear) and f"{name}.adapter.up" in weights:
                linear.add_adapter(weights[f"{name}.adapter.up"].size(1))
    fill(transformer, weights, weights_file, share=True)
    if len(tokenizer) > transformer.config.vocab_size:
        path = folder / (prefix + TOKENIZER)
        raise InputError(f"{path} has more tokens than the model. Restore it.")
    backbone = Backbone(transformer, tokenizer, template or None, stored["family"], depth)
    record = stored["summary"], stored["origin"]
    return Checkpoint(backbone, stored["task"], stored["task_settings"], head, *record)


@steady
def load_learned(folder: Path) -> Learned:
    stored = read_weights(atomic.current(folder, LEARNED)) if atomic.exists(folder, LEARNED) else {}
    with intact(folder / LEARNED, TypeError):
        arrays = {name: keys.numpy().copy() for name, keys in stored.items()}
        return migrations.learned(arrays, read_description(folder))


def load_resume(folder: Path) -> Resume:
    tensors = read_weights(atomic.current(folder, RESUME_TENSORS))
    return Resume(read_json(atomic.current(folder, RESUME)), tensors)


def load_log(folder: Path) -> list[dict[str, Any]]:
    with intact(folder / LOG, *DAMAGE):
        log = [json.loads(line) for line in atomic.current(folder, LOG).read_bytes().splitlines()]
        return [entry | {"step": int(entry["step"])} for entry in log]


def read_config(folder: Path, prefix: str = "") -> Config:
    stored = read_description(folder, prefix=prefix)
    with intact(folder / (prefix + DESCRIPTION), *DAMAGE):
        return Config(**schema.TRANSFORMER.keywords(stored["transformer"]))
