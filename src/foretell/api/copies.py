"""Pickles and copies of a model. None holds a text of the data, or writes to the model's folder.

A model from `load` pickles as a reference to its folder, which a worker opens once. Any other
carries its weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import msgspec

from foretell.api.loaded import Loaded
from foretell.errors import InputError
from foretell.options import Device, Precision
from foretell.runs.description import without_quotes
from foretell.runs.digests import ModelFolder
from foretell.runs.schema import Json, Origin

if TYPE_CHECKING:
    from foretell.checkpoints.folder import Checkpoint

State = dict[str, Any]


class Hardware(NamedTuple):
    device: Device
    precision: Precision
    threads: int | None


class Copying(Loaded):
    _folder: ModelFolder | None = None  # that it was loaded from

    def _read(self) -> None:
        path = Path(self._name).expanduser()
        if self._name and path.is_dir():
            self._folder = self._folder or ModelFolder(path)
        super()._read()

    @contextmanager
    def _unquantised(self) -> Iterator[Checkpoint]:
        with ExitStack() as afterwards:
            for transformer in self._checkpoint.transformers:
                afterwards.callback(transformer.compute_in, transformer.precision)
                transformer.float().compute_in("fp32")
            yield self._checkpoint

    def __getstate__(self) -> State:
        if reference := self._as_reference():
            return reference
        if self._export:
            raise InputError(
                f"The export {self._export.folder} has changed or gone since it was loaded, and a "
                "pickle only refers to it. Load it again."
            )
        return self._with_weights()

    def __setstate__(self, state: State) -> None:
        hardware = Hardware(*state["hardware"])
        if "digest" in state:
            shared = _opened(state["folder"], state["digest"], hardware)
            self._share(shared, state["task_settings"], hardware)
            if self._held:
                self._held.learned = self._held.learned.with_calibration(state["calibration"])
        else:
            Loaded.__init__(self, state["checkpoint"], **hardware._asdict())
            for transformer in state["checkpoint"].transformers:
                transformer.to(self._device)
            self._log = state["log"]

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """A run's copy has weights of its own, and so has its pickle."""
        other = type(self).__new__(type(self))
        if self._export:
            self._read()
            other._share(self, self._task_settings, self._hardware())
        else:
            other.__setstate__(self._with_weights())
        return other

    def _hardware(self) -> Hardware:
        """A model that was on a GPU takes whichever the next machine has, or else the CPU."""
        on_cpu = self._export or self._device.type == "cpu"
        return Hardware("cpu" if on_cpu else "auto", self._precision, self._threads)

    def _as_reference(self) -> State | None:
        """The settings go along, so that a later `calibrate` of the folder changes no answer."""
        if self._export:
            self._read()
        # Training may go on in an unfinished run, and a published model's files are not known.
        elif not (self._held and (self._held.summary or self._held.origin.exported)):
            return None
        if not (self._folder and (digest := self._folder.digest())):
            return None
        return {
            "hardware": tuple(self._hardware()),
            "folder": str(self._folder.path),
            "digest": digest,
            "task_settings": self._task_settings,
            "calibration": self._held.learned.calibration if self._held else (),
        }

    def _with_weights(self) -> State:
        # int8 kernels do not pickle, so the copy makes its own when it is first used.
        with self._unquantised() as checkpoint:
            held = deepcopy(checkpoint)
        for stage in *held.students, held:
            stage.backbone.transformer.cpu()
            stage.head = {name: weight.cpu() for name, weight in stage.head.items()}
            stage.summary = without_quotes(stage.summary)
            origin = without_quotes(msgspec.to_builtins(stage.origin))  # a probe lists mistakes too
            stage.origin = msgspec.convert(origin, Origin)
        hardware = tuple(self._hardware())
        return {"hardware": hardware, "checkpoint": held, "log": without_quotes(self._log)}

    def _share(self, other: Copying, task_settings: Json, hardware: Hardware) -> None:
        """Become a model with the other's weights, and with settings of its own."""
        if other._export:
            vars(self).update(vars(other), _written=[])
            self._export = other._export.copied(task_settings)
        else:
            held = replace(other._checkpoint, task_settings=task_settings)
            Loaded.__init__(self, held, **hardware._asdict())
            self._checkpoint, self._folder, self._log = held, other._folder, other._log


@lru_cache(maxsize=4)  # Spark unpickles a function anew for each task, and keeps nothing of it
def _opened(path: str, digest: str, hardware: Hardware) -> Copying:
    folder = ModelFolder(Path(path))
    if folder.digest() == digest:
        model = Copying(path, **hardware._asdict())
        model._folder = folder
        model._read()
        if folder.digest():  # so it was not overwritten meanwhile
            return model
    raise InputError(
        f"This pickle refers to the model in {path}, which "
        f"{'has changed' if Path(path).exists() else 'is not on this machine'}. "
        "Put a copy of the folder that was loaded at that path, on every worker. "
        "For a pickle that holds a run's weights, pickle copy.deepcopy(model)."
    )
