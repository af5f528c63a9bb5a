"""What a task must provide, and how the rest of Foretell gets a model out of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from torch import Tensor

from foretell.checks import flag, refuse, refuse_unused
from foretell.errors import InputError
from foretell.files.in_memory import with_class_names
from foretell.files.tables import Source
from foretell.files.unused import warn_of_format_options
from foretell.models.backbone import Backbone
from foretell.models.files import fill
from foretell.options import Framing, Reading, Training
from foretell.progress import warn
from foretell.runs.folder import DAMAGE, Checkpoint
from foretell.runs.schema import Json
from foretell.tasks import spec_of, specs
from foretell.tasks.splits import Labelled
from foretell.tokens.template import Template
from foretell.training.job import Job
from foretell.training.objective import Objective
from foretell.training.plan import Plan

_FIXED_BY_TRAINING = "prompt", "label_words", "pair_order"


class Start(NamedTuple):
    """A model before its next step, and the plan for it."""

    task: Any  # an Objective, of the kind that its spec builds
    plan: Plan
    base: str | None
    choices: Json = {}  # whatever else resuming must know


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
class TaskSpec:
    title: str
    options: str  # those that only some tasks honour; name=value where only that value counts
    has_classes: bool = False  # so a dataset's numbered classes stand for their names
    read: Callable[[Source, Source | None, Training, Reading], Any]  # checks all, loads no model
    build: Callable[[Any, Training], Start]  # a new model for that data
    restore: Callable[[Backbone, Json], Any]  # a stored one, from its settings
    schedule: Callable[[Start, Any, Training], Job]  # splits and encodes the data, for either
    export: Callable[[Any], Export]
    zero_shot: Callable[[Backbone, Framing, tuple[Source, Reading] | None], Any] | None = None


def prepare(
    task: str,
    train: Source,
    valid: Source | None,
    options: Training,
    reading: Reading,
    stored: Checkpoint | None = None,
    *,
    one_stage: bool = False,
) -> Job:
    """Return the job for a new run, or for the `stored` one, whose own settings then all stand.

    In `one_stage`, there are always validation rows, and they are never trained on.
    """
    spec = spec_of(task)
    refuse_foreign(task, options, reading)
    warn_of_format_options(reading, train, valid, options.unlabelled)
    if spec.has_classes:
        train, valid = with_class_names(train), with_class_names(valid)
    data = spec.read(train, valid, options, reading)
    if one_stage and isinstance(data, Labelled):
        data.fix_split()
    if stored is None:
        job = spec.schedule(spec.build(data, options), data, options)
        return replace(
            job, stages=[it._replace(plan=it.plan.with_lora(options)) for it in job.stages]
        )
    origin = stored.origin
    with _sound_description():
        plans = [Plan.from_stored(plan) for plan in origin["plans"]]
        start = Start(restored(stored), plans[-1], origin["base"], origin.get("choices", {}))
    job = spec.schedule(start, data, options)
    with _sound_description():
        stages = [stage._replace(plan=plan) for stage, plan in zip(job.stages, plans, strict=True)]
    return replace(job, stages=stages)


def restored(checkpoint: Checkpoint, **changed: Any) -> Any:
    """Return the task that a checkpoint was trained for, with its head."""
    with _sound_description():
        settings = checkpoint.task_settings | changed
        task: Objective[Any] = spec_of(checkpoint.task).restore(checkpoint.backbone, settings)
    fill(task.head, checkpoint.head, "The run's head")
    task.head.to(task.transformer.device)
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
    given = {name: value for name, value in asdict(framing).items() if value is not None}
    fixed = {name: given.pop(name) for name in _FIXED_BY_TRAINING if name in given}
    trained_with = checkpoint.origin.get("flags", {})
    changed = [name for name, value in fixed.items() if value != trained_with.get(flag(name))]
    refuse(framing, changed, "was fixed when this model was trained. Train anew")
    context = checkpoint.backbone.transformer.config.context
    if checkpoint.is_default_encoder and given.get("max_tokens", 0) > context:
        warn(f"This model reads at most {context:,} tokens, so --max-tokens is lowered to that.")
        given["max_tokens"] = context
    return restored(checkpoint, **given)


def refuse_foreign(task: str, *groups: Framing | Reading) -> None:
    """Refuse the options that this task would ignore."""
    honoured = {name: spec.options.split() for name, spec in specs().items()}
    for option in sorted({it for each in honoured.values() for it in each} - {*honoured[task]}):
        name, _, value = option.partition("=")
        tasks = ", ".join(it for it in honoured if option in honoured[it])
        for group in groups:
            if not value or getattr(group, name, None) == value:
                refuse(group, [name], f"applies only to {tasks}. Choose such a task")
    for group in groups:
        if spec_of(task).has_classes and getattr(group, "label_kind", None) != "text":
            refuse_unused(group, ["label_kind"], "a class is known by its text alone")


@contextmanager
def _sound_description() -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(f"The run's foretell.json is corrupt ({error}). Copy it again.") from None
