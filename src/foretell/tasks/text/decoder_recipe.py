"""The recipe for a decoder or a new model: a prompt, a head from label words, and fine-tuning."""

from dataclasses import replace

from foretell.checks import refuse
from foretell.data.text.label_words import words_for
from foretell.models.backbone import Backbone
from foretell.options import Training
from foretell.progress import notify
from foretell.tasks import bases, fine_tuning
from foretell.tasks.spec import Start
from foretell.tasks.text import ulmfit
from foretell.tasks.text.data import Texts
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import Number, OneClass
from foretell.training.job import Job
from foretell.training.plan import Plan

CATEGORY = "Category:"  # a prompt that suits sentiment, topics and intents alike


def build(choice: bases.Choice, data: Texts, options: Training) -> Start[TextModel]:
    target, _ = data.target, ulmfit.read_unlabelled(data)  # a bad file is found before the base
    words = words_for(target.labels, options.label_words) if isinstance(target, OneClass) else None
    prompt = CATEGORY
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

    def changes(plan: Plan, _: Backbone) -> Plan:
        """A head that starts from words is nearly there, and one that starts from zero is not."""
        return replace(plan, head_lr_multiple=1 if words else 5)

    start = fine_tuning.build(
        choice, data, options, make_task, top=bool(words), tokens=("bpe", ""), changes=changes
    )
    *first, main = ulmfit.with_lm_stage(start.plans[0], start.task.backbone, options)
    return start._replace(plans=[*first, *fine_tuning.with_all_rows(main, data)])


def schedule(start: Start[TextModel], data: Texts) -> Job:
    if data.balanced or data.class_weights:
        start.task.target.weigh(data.split.train, balanced=data.balanced, given=data.class_weights)
    job = fine_tuning.schedule(start, data)
    if start.plans[0].stage != "lm":
        return job
    more = ulmfit.read_unlabelled(data)
    first = ulmfit.lm_stage(start.task.backbone, start.plans[0], data.split, more)
    checksums = job.checksums | more.checksums
    return replace(job, stages=[first, *job.stages], checksums=checksums)
