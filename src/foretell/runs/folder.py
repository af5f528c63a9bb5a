"""The run folder: everything that a trained model needs, and the record of its training."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from foretell.runs import atomic
from foretell.models.files import (
    Weights,
    fill,
    intact,
    read_json,
    read_tokenizer,
    read_weights,
    write_weights,
)
from foretell.tokens.tokenizer import Tokenizer
from foretell.errors import InputError
from foretell.nn.config import Config
from foretell.nn.transformer import Transformer

FORMAT_VERSION = 1
DESCRIPTION = "foretell.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
LOG = "metrics.jsonl"
REPORT = "report.html"
RESUME, RESUME_TENSORS = "resume.json", "resume.safetensors"  # only while training is unfinished
_FILES = DESCRIPTION, WEIGHTS, TOKENIZER, LOG, REPORT, RESUME, RESUME_TENSORS
_KEYS = {"task", "task_settings", "transformer", "tokens", "summary"}  # of the description
_HEAD = "head."


@dataclass
class Checkpoint:
    """A model as it is stored. A pretrained one is a language model with no record of training."""

    transformer: Transformer
    tokenizer: Tokenizer
    task: str = "lm"
    task_settings: dict[str, Any] = field(default_factory=dict)
    head: Weights = field(default_factory=dict)
    summary: dict[str, Any] | None = None  # None until training has finished
    origin: dict[str, Any] = field(default_factory=dict)  # the settings and data it was trained on


class Resume(NamedTuple):
    """What resuming needs, apart from the weights."""

    values: dict[str, Any]
    tensors: Weights


def is_run(folder: Path) -> bool:
    return os.path.isfile(atomic.current(folder, DESCRIPTION))


def check_destination(folder: Path, *, replace: bool) -> None:
    """Refuse a folder where a new run would destroy something that it may not."""
    if is_run(folder) and not replace:
        raise InputError(
            f"{folder} already holds a run. Choose another --out, or --resume, or --overwrite."
        )
    clashes = [name for name in _FILES if os.path.exists(folder / name)]
    if clashes and not is_run(folder):
        raise InputError(f"{folder / clashes[0]} is not a run's. Choose another --out.")


def save(
    folder: Path, checkpoint: Checkpoint, log: list[dict[str, Any]], resume: Resume | None = None
) -> None:
    """Replace all of the run's files at once."""
    transformer, tokenizer = checkpoint.transformer, checkpoint.tokenizer
    description = {
        "format_version": FORMAT_VERSION,
        "task": checkpoint.task,
        "task_settings": checkpoint.task_settings,
        "transformer": asdict(transformer.config),
        "tokens": {"start": tokenizer.start, "end": tokenizer.end},
        "summary": checkpoint.summary,
        "origin": checkpoint.origin,
    }
    head = {_HEAD + name: tensor for name, tensor in checkpoint.head.items()}
    texts = {
        TOKENIZER: tokenizer.backend.to_str(),
        LOG: "".join(json.dumps(entry) + "\n" for entry in log),
        DESCRIPTION: json.dumps(description, indent=2) + "\n",
    }
    tensors = {WEIGHTS: transformer.state_dict() | head}
    if resume:
        texts[RESUME], tensors[RESUME_TENSORS] = json.dumps(resume.values), resume.tensors
    with atomic.replacing(folder, _FILES) as aside:
        for name, text in texts.items():
            (aside / name).write_text(text, encoding="utf-8")
        for name, weights in tensors.items():
            write_weights(aside / name, weights)


def load(folder: Path, *, by_columns: bool = False) -> Checkpoint:
    description = read_description(folder)
    weights, head = load_weights(folder)
    with intact(folder / DESCRIPTION, TypeError, ValueError, ArithmeticError, RuntimeError):
        transformer = Transformer(Config(**description["transformer"]), by_columns=by_columns)
    fill(transformer, weights, folder / WEIGHTS)
    task, settings, summary = (description[key] for key in ("task", "task_settings", "summary"))
    tokenizer, origin = load_tokenizer(folder), description.get("origin", {})
    return Checkpoint(transformer, tokenizer, task, settings, head, summary, origin)


def load_weights(folder: Path) -> tuple[Weights, Weights]:
    """Return the Transformer's weights, and the head's."""
    weights = read_weights(atomic.current(folder, WEIGHTS))
    names = [name for name in weights if name.startswith(_HEAD)]
    # Copies, so that the file is not held open while the model is in use.
    return weights, {name.removeprefix(_HEAD): weights.pop(name).clone() for name in names}


def load_resume(folder: Path) -> Resume:
    tensors = read_weights(atomic.current(folder, RESUME_TENSORS))
    return Resume(read_json(atomic.current(folder, RESUME)), tensors)


def load_log(folder: Path) -> list[dict[str, Any]]:
    with intact(folder / LOG, ValueError):
        return [json.loads(line) for line in atomic.current(folder, LOG).read_bytes().splitlines()]


def load_tokenizer(folder: Path) -> Tokenizer:
    backend = read_tokenizer(atomic.current(folder, TOKENIZER))
    with intact(folder / DESCRIPTION, TypeError):
        return Tokenizer(backend, **read_description(folder)["tokens"])


def read_description(folder: Path) -> dict[str, Any]:
    description: dict[str, Any] = read_json(atomic.current(folder, DESCRIPTION))
    with intact(folder / DESCRIPTION, KeyError, TypeError):
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer Foretell. Upgrade to open it.")
        if missing := _KEYS - set(description):
            raise KeyError(min(missing))
    return description
