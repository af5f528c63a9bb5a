"""What a task must provide, and how the rest of Foretell gets a model out of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from torch import Tensor

from foretell.checkpoints.folder import Checkpoint
from foretell.checkpoints.loading import StoredModel
from foretell.checks import flag
from foretell.data.splits import Labelled, Past
from foretell.errors import InputError
from foretell.files.in_memory import with_class_names
from foretell.files.several import as_files
from foretell.files.tables import Source, rereadable
from foretell.models.backbone import Backbone
from foretell.models.files import fill
from foretell.options import Framing, Reading, Training
from foretell.options.tasks import WITH_CLASSES
from foretell.runs.description import DAMAGE
from foretell.runs.learned import Learned
from foretell.runs.schema import Decisions, Json
from foretell.runs.settings import changed_settings
from foretell.tasks import spec_of
from foretell.tasks.resuming import rows_it_lacked, was_plain_text, with_its_classes
from foretell.tokens.template import Template
from foretell.training.job import Job
from foretell.training.objective import Objective
from foretell.training.plan import Plan


class TrainingData(Protocol):
    past: Past


Data = TypeVar("Data", bound=TrainingData)  # what a recipe reads
Model = TypeVar("Model", bound=Objective[Any])  # what it builds


class Start(NamedTuple, Generic[Model]):
    """A model before its next step, and all that was decided for it."""

    task: Model
    plans: list[Plan]  # one for each stage
    base: str | None
    decisions: Decisions = Decisions()


class Recipe(NamedTuple, Generic[Data, Model]):
    read: Callable[[Source, Source | None, Training, Reading], Data]  # checks all, loads no model
    build: Callable[[Data, Training], Start[Model]]  # a new model for that data, and its plans
    schedule: Callable[[Start[Model], Data], Job]  # gives each plan its examples; decides nothing


@dataclass(frozen=True, kw_only=True)
class Export:
    """A task's model in the terms of transformers' heads."""

    head: Literal["lm", "sequence", "token"]
    template: Template
    max_tokens: int
    weight: Tensor | None = None  # [outputs, width]
    bias: Tensor | None = None
    labels: Sequence[str] = ()
    settings: Json = field(default_factory=dict)  # for config.json
    example: str = '"Some text."'  # what the card gives to the pipeline
    notes: Sequence[str] = ()  # paragraphs for the card


@dataclass(frozen=True, kw_only=True)
class TaskSpec(Generic[Data, Model]):
    recipe_for: Callable[[Source, Reading], Recipe[Data, Model]]
    restore: Callable[[Backbone, Json], Model]  # a stored model, from its settings
    export: Callable[[Model], Export]
    zero_shot: Callable[[Backbone, Framing, tuple[Source, Reading] | None], Model] | None = None


def prepare(
    task: str,
    train: Source,
    valid: Source | None,
    options: Training,
    reading: Reading,
    stored: Checkpoint | None = None,
    *,
    one_stage: bool = False,
    show: Callable[[TrainingData], None] | None = None,
) -> Job:
    """Return the job for a new run, or for the `stored` one, whose own decisions then all stand.

    In `one_stage`, there are always validation rows, and they are never trained on.
    `show` is given the data once it is read, before any model loads.
    """
    spec, train, valid = spec_of(task), as_files(train), as_files(valid)
    # Before format 4, a run had numbers for the classes that a Parquet file names.
    labels = stored.task_settings.get("labels", []) if stored else []
    if task in WITH_CLASSES and not ("0" in labels and all(map(str.isdigit, labels))):
        train, valid = with_class_names(train), with_class_names(valid)
    as_text = replace(reading, text_column=["text"]) if stored and was_plain_text(stored) else None
    train = rereadable(train)
    recipe = spec.recipe_for(train, as_text or reading)
    options = with_its_classes(stored, options, reading) if stored else options
    data = recipe.read(train, valid, options, reading)
    if stored and isinstance(data, Labelled) and (places := rows_it_lacked(stored, data)):
        data = recipe.read(train, valid, options, replace(reading, left_out=places))
    if show:
        show(data)
    if stored:
        origin, learned = stored.origin, Learned(inherited=stored.learned.inherited)
        made = origin.decisions
        data.past = Past(
            task, learned, made.copies_together, made.punctuation_counts, made.scores_picked
        )
        with _sound_description():
            plans = [Plan.from_stored(plan) for plan in origin.plans]
            if not any(plan.stage == "main" for plan in plans):
                raise ValueError("it has no main stage")
        start = Start(restored(stored), plans, origin.base, origin.decisions)
        return replace(recipe.schedule(start, data), base_revision=origin.base_revision)
    data.past = Past(task, _learned_by(options.base, data).passed_on())
    if one_stage and isinstance(data, Labelled):
        data.fix_split()
    start = recipe.build(data, options)
    return replace(recipe.schedule(start, data), base_revision=start.task.backbone.revision)


def _learned_by(base: str | None, data: TrainingData) -> Learned:
    if base is None or base == "scratch":
        return Learned()
    stored = StoredModel(base)
    settings = stored.description["task_settings"] if stored.description else {}
    theirs = [column["name"] for column in settings.get("features", ())]
    ours = [column.name for column in getattr(data, "features", ())]
    return stored.learned() if ours == theirs else stored.learned().by_text_alone()


def restored(checkpoint: Checkpoint, **changed: Any) -> Any:
    """Return the task that a checkpoint was trained for, with its head."""
    with _sound_description():
        settings = checkpoint.task_settings | changed
        task: Objective[Any] = spec_of(checkpoint.task).restore(checkpoint.backbone, settings)
    fill(task.head, checkpoint.head, "The run's head")
    task.head.to(task.transformer.device)
    task.learned = checkpoint.learned
    return task


def asked_of(
    checkpoint: Checkpoint,
    task: str,
    framing: Framing,
    labelled: tuple[Source, Reading] | None = None,
) -> Any:
    """Return a model's own task, or one that it answers zero-shot, with classes from `labelled`."""
    if task != checkpoint.task:
        if (zero_shot := spec_of(task).zero_shot) is None:
            raise InputError(f"--task {task} needs a model that was trained for it.")
        return zero_shot(replace(checkpoint.backbone, depth=0), framing, labelled)
    flags = checkpoint.origin.flags
    return restored(checkpoint, **changed_settings(framing, lambda name: flags.get(flag(name))))


@contextmanager
def _sound_description() -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(f"The run's foretell.json is corrupt ({error}). Copy it again.") from None
