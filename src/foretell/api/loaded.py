"""What every part of `Model` works from: a checkpoint, as its own task or as a language model."""

import os
from functools import cached_property
from typing import Any

from foretell.nn.transformer import Transformer
from foretell.runs.folder import Checkpoint
from foretell.runs.loading import with_all_layers
from foretell.tasks.lm.model import LanguageModelling
from foretell.tokens.tokenizer import Tokenizer

PathName = str | os.PathLike[str]

LESS_MEMORY = "Lower --max-tokens or --context, or use --device cpu"


class Loaded:
    def __init__(self, checkpoint: Checkpoint, name: str = "") -> None:
        self._checkpoint, self._name = checkpoint, name
        checkpoint.backbone.transformer.eval()

    @property
    def task(self) -> str:
        """What it was trained for. A pretrained model's task is "lm"."""
        return self._checkpoint.task

    @property
    def summary(self) -> dict[str, Any] | None:
        """What `foretell train --json` printed for it; None if pretrained or unfinished."""
        return self._checkpoint.summary

    def _language_model(self) -> LanguageModelling:
        settings = self._checkpoint.task_settings if self.task == "lm" else {}
        return LanguageModelling.restore(self._for_language.backbone, settings)

    @cached_property
    def _for_language(self) -> Checkpoint:
        checkpoint = self._checkpoint
        return checkpoint if checkpoint.backbone.is_encoder else with_all_layers(checkpoint)

    def _decoder(self) -> tuple[Transformer, Tokenizer]:
        backbone = self._language_model().backbone
        return backbone.transformer, backbone.tokenizer
