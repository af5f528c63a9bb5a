"""Classify and regress, which differ only in their targets. The base decides the recipe."""

from dataclasses import replace
from functools import partial

from foretell.checks import refuse, refuse_unused
from foretell.options import Training
from foretell.tasks import bases
from foretell.tasks.spec import Recipe, Start, TaskSpec
from foretell.tasks.text import decoder_recipe, encoder_recipe, ulmfit
from foretell.tasks.text.data import Texts, find_labels, find_number, read_data
from foretell.tasks.text.export import export
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import OneClass
from foretell.tasks.text.zero_shot import zero_shot
from foretell.training.job import Job


def _build(data: Texts, options: Training) -> Start[TextModel]:
    texts = [text.text for text in data.train if text.text]
    if data.classes and not texts:  # one name says little about its language, so join them
        names = ". ".join(part for entry in data.classes for part in entry.parts)
        texts = [text.text for text in data.unlabelled_texts] or [names]
    choice = bases.for_texts(texts, options, paired=data.paired)
    # A name alone cannot stand in for the rows that a base run learned a class from.
    with_rows = {text.label for text in data.train} if data.classes else data.target.labels
    bases.require_classes_kept(choice.base, data.target.task, with_rows)
    if choice.base and options.max_tokens:
        refuse_unused(options, ["context"], "--max-tokens says how much is read")
    if choice.base and bases.opened(choice.base, options).is_encoder:
        if data.paired or not isinstance(data.target, OneClass):
            remedy = f"Give --base {bases.DECODER}, which reads it as a language model"
            refuse(options, ["unlabelled"], f"on an encoder needs one class for one text. {remedy}")
        return encoder_recipe.build(choice, data, options)
    refuse(options, ["classes"], "needs an encoder. Give one as --base")
    remedy = "Give one as --base, such as sentence-transformers/all-MiniLM-L6-v2"
    refuse(data.reading, ["feature_column"], f"needs an encoder. {remedy}")
    return decoder_recipe.build(choice, data, ulmfit.with_recipe(options))


def _schedule(start: Start[TextModel], data: Texts) -> Job:
    return (encoder_recipe if start.decisions.probe else decoder_recipe).schedule(start, data)


REGRESS = TaskSpec(
    recipe_for=lambda *_: Recipe(partial(read_data, find_number), _build, _schedule),
    restore=TextModel.restore,
    export=export,
)
CLASSIFY = replace(
    REGRESS,
    recipe_for=lambda *_: Recipe(partial(read_data, find_labels), _build, _schedule),
    zero_shot=zero_shot,
)
