"""What a model of any task can do: be opened, shown, saved and exported.

An ONNX export needs no PyTorch, so whatever does is imported where it is used.
"""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from foretell.api.copies import Copying
from foretell.api.data import check_data
from foretell.api.keywords import in_python
from foretell.api.predicting import Predicting
from foretell.checks import check_choice, check_number
from foretell.data.text.records import read_texts
from foretell.errors import InputError
from foretell.files.destinations import check_new_file
from foretell.limits import memory_remedy
from foretell.options import Device, ExportPrecision, Format, Precision, Reading
from foretell.options.calls import Loading
from foretell.options.group import PathName, Source
from foretell.progress import shown, warn
from foretell.runs import atomic
from foretell.runs.description import is_run

if TYPE_CHECKING:
    from foretell.reports.attention import Attention

_LABELS_SHOWN = 8


class _NotOffered(InputError, AttributeError):
    """To `hasattr`, the method is missing. To whoever calls it, the message gives a remedy."""


class Model(Predicting, Copying):
    """A Transformer with its tokenizer and task. `train` and `load` return one of a subclass."""

    @classmethod
    def load(
        cls,
        model: PathName,
        *,
        device: Device = "auto",
        precision: Precision = "fp32",
        threads: int | None = None,
        progress: bool = False,
    ) -> Self:
        """As `foretell.load`, but return a model of this class, or refuse."""
        with in_python(Loading, model), shown(progress):
            loaded = cls(model, device=device, precision=precision, threads=threads)
            loaded._read()
        return loaded

    @classmethod
    def _like(cls, other: Model) -> Self:
        """Return the same model as one of this class, with whatever has been read of it."""
        model = cls.__new__(cls)
        vars(model).update(vars(other))
        return model

    @in_python()
    @memory_remedy("Give a shorter text")
    def attention(
        self,
        text: str,
        pair: str | None = None,
        *,
        out: PathName | None = None,
        layer: int | None = None,
        head: int | None = None,
    ) -> Attention:
        """Return where each token looks, in every layer and head that the model uses.

        A classifier reads the text as it does to predict; `pair` is its second text, if it has one.
        With `out`, also write that file, as `Attention.save` does with `layer` and `head`.
        """
        self._refuse_export()
        from foretell.reports.attention import SUFFIXES, attention_in

        if out is not None:
            check_new_file(out, SUFFIXES)
        elif (layer, head) != (None, None):
            raise InputError("--layer and --head narrow what --out shows. Give that too.")
        is_encoder = self._checkpoint.backbone.is_encoder
        found = attention_in(self._checkpoint if is_encoder else self._with_all_layers, text, pair)
        found = replace(found, model=self._name)
        if out is not None:
            found.save(out, layer, head)
        return found

    @in_python()
    def embed(
        self, texts: Source, *, text_column: Sequence[str] = (), max_tokens: int | None = None
    ) -> NDArray[np.float32]:
        """Return a unit vector for each text, as the rows of an array. `texts` is as in `predict`.

        A sentence-transformers model gives its own vectors, and a run the mean of its last states.
        """
        self._refuse_export()
        from foretell.inference.embedding import embed

        check_number("max_tokens", max_tokens, least=1, whole=True)
        reading = Reading(text_column=text_column)
        check_data(reading, texts)
        run, paired = self._checkpoint.task_settings, False if text_column else None
        columns = run.get("columns")
        rows = list(read_texts(texts, reading, labels=False, paired=paired, remembered=columns))
        if any(row.paired for row in rows):
            raise InputError("embed takes single texts. Give one of each pair, or --text-column.")
        given = [row.record.text("text", "\n") for row in rows]
        if self.task != "lm":  # a run reads as in training, and sentence-transformers keeps spaces
            given = [text.strip() for text in given]
        return embed(self._checkpoint.backbone, given, max_tokens or run.get("max_tokens"))

    @in_python()
    def save(self, folder: PathName) -> None:
        """Write the model and its report as a new run folder, which `load` opens."""
        self._refuse_export()
        from foretell.checkpoints import folder as runs
        from foretell.reports.run import write_report

        path, checkpoint = Path(folder).expanduser(), self._held or self._checkpoint
        if checkpoint.summary is None:
            name = self._name or "This model"
            raise InputError(f"{name} is no finished run. Use export, or copy its folder.")
        with atomic.claimed(path):
            if is_run(path):
                raise InputError(f"{path} already holds a run. Choose another folder.")
            runs.check_destination(path, replace=False)
            runs.save(path, checkpoint, self._log)
            write_report(path, checkpoint, self._log, self._sample_text)
        self._written.append(path.resolve())

    @in_python()
    def export(
        self,
        folder: PathName,
        *,
        format: Format = "transformers",
        precision: ExportPrecision = "fp32",
    ) -> None:
        """Write the model to a new folder for transformers, ONNX Runtime or llama.cpp."""
        self._refuse_export()
        check_choice("--format", format, Format)
        check_choice("--precision", precision, ExportPrecision)
        if self.task == "lm":
            self._require_decoder()
        if format != "onnx" and self._checkpoint.students:
            raise InputError(
                f"A cascade is several models, which --format {format} cannot hold. "
                "Use --format onnx, or export its teacher."
            )
        exporter = import_module(f"foretell.export.{format}")  # each has dependencies of its own
        path = Path(folder).expanduser()
        with self._unquantised() as checkpoint:
            exporter.export(checkpoint, path, precision)
        self._written.append(path.resolve())

    def _warn_of_earlier_folders(self) -> list[str]:
        """Return the folders that were written before a new threshold, and say how each gets it."""
        folders = [str(path) for path in dict.fromkeys(self._written) if path.exists()]
        for folder in folders:
            remedy = "export the model again, to a new folder"
            if is_run(Path(folder)):
                remedy = f"call foretell.calibrate({folder!r}, data) with the same arguments"
            warn(
                f"{folder!r} was written earlier, and lacks this threshold. To store it, {remedy}."
            )
        return folders

    if not TYPE_CHECKING:  # or mypy would accept any name

        def __getattr__(self, name):
            if name not in ("score", "score_file", "generate", "stream", "chat"):
                return object.__getattribute__(self, name)
            remedy = "Open its folder with foretell.LanguageModel.load to use it as one."
            reason = remedy if self._is_decoder else self._why_no_decoder()
            raise _NotOffered(f"Only a LanguageModel has {name}. {reason}")

    def _facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"name": self._name}
        if self._held or self._export:
            facts["labels"] = self.labels if len(self.labels) <= _LABELS_SHOWN else len(self.labels)
        if self._export:
            facts["weights"] = self._export.description.parameters
        if self._held:
            transformer, summary = self._held.backbone.transformer, self._held.summary or {}
            facts |= {
                "base": summary.get("settings", {}).get("base"),
                "examples": summary.get("examples"),
                "weights": sum(weight.numel() for weight in transformer.parameters()),
            }
        return {name: value for name, value in facts.items() if value}

    def __repr__(self) -> str:
        facts = ", ".join(f"{name}={value!r}" for name, value in self._facts().items())
        return f"{type(self).__name__}({facts})"

    def _repr_html_(self) -> str:
        facts = ((name, html.escape(str(value))) for name, value in self._facts().items())
        rows = "".join(f"<tr><th>{name}</th><td>{value}</td></tr>" for name, value in facts)
        return f"<table><caption>{type(self).__name__}</caption>{rows}</table>"
