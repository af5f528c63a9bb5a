"""Training a model, in a folder of the caller's or in one that does not last."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, overload

from foretell.analysis.preview import preview
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.language_model import LanguageModel
from foretell.api.model import Model
from foretell.api.tasks import Chooser, Classifier, Regressor, Tagger, class_for
from foretell.checkpoints.folder import Checkpoint
from foretell.checks import refuse
from foretell.errors import InputError, Stopped
from foretell.options import Reading, Training, tasks
from foretell.options.distilling import Distill
from foretell.options.training import Saving
from foretell.progress import is_shown, shown
from foretell.reports.run import write_report
from foretell.runs.origin import given_flags
from foretell.runs.schema import Json
from foretell.tasks.spec import prepare
from foretell.training.run import Prepare, train_run


@overload
@takes(tasks.TrainLm)
def train(task: Literal["lm"], options: object) -> LanguageModel: ...
@overload
@takes(tasks.TrainChoose)
def train(task: Literal["choose"], options: object) -> Chooser: ...
@overload
@takes(tasks.TrainClassify)
def train(task: Literal["classify"], options: object) -> Classifier: ...
@overload
@takes(tasks.TrainRegress)
def train(task: Literal["regress"], options: object) -> Regressor: ...
@overload
@takes(tasks.TrainTag)
def train(task: Literal["tag"], options: object) -> Tagger: ...
@takes(tasks.AnyTrain)  # type: ignore[misc]
def train(task: tasks.Task, options: tasks.AnyTrain) -> Model:
    """Train a model and return it. With `out`, it is also saved there, and can be resumed.

    `data` and `valid` are each a path, a pandas frame, a Hugging Face dataset, or an iterable of
    dicts (for "lm", of strings too). The keywords are the flags that
    `foretell train TASK --help-all` lists, and one that only other tasks have is refused.
    """
    training, reading = checked(task, options)
    job = partial(prepare, task, options.data, options.valid, training, reading, show=preview)
    return trained(task, job, given_flags(task, training, reading), options)


def trained(task: str, job: Prepare, flags: Json, options: tasks.AnyTrain | Distill) -> Model:
    model = class_for(task)(options.out or "", device=options.device)

    def report(folder: Path, checkpoint: Checkpoint, log: list[dict[str, Any]], text: str) -> None:
        model._log, model._sample_text = log, text
        if options.out is not None:
            write_report(folder, checkpoint, log, text)

    with shown(options.progress), run_folder(options) as folder:
        model._held = train_run(job, flags, folder, options.part(Training), report)
    return model  # whose frozen weights are cast to fp32 only once it is used


def checked(task: str, options: tasks.AnyTrain) -> tuple[Training, Reading]:
    tasks.require_honoured(options, task, tasks.TRAIN)
    if isinstance(options.data, tuple | list) and not options.data and options.classes is None:
        alternative = ", or --classes" if task == "classify" else ""
        raise InputError(f"Give the data to train on{alternative}.")
    check_data(options, options.data, options.valid, options.unlabelled)
    return options.part(Training), options.part(Reading)


@contextmanager
def run_folder(options: tasks.AnyTrain | Distill) -> Iterator[Path]:
    if options.out is not None:
        yield Path(options.out).expanduser()
        return
    refuse(options, Saving.options, "needs a folder. Give --out")
    with TemporaryDirectory() as folder, shown(is_shown(), omitting=folder):
        try:
            yield Path(folder)
        except Stopped as stop:
            message = "Stopped. Without --out, nothing is kept to resume from."
            raise Stopped(message, stop.signal_number) from None
