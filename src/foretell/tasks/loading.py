"""The task that a loaded model is asked to do: its own, or one that it answers zero-shot."""

from dataclasses import asdict
from typing import Any

from foretell.checks import check_choice, flag, refuse
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.inference.windows import require_causal
from foretell.models.files import fill
from foretell.options import Framing, Reading, TaskName
from foretell.runs.folder import Checkpoint
from foretell.tasks.choose.model import MultipleChoice
from foretell.tasks.classes import class_key, class_names
from foretell.tasks.classify import USUAL_PROMPT, Classification
from foretell.tasks.labelling import Labelling
from foretell.tasks.regress import Regression
from foretell.tasks.tag.model import Tagging
from foretell.tasks.text.label_words import label_words, words_for
from foretell.tasks.text.records import read_texts

_TASKS: dict[str, Any] = {
    it.name: it for it in (MultipleChoice, Classification, Regression, Tagging)
}
_FIXED_BY_TRAINING = "prompt", "label_words", "pair_order"


def load_task(
    checkpoint: Checkpoint,
    asked: TaskName | None,
    framing: Framing,
    labelled: tuple[Source, Reading] | None = None,
) -> Labelling[Any, Any]:
    """`labelled` is data whose labels may name the classes for zero-shot classification."""
    task = asked or checkpoint.task
    check_choice("--task", task, TaskName)
    if task == "lm":
        raise InputError(
            "A language model predicts no labels. Use score or generate, "
            "or have it answer zero-shot with --task choose or --task classify."
        )
    if task == checkpoint.task:
        return _own_task(checkpoint, framing)
    if task == "choose":
        require_causal(checkpoint.transformer.config)
        return MultipleChoice(checkpoint.transformer, checkpoint.tokenizer, readout="likelihood")
    if task != "classify":
        raise InputError(f"--task {task} needs a model that was trained for it.")
    texts = read_texts(*labelled, labels=True) if labelled else ()
    return _zero_shot_classifier(checkpoint, framing, [it.label for it in texts if it.label])


def _own_task(checkpoint: Checkpoint, framing: Framing) -> Labelling[Any, Any]:
    given, trained_with = _given(framing), checkpoint.origin.get("flags", {})
    fixed = {name: given.pop(name) for name in _FIXED_BY_TRAINING if name in given}
    changed = [name for name, value in fixed.items() if value != trained_with.get(flag(name))]
    refuse(framing, changed, "was fixed when this model was trained. Train anew")
    try:
        settings = checkpoint.task_settings | given
        task = _TASKS[checkpoint.task](checkpoint.transformer, checkpoint.tokenizer, **settings)
    except (KeyError, TypeError) as error:
        raise InputError(f"The run's foretell.json is corrupt ({error}). Copy it again.") from None
    fill(task.head, checkpoint.head, "The run's head")
    return task.to(task.transformer.device)


def _zero_shot_classifier(
    checkpoint: Checkpoint, framing: Framing, seen: list[str]
) -> Classification:
    """The classes are those that --label-words names, and those `seen` in the data."""
    named = list(label_words(framing.label_words))
    if seen and set(map(class_key, seen)).isdisjoint(map(class_key, named)):
        named = []  # they cannot be these classes, so `words_for` will refuse them
    labels = class_names(seen + named, "The data") if seen or named else []
    words = words_for(labels, framing.label_words)
    if not words:
        raise InputError(
            "Zero-shot classification needs a word for each class. "
            "Give them as --label-words pos=positive,neg=negative."
        )
    settings = {"prompt": USUAL_PROMPT} | _given(framing)
    settings.pop("label_words", None)
    task = Classification(
        checkpoint.transformer, checkpoint.tokenizer, labels=labels, paired=None, **settings
    ).to(checkpoint.transformer.device)
    task.start_from_words(words)
    return task


def _given(framing: Framing) -> dict[str, Any]:
    """Return the framing options that the user set."""
    values = {name: getattr(framing, name) for name in asdict(Framing())}
    return {name: value for name, value in values.items() if value is not None}
