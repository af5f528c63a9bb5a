"""An ONNX export as a model: the codec that its settings describe, and its graph as the engine."""

from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from foretell.checks import refuse
from foretell.engines.onnx import OnnxEngine
from foretell.errors import InputError
from foretell.files.run_files import TOKENIZER
from foretell.files.stored import intact, read_tokenizer
from foretell.options import Framing
from foretell.predict.codec import Codec
from foretell.predict.labels import (
    ClassLabel,
    LabelType,
    MultiLabel,
    NumericLabel,
    restore_label_type,
)
from foretell.predict.predictor import Predictor
from foretell.predict.tagging import TagCodec
from foretell.predict.text import TextCodec
from foretell.runs import schema
from foretell.runs.description import DAMAGE
from foretell.runs.learned import Learned
from foretell.runs.onnx_folder import (
    CONFIG,
    GRAPH,
    read_graph_description,
    replace_graph_description,
)
from foretell.runs.schema import Json
from foretell.runs.settings import FIXED_BY_TRAINING, TagSettings, TextSettings
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import Tokenizer


class OnnxExport:
    """Its graph and its tokenizer are read when they are first needed."""

    def __init__(self, folder: Path, threads: int | None) -> None:
        self.folder, self._threads = folder.absolute(), threads
        self.description = read_graph_description(folder)

    def predictor(self, framing: Framing) -> Predictor[Any, Any]:
        # An export is for publishing, and fingerprints would confirm a guessed text.
        learned = Learned.unknown(self.description.task)
        with intact(self.folder / CONFIG, *DAMAGE):
            codec = self._codec(framing)
        return Predictor(codec, self._engine, learned)

    def store_settings(self, task_settings: Json) -> None:
        new = msgspec.structs.replace(self.description, task_settings=task_settings)
        replace_graph_description(self.folder, self.description, new)
        self.description = new

    def _codec(self, framing: Framing) -> Codec[Any, Any]:
        stored = self.description
        template = Template(**schema.TEMPLATE.keywords(stored.template))
        if stored.task == "tag":
            tagging = msgspec.convert(stored.task_settings, TagSettings)
            return TagCodec(self._tokenizer, template, tagging, is_encoder=True)
        given = framing.given()
        changed = [name for name in given if given[name] != stored.task_settings.get(name)]
        fixed = [name for name in changed if name in FIXED_BY_TRAINING]
        refuse(framing, fixed, "was fixed when this model was trained. Train anew")
        settings = msgspec.convert(stored.task_settings | given, TextSettings)
        if settings.max_tokens > stored.context:
            raise InputError(f"--max-tokens must be at most {stored.context:,} for this model.")
        return TextCodec(self._tokenizer, template, self._label_type(), settings)

    def _label_type(self) -> LabelType:
        stored = self.description
        kind: LabelType = restore_label_type(
            stored.task_settings, ClassLabel, MultiLabel, NumericLabel
        )
        for name in kind.FITTED:
            setattr(kind, name, stored.fitted[name])
        return kind

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        backend = read_tokenizer(self.folder / TOKENIZER)
        return Tokenizer(backend, **schema.TOKENS.keywords(self.description.tokens))

    @cached_property
    def _engine(self) -> OnnxEngine:
        stored = self.description
        scale, shift = (1.0, 0.0) if stored.task == "tag" else self._label_type().scale_and_shift()
        return OnnxEngine(
            self.folder / GRAPH,
            self._threads,
            layers=stored.layers,
            parameters=stored.parameters,
            scale=scale,
            shift=shift,
        )
