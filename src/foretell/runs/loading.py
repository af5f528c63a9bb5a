"""Opening any model that a user may name: a run folder, a published folder or a hub name."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from foretell.errors import InputError
from foretell.files import run_files
from foretell.models.backbone import Backbone
from foretell.models.hub import ModelFiles, ModelName
from foretell.models.pretrained import Published
from foretell.nn.memory import memory_remedy
from foretell.progress import notify
from foretell.runs import folder as runs
from foretell.tokens.tokenizer import Tokenizer


class StoredModel:
    """A model of which only the settings have been read, or downloaded."""

    def __init__(self, model: ModelName) -> None:
        self._files = files = ModelFiles(model)
        on_hub = not (files.folder or files.find("config.json")) and files.find(
            run_files.DESCRIPTION
        )
        folder = on_hub.parent if on_hub else files.folder
        self._run = folder if folder and runs.is_run(folder) else None
        self.description = self._run and runs.read_description(self._run)
        if self._run and self.description:
            self.config = runs.read_config(self._run)
            self.is_encoder = self.description["template"] is not None
        else:
            with self._named():
                self._published = Published(files)
            self.config = self._published.config
            self.is_encoder = self._published.family.classifier is not None

    def checkpoint(self, *, by_columns: bool = False) -> runs.Checkpoint:
        if self._run is None:
            with self._named():
                return runs.Checkpoint(self._published.load(by_columns=by_columns))
        for name in run_files.TOKENIZER, run_files.WEIGHTS:
            self._files.find(name)
        checkpoint = runs.load(self._run, by_columns=by_columns)
        if checkpoint.summary is None:
            name = self._files.name
            notify(f"The training of {name} has not finished. This is its last checkpoint.")
        return checkpoint

    def backbone(self) -> Backbone:
        """Return all of its layers, to train anew."""
        return replace(self.checkpoint().backbone, depth=0)

    def tokenizer(self) -> Tokenizer:
        if self._run:
            self._files.find(run_files.TOKENIZER)
            return runs.load_tokenizer(self._run)
        with self._named():
            return self._published.tokenizer()

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"Cannot use the model {self._files.name}. {error}") from None


def load_for_use(model: ModelName, device: torch.device) -> runs.Checkpoint:
    """Open a model that will not be trained."""
    checkpoint = StoredModel(model).checkpoint(by_columns=device.type == "cpu")
    with memory_remedy("Use --device cpu"):
        checkpoint.backbone.transformer.to(device)
    return checkpoint


def load_backbone(model: ModelName) -> Backbone:
    return StoredModel(model).backbone()
