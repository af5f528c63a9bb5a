"""The run folder: everything that a trained model needs, and the record of its training."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch

from foretell.checkpoints.files import (
    Weights,
    fill,
    intact,
    read_json,
    read_tokenizer,
    read_weights,
)
from foretell.data.tokenizer import Tokenizer
from foretell.errors import InputError
from foretell.nn.config import Config
from foretell.nn.transformer import Transformer

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS, TOKENIZER, LOG = (
    "foretell.json",
    "model.safetensors",
    "tokenizer.json",
    "metrics.jsonl",
)
_HEAD = "head."


@dataclass
class Checkpoint:
    """A model as it is stored. A pretrained one is a language model with no record of training."""

    transformer: Transformer
    tokenizer: Tokenizer
    task: str = "lm"
    task_settings: dict[str, Any] = field(default_factory=dict)
    head: Weights = field(default_factory=dict)
    summary: dict[str, Any] | None = None


def is_run(folder: Path) -> bool:
    return os.path.isfile(folder / DESCRIPTION)


def check_destination(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that a run may not go to, or cannot."""
    with _writing(folder):
        clashes = [name for name in (WEIGHTS, TOKENIZER, LOG) if (folder / name).exists()]
        if is_run(folder) and not overwrite:
            raise InputError(f"{folder} already holds a run. Choose another --out, or --overwrite.")
        if clashes and not is_run(folder):
            raise InputError(f"{folder / clashes[0]} is not a run's. Choose another --out.")
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        probe = nearest / f".probe-{uuid.uuid4().hex}"
        probe.touch()
        probe.unlink()


def save(folder: Path, checkpoint: Checkpoint, log: list[dict[str, Any]]) -> None:
    """Write every file aside, then move them in. The description goes last, and makes it a run."""
    transformer, tokenizer = checkpoint.transformer, checkpoint.tokenizer
    description = {
        "format_version": FORMAT_VERSION,
        "task": checkpoint.task,
        "task_settings": checkpoint.task_settings,
        "transformer": asdict(transformer.config),
        "tokens": {"start": tokenizer.start, "end": tokenizer.end},
        "summary": checkpoint.summary,
    }
    head = {_HEAD + name: tensor for name, tensor in checkpoint.head.items()}
    texts = {
        TOKENIZER: tokenizer.backend.to_str(),
        LOG: "".join(json.dumps(entry) + "\n" for entry in log),
        DESCRIPTION: json.dumps(description, indent=2) + "\n",
    }
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as aside:
            safetensors.torch.save_file(transformer.state_dict() | head, Path(aside, WEIGHTS))
            for name, text in texts.items():
                Path(aside, name).write_text(text, encoding="utf-8")
            shutil.copymode(Path(aside, LOG), Path(aside, WEIGHTS))  # it is born owner-only
            for name in LOG, TOKENIZER, WEIGHTS, DESCRIPTION:
                os.replace(Path(aside, name), folder / name)


def load(folder: Path) -> Checkpoint:
    description = _read_description(folder)
    weights = read_weights(folder / WEIGHTS)
    head = {
        name[len(_HEAD) :]: weights.pop(name) for name in list(weights) if name.startswith(_HEAD)
    }
    with intact(folder / DESCRIPTION, KeyError, TypeError):
        transformer = Transformer(Config(**description["transformer"]))
        summary = description["summary"]
    fill(transformer, weights, folder / WEIGHTS)
    return Checkpoint(transformer, load_tokenizer(folder), *load_task(folder), head, summary)


def load_task(folder: Path) -> tuple[str, dict[str, Any]]:
    description = _read_description(folder)
    with intact(folder / DESCRIPTION, KeyError):
        return description["task"], description["task_settings"]


def load_tokenizer(folder: Path) -> Tokenizer:
    with intact(folder / DESCRIPTION, KeyError, TypeError):
        return Tokenizer(read_tokenizer(folder / TOKENIZER), **_read_description(folder)["tokens"])


def _read_description(folder: Path) -> dict[str, Any]:
    description: dict[str, Any] = read_json(folder / DESCRIPTION)
    with intact(folder / DESCRIPTION, KeyError, TypeError):
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer Foretell. Upgrade to open it.")
    return description


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, safetensors.SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write to {folder}: {reason}. Choose another --out.") from None
