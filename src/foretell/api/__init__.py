"""The Python interface: `train`, `load`, and the `Model` that both return."""

from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from foretell.api.comparing import compare
from foretell.api.generating import Generating
from foretell.api.labels import review, suggest
from foretell.api.loaded import PathName
from foretell.api.predicting import Predicting
from foretell.api.scoring import Scoring
from foretell.api.training import trained
from foretell.checks import check_choice, options_from
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.inference.scoring import Score
from foretell.options import Device, ExportPrecision, Format, Precision, Reading, Training
from foretell.progress import shown
from foretell.reports.attention import Attention
from foretell.runs.loading import load_for_use, made_ready
from foretell.tasks import TaskName
from foretell.training.devices import pick_device

__all__ = ["Attention", "Model", "Score", "compare", "load", "review", "suggest", "train"]


def train(
    task: TaskName,
    data: Source,
    *,
    out: PathName,
    valid: Source | None = None,
    progress: bool = False,
    **options: Any,
) -> "Model":
    """Train a model, save it in the folder `out`, and return it.

    `task` is "lm", "choose", "classify", "regress" or "tag".
    `data` and `valid` are each a path, a pandas frame, a Hugging Face dataset, or an iterable of
    dicts (for "lm", of strings too). Without `valid`, a share of `data` is held out. `options` are
    the flags of `foretell train`, such as `time="10m"` or `batch_size=8`. With `progress`, notices
    and a bar go to stderr.
    """
    check_choice("The task", task, TaskName)
    training, reading = options_from(Training, options, last=False), options_from(Reading, options)
    with shown(progress):
        checkpoint = trained(task, data, valid, out, training, reading)
    with suppress(InputError):  # the run is saved, and fp32 weights only make it quicker to use
        made_ready(checkpoint, checkpoint.backbone.transformer.device, "fp32")
    return Model(checkpoint)


def load(
    model: PathName,
    *,
    device: Device = "auto",
    precision: Precision = "fp32",
    progress: bool = False,
) -> "Model":
    """Open a run folder, a Hugging Face folder, or a model on the hub by name.

    "bf16" and "int8" are quicker and less exact. "auto" is bf16 where the processor is quick at it.
    """
    with shown(progress):
        return Model(load_for_use(model, pick_device(device, precision), precision), str(model))


class Model(Predicting, Scoring, Generating):
    """A Transformer with its tokenizer and task. Get one from `train` or `load`."""

    def export(
        self,
        folder: PathName,
        *,
        format: Format = "transformers",
        precision: ExportPrecision = "fp32",
    ) -> None:
        """Write the model to a new folder for transformers, ONNX Runtime or llama.cpp."""
        check_choice("--format", format, Format)
        check_choice("--precision", precision, ExportPrecision)
        exporter = import_module(f"foretell.export.{format}")  # each has dependencies of its own
        transformer = self._checkpoint.backbone.transformer
        in_use = transformer.precision
        try:  # an export starts from the stored weights, however this model computes
            transformer.float().compute_in("fp32")
            exporter.export(self._checkpoint, Path(folder).expanduser(), precision)
        finally:
            transformer.compute_in(in_use)
