"""What every part of a model works from: a checkpoint, as its own task or as a language model."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from foretell.checkpoints import folder as runs
from foretell.checkpoints.loading import StoredModel, load_for_use, made_ready, with_all_layers
from foretell.errors import InputError
from foretell.options import Device, Precision
from foretell.options.group import PathName as PathName
from foretell.tasks.bases import DECODER
from foretell.tasks.lm.model import LanguageModelling
from foretell.training.devices import pick_device

LESS_MEMORY = "Lower --max-tokens or --context, or use --device cpu"


class Loaded:
    _TASK: ClassVar[str | None] = None  # what a model of this class does

    def __init__(
        self,
        model: PathName | runs.Checkpoint,
        *,
        device: Device = "auto",
        precision: Precision = "fp32",
    ) -> None:
        """Only name a model. The first call reads it, once that call's arguments prove sound."""
        self._held = model if isinstance(model, runs.Checkpoint) else None  # once read or trained
        self._name = "" if isinstance(model, runs.Checkpoint) else os.fspath(model)
        self._device, self._precision = pick_device(device, precision), precision
        self._log: list[dict[str, Any]] = []
        self._specimen = ""  # a text for the report's attention maps
        self._written: list[Path] = []  # the folders that `save` and `export` have made of it

    @property
    def task(self) -> str:
        """What it was trained for. A pretrained model's task is "lm"."""
        if self._held:
            return self._held.task
        return self._stored.description["task"] if self._stored.description else "lm"

    @property
    def summary(self) -> dict[str, Any] | None:
        """What `foretell train --json` printed for it; None if pretrained or unfinished."""
        return (self._held or self._checkpoint).summary

    @cached_property
    def _stored(self) -> StoredModel:
        return StoredModel(self._name)  # which fetches no weights

    @cached_property
    def _checkpoint(self) -> runs.Checkpoint:
        if self._held:
            with suppress(InputError):  # frozen weights work in half precision too, if slower
                made_ready(self._held, self._held.backbone.transformer.device, self._precision)
        else:
            if self._TASK == "lm":
                self._require_decoder()
            elif self._TASK and self._TASK != self.task:
                kind = f"is for {self.task}, not {self._TASK}"
                if self.task == "lm":  # as a published encoder is too
                    kind = f"has not been trained to {self._TASK}"
                raise InputError(f"{self._name} {kind}. Use foretell.load.")
            self._held = load_for_use(self._name, self._device, self._precision)
            with suppress(InputError, OSError):  # a model works without its log
                self._log = runs.load_log(Path(self._name).expanduser())
        self._held.backbone.transformer.eval()
        return self._held

    @property
    def _is_decoder(self) -> bool:
        return (self._held.backbone.transformer if self._held else self._stored).config.causal

    def _require_decoder(self) -> None:
        if not self._held:  # or reading it would have refused it
            self._stored.refuse_foreign_head()
        if not self._is_decoder:
            raise InputError(self._why_no_decoder())

    def _why_no_decoder(self) -> str:
        own = "train it for a task" if self.task == "lm" else "use it to predict"
        return (
            f"{self._name or 'This model'} is an encoder: its attention is bidirectional, so it "
            "cannot score text, write it or answer zero-shot. "
            f"Give a language model such as {DECODER} in its place, or {own}."
            + " A head that another library trained is not read."
            * (self.task == "lm")
        )

    @cached_property
    def _with_all_layers(self) -> runs.Checkpoint:
        return with_all_layers(self._checkpoint)

    def _language_model(self) -> LanguageModelling:
        self._require_decoder()
        settings = self._checkpoint.task_settings if self.task == "lm" else {}
        model = LanguageModelling.restore(self._with_all_layers.backbone, settings)
        model.learned = self._checkpoint.learned
        return model
