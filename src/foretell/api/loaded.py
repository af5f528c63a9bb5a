"""What every part of a model works from: a checkpoint in PyTorch, or an ONNX export.

An export needs no PyTorch, so whatever does is imported where it is used.
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from foretell.checks import check_number, flag
from foretell.engines.export import OnnxExport
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.options import Device, Framing, Precision, Reading
from foretell.options.group import PathName
from foretell.options.training import DECODER
from foretell.options.wording import in_python
from foretell.predict.gate import stored_gate
from foretell.predict.predictor import Predictor
from foretell.progress import warn
from foretell.runs.onnx_folder import is_onnx_export
from foretell.runs.other_models import refuse_unopenable
from foretell.runs.schema import Json
from foretell.runs.settings import cascade_of, without_promise
from foretell.threads import limit_threads

if TYPE_CHECKING:
    from foretell.checkpoints.folder import Checkpoint
    from foretell.checkpoints.loading import StoredModel
    from foretell.tasks.labelling import Labelling
    from foretell.tasks.lm.model import LanguageModelling

LESS_MEMORY = "Lower --max-tokens or --context, or use --device cpu"


class Loaded:
    _TASK: ClassVar[str | None] = None  # what a model of this class does

    @in_python()
    def __init__(
        self,
        model: PathName | Checkpoint,
        *,
        device: Device = "auto",
        precision: Precision = "fp32",
        threads: int | None = None,
    ) -> None:
        """Only name a model. The first call reads it, once that call's arguments prove sound."""
        check_number("threads", threads, least=1, most=4096, whole=True)
        self._held: Checkpoint | None = None  # once read or trained
        self._name, self._precision, self._threads = "", precision, threads
        if isinstance(model, str | os.PathLike):
            self._name = os.fspath(model)
        elif hasattr(model, "backbone"):
            self._held = model
        else:
            raise InputError(f"Name a model by its folder or hub name, not by {model!r:.80}.")
        self._log: list[dict[str, Any]] = []
        self._sample_text = ""  # a text for the report's attention maps
        self._written: list[Path] = []  # the folders that `save` and `export` have made of it
        self._export: OnnxExport | None = None
        limit_threads(threads)
        folder = Path(os.path.expanduser(self._name))
        if self._name and is_onnx_export(folder):
            _refuse_hardware(self._name, device, precision)
            self._export = OnnxExport(folder, threads)
        else:
            if self._name:
                refuse_unopenable(self._name)
            from foretell.training.devices import limit_torch_threads, pick_device

            self._device = pick_device(device, precision)
            limit_torch_threads(threads)

    @property
    def task(self) -> str:
        """What it was trained for. A pretrained model's task is "lm"."""
        if self._export:
            return self._export.description.task
        if self._held:
            return self._held.task
        return self._stored.description["task"] if self._stored.description else "lm"

    @property
    def summary(self) -> dict[str, Any] | None:
        """What `foretell train --json` printed for it; None if it is no finished run."""
        return None if self._export else (self._held or self._checkpoint).summary

    @property
    def _task_settings(self) -> Json:
        """These need no weights."""
        if self._export:
            return self._export.description.task_settings
        if self._held:
            return self._held.task_settings
        return self._stored.description["task_settings"] if self._stored.description else {}

    def _read(self) -> None:
        if self._export:
            self._require_own_task()
            self._export.predictor(Framing())
        else:
            _ = self._checkpoint

    def _predictor(
        self, task: str, framing: Framing, labelled: tuple[Source, Reading] | None = None
    ) -> Predictor[Any, Any]:
        """Return the model's own task, or one that it answers zero-shot."""
        if task != self.task:
            return self._labelling(task, framing, labelled).predictor()
        if self._export:
            predictor = self._export.predictor(framing)
        else:
            predictor = _predictor_of(self._checkpoint, framing)
        if predictor.cascade.agreement is not None and (change := self._untested(framing)):
            warn(
                f"The agreement of {predictor.cascade.agreement} with the teacher was not tested "
                f"with {change}, which may change some answers. So it is not promised here."
            )
            return replace(predictor, cascade=cascade_of(without_promise(self._task_settings)))
        return predictor

    def _untested(self, framing: Framing) -> str | None:
        """Return any option that makes a cascade run otherwise than when it was tested."""
        if name := self._changed_reading(framing):
            return f"{flag(name)} {getattr(framing, name)}"
        precision = self._precision_in_use
        return None if precision in (None, "fp32") else f"--precision {precision}"

    def _require_as_calibrated(self, framing: Framing, remedy: str | None = None) -> None:
        """A stored threshold keeps its promise only where texts are read and computed as then."""
        stored, model = self._task_settings, self._name or "This model"
        if not (gate := stored_gate(stored)):
            return
        usual = 0.5 if stored.get("multi_label") else 0
        remedy = remedy or f"set the stored threshold aside with --threshold {usual}"
        if name := self._changed_reading(framing):
            raise InputError(
                f"{model} was calibrated with {flag(name)} {stored[name]}, so its promise does not "
                f"hold with {getattr(framing, name)}. Leave that out, or {remedy}."
            )
        if not gate.is_tested:
            raise InputError(
                f"{model} computes in another precision than its run was calibrated in, so its "
                "promise is untested. Calibrate it on rows that the run has not learned, with "
                f"--target {gate.target} and --new-rows, or {remedy}."
            )
        if gate.precision and self._precision_in_use not in (None, gate.precision):
            raise InputError(
                f"{model} was calibrated in {gate.precision}, so its promise is untested in "
                f"{self._precision_in_use}. Give --precision {gate.precision}, calibrate it again "
                f"with --precision {self._precision_in_use}, or {remedy}."
            )

    def _changed_reading(self, framing: Framing) -> str | None:
        """Return the name of any option that makes the model read other tokens than usual."""
        for name in "max_tokens", "long":
            if getattr(framing, name) not in (None, self._task_settings.get(name)):
                return name
        return None

    @property
    def _precision_in_use(self) -> str | None:
        """That of its least exact stage. An ONNX export has None, since it offers no choice."""
        if self._export:
            return None
        precisions = (transformer.precision for transformer in self._checkpoint.transformers)
        return next((precision for precision in precisions if precision != "fp32"), "fp32")

    def _labelling(
        self, task: str, framing: Framing, labelled: tuple[Source, Reading] | None = None
    ) -> Labelling[Any, Any]:
        checkpoint = self._checkpoint if task == self.task else self._with_all_layers
        from foretell.tasks.spec import asked_of

        return asked_of(checkpoint, task, framing, labelled)

    @cached_property
    def _stored(self) -> StoredModel:
        self._refuse_export()
        from foretell.checkpoints.loading import StoredModel

        return StoredModel(self._name)  # which fetches no weights

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        self._refuse_export()
        from foretell.checkpoints.folder import load_log
        from foretell.checkpoints.loading import load_for_use, made_ready

        if self._held:
            with suppress(InputError):  # frozen weights work in half precision too, if slower
                made_ready(self._held, self._held.backbone.transformer.device, self._precision)
        else:
            self._require_own_task()
            self._held = load_for_use(self._name, self._device, self._precision)
            with suppress(InputError, OSError):  # a model works without its log
                self._log = load_log(Path(self._name).expanduser())
        self._held.backbone.transformer.eval()
        return self._held

    def _refuse_export(self) -> None:
        if self._export:
            raise InputError(
                f"{self._name} is an export for ONNX Runtime, which can only predict for its own "
                "task, evaluate, calibrate and serve. Give the run that it came from."
            )

    def _require_own_task(self) -> None:
        if self._TASK == "lm":
            self._require_decoder()
        elif self._TASK and self._TASK != self.task:
            kind = f"is for {self.task}, not {self._TASK}"
            if self.task == "lm":  # as a published encoder is too
                kind = f"has not been trained to {self._TASK}"
            raise InputError(f"{self._name} {kind}. Use foretell.load.")

    @property
    def _is_decoder(self) -> bool:
        if self._export:
            return False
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
            + (" A head that another library trained is not read." if self.task == "lm" else "")
        )

    @cached_property
    def _with_all_layers(self) -> Checkpoint:
        checkpoint = self._checkpoint
        from foretell.checkpoints.loading import with_all_layers

        return with_all_layers(checkpoint)

    def _language_model(self) -> LanguageModelling:
        self._require_decoder()
        from foretell.tasks.lm.model import LanguageModelling

        settings = self._checkpoint.task_settings if self.task == "lm" else {}
        model = LanguageModelling.restore(self._with_all_layers.backbone, settings)
        model.learned = self._checkpoint.learned
        return model


def _predictor_of(checkpoint: Checkpoint, framing: Framing) -> Predictor[Any, Any]:
    """Return what answers a model's own task, with any students before it."""
    from foretell.tasks.spec import asked_of

    last = asked_of(checkpoint, checkpoint.task, framing).predictor()
    shared = Framing(max_tokens=framing.max_tokens, long=framing.long)
    students = [_predictor_of(student, shared) for student in checkpoint.students]
    return replace(last, students=students, cascade=cascade_of(checkpoint.task_settings))


def _refuse_hardware(name: str, device: Device, precision: Precision) -> None:
    if device not in ("auto", "cpu"):
        raise InputError(f"{name} runs in ONNX Runtime on the CPU. Leave out --device.")
    if precision not in ("auto", "fp32"):
        raise InputError(
            f"{name} keeps the precision that it was exported in. Leave out --precision."
        )
