"""The recipe for a decoder or a new model: a prompt, a head from label words, and fine-tuning."""

from dataclasses import asdict, replace
from typing import Any

from foretell.checks import refuse
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.models.backbone import Backbone
from foretell.options import Framing, Reading, Training
from foretell.progress import notify
from foretell.tasks import bases, fine_tuning
from foretell.tasks.classes import class_key, class_names
from foretell.tasks.spec import Start
from foretell.tasks.text import ulmfit
from foretell.tasks.text.data import Texts
from foretell.tasks.text.label_words import label_words, words_for
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.records import read_texts
from foretell.tasks.text.targets import Number, OneClass
from foretell.training.job import Job
from foretell.training.plan import Plan

_CATEGORY = "Category:"  # a prompt that suits sentiment, topics and intents alike


def build(choice: bases.Choice, data: Texts, options: Training) -> Start:
    target = data.target
    words = words_for(target.labels, options.label_words) if isinstance(target, OneClass) else None
    prompt = _CATEGORY
    if isinstance(target, Number):
        prompt = "Similarity:" if data.paired else "Score:"

    def make_task(backbone: Backbone) -> TextModel:
        nonlocal words
        config = backbone.transformer.config
        task = data.new_model(backbone, options, prompt if choice.base else "")
        if words and choice.base and config.causal and backbone.depth == config.layers:
            notify(f"The head starts from the model's own sense of: {', '.join(words[:10])}.")
            task.start_from_words(words)
        elif words:
            refuse(options, ["label_words"], "needs all layers of a causal base. Give such a base")
            words = None
        return task

    def changes(plan: Plan) -> Plan:
        """A head that starts from words is nearly there, and one that starts from zero is not."""
        return replace(plan, head_lr_multiple=1 if words else 5)

    start = fine_tuning.build(
        choice, data, options, make_task, top=bool(words), tokens=("bpe", ""), changes=changes
    )
    *first, main = ulmfit.with_lm_stage(start.plans[0], start.task.backbone, options)
    return start._replace(plans=[*first, *fine_tuning.with_all_rows(main, data)])


def schedule(start: Start, data: Texts) -> Job:
    if data.balanced:
        start.task.target.weigh(data.split.train, balanced=True)
    job = fine_tuning.schedule(start, data)
    if start.plans[0].stage != "lm":
        return job
    first = ulmfit.lm_stage(start.task.backbone, start.plans[0], data.split, data.unlabelled)
    checksums = job.checksums | data.unlabelled.checksums
    return replace(job, stages=[first, *job.stages], checksums=checksums)


def zero_shot(
    backbone: Backbone, framing: Framing, labelled: tuple[Source, Reading] | None
) -> TextModel:
    """The classes are those that --label-words names, and those in any labelled data."""
    seen = [it.label for it in read_texts(*labelled, labels=True) if it.label] if labelled else []
    named = list(label_words(framing.label_words))
    if seen and set(map(class_key, seen)).isdisjoint(map(class_key, named)):
        named = []  # they cannot be these classes, so `words_for` will refuse them
    exact = labelled is not None and labelled[1].label_kind == "text"
    named = [it for it in named if class_key(it) not in map(class_key, set(seen))]
    labels = class_names(seen + named, "The data", exact=exact) if seen or named else []
    if not (words := words_for(labels, framing.label_words)):
        raise InputError(
            "Zero-shot classification needs a word for each class. "
            "Give them as --label-words pos=positive,neg=negative."
        )
    prompt = _CATEGORY if framing.prompt is None else framing.prompt
    given = asdict(replace(framing, prompt=prompt, label_words=None))
    settings: dict[str, Any] = {name: it for name, it in given.items() if it is not None}
    task = TextModel(backbone, OneClass(labels), **settings).to(backbone.transformer.device)
    task.start_from_words(words)
    return task
