"""An ONNX export as a model: the codec that its settings describe, and its graph as the engine."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec

from foretell.engines.onnx import OnnxEngine
from foretell.errors import InputError
from foretell.files.run_files import STUDENTS, TOKENIZER
from foretell.files.stored import intact, read_tokenizer
from foretell.options import Framing
from foretell.predict.codec import Codec
from foretell.predict.gate import stored_gate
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
    GraphDescription,
    read_graph_description,
    replace_graph_description,
)
from foretell.runs.schema import Json
from foretell.runs.settings import TagSettings, TextSettings, cascade_of, changed_settings
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import Tokenizer


class OnnxExport:
    """Its graphs and its tokenizers are read when they are first needed."""

    def __init__(self, folder: Path, threads: int | None) -> None:
        self.folder, self._is_copy = folder.absolute(), False
        self.description = stored = read_graph_description(folder)
        stages = [*zip(STUDENTS, stored.students, strict=False), ("", stored)]
        self._stages = [
            _Stage(self.folder, prefix, own, threads, takes_turns=len(stages) > 1)
            for prefix, own in stages
        ]

    def predictor(self, framing: Framing) -> Predictor[Any, Any]:
        # An export is for publishing, and fingerprints would confirm a guessed text.
        learned, settings = Learned.unknown(self.description.task), self.description.task_settings
        *earlier, last = self._stages
        shared = Framing(max_tokens=framing.max_tokens, long=framing.long)
        with intact(self.folder / CONFIG, *DAMAGE):
            codec, cascade = last.codec(settings, framing), cascade_of(settings)
            codecs = [
                stage.codec(stage.description.task_settings, shared)
                for stage, _ in zip(earlier, cascade.margins, strict=True)
            ]
        students = [
            Predictor(own, stage.engine, learned)
            for own, stage in zip(codecs, earlier, strict=True)
        ]
        return Predictor(codec, last.engine, learned, students, cascade)

    def copied(self, task_settings: Json) -> Self:
        """Return the same graphs with these settings, which are never stored in the folder."""
        other = copy(self)
        other.description = msgspec.structs.replace(self.description, task_settings=task_settings)
        other._is_copy = True
        return other

    def store_settings(self, task_settings: Json) -> None:
        new = msgspec.structs.replace(self.description, task_settings=task_settings)
        if not self._is_copy:
            replace_graph_description(self.folder, self.description, new)
        self.description = new


@dataclass
class _Stage:
    """One graph and its tokenizer, whose files' names start with the `prefix`."""

    folder: Path
    prefix: str
    description: GraphDescription
    threads: int | None
    takes_turns: bool

    def codec(self, task_settings: Json, framing: Framing) -> Codec[Any, Any]:
        stored = self.description
        template = Template(**schema.TEMPLATE.keywords(stored.template))
        if stored.task == "tag":
            tagging = msgspec.convert(task_settings, TagSettings)
            gate = stored_gate(task_settings)
            return TagCodec(self._tokenizer, template, tagging, is_encoder=True, gate=gate)
        given = changed_settings(framing, task_settings.get)
        settings = msgspec.convert(task_settings | given, TextSettings)
        if settings.max_tokens > stored.context:
            raise InputError(f"--max-tokens must be at most {stored.context:,} for this model.")
        return TextCodec(self._tokenizer, template, self._label_type(task_settings), settings)

    def _label_type(self, task_settings: Json) -> LabelType:
        kind: LabelType = restore_label_type(task_settings, ClassLabel, MultiLabel, NumericLabel)
        for name in kind.FITTED:
            setattr(kind, name, self.description.fitted[name])
        return kind

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        backend = read_tokenizer(self.folder / (self.prefix + TOKENIZER))
        return Tokenizer(backend, **schema.TOKENS.keywords(self.description.tokens))

    @cached_property
    def engine(self) -> OnnxEngine:
        stored, scale, shift = self.description, 1.0, 0.0
        if stored.task != "tag":
            scale, shift = self._label_type(stored.task_settings).scale_and_shift()
        return OnnxEngine(
            self.folder / (self.prefix + GRAPH),
            self.threads,
            layers=stored.layers,
            parameters=stored.parameters,
            scale=scale,
            shift=shift,
            takes_turns=self.takes_turns,
        )
