"""ULMFiT (Howard and Ruder, 2018): a language model on the user's text first, then the task."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from foretell.checks import refuse
from foretell.data.splits import Split
from foretell.data.text.records import Text, tidied
from foretell.files.columns import columns_to_remember
from foretell.files.documents import Document, Documents
from foretell.inference.windows import require_causal
from foretell.models.backbone import Backbone
from foretell.options import Reading, Training
from foretell.tasks import next_token
from foretell.tasks.lm import recipe as lm
from foretell.tasks.lm.survey import Survey
from foretell.tasks.text.data import Texts
from foretell.training.loop import Stage
from foretell.training.plan import Plan

# The paper divides the rate by 2.6 for each of an LSTM's three layers. Blocks are many more.
_RECIPE = {"lm_epochs": 1.0, "layer_decay": 0.85, "schedule": "slanted"}
_LM_FRACTION = 1 / 3  # of a budget in seconds or steps


class Unlabelled(NamedTuple):
    documents: Iterable[Document]
    checksums: dict[str, int]


def with_recipe(options: Training) -> Training:
    """The recipe is a set of options, and those that the user gave win."""
    defaults: dict[str, Any] = {"lm_epochs": 1.0} if options.unlabelled else {}
    if options.recipe == "ulmfit":
        options, defaults = replace(options, unfreeze=True), _RECIPE
    options = replace(
        options, **{name: defaults[name] for name in defaults if getattr(options, name) is None}
    )
    if not options.lm_epochs:
        refuse(options, ["unlabelled"], "is for the language-model stage. Raise --lm-epochs")
    return options


def read_unlabelled(data: Texts) -> Unlabelled:
    if not data.unlabelled:
        return Unlabelled((), {})
    reading = data.reading
    names = columns_to_remember(reading).get("text", [])
    form = Reading(encoding=reading.encoding, sheet=reading.sheet)
    documents = Documents(data.unlabelled, form, remembered=names)
    return Unlabelled(documents, {"unlabelled text": Survey.of(documents, lines=False).checksum})


def with_lm_stage(main: Plan, backbone: Backbone, options: Training) -> list[Plan]:
    """Put a language-model stage first, if one is asked for, out of the same budget."""
    own, left = main.budget.split(_LM_FRACTION, epochs=options.lm_epochs or 0)
    if not own.epochs or own.steps == 0:
        return [main]
    config = backbone.transformer.config
    require_causal(config)
    window = min(config.context, next_token.WINDOW)
    first = replace(main, stage="lm", budget=own, unfreeze=False, checks=1, window=window)
    return [first, replace(main, budget=left)]


def lm_stage(backbone: Backbone, plan: Plan, split: Split[Text], more: Unlabelled) -> Stage:
    texts = chain(
        (Document(text.text) for text in split.train),
        (Document(tidied(piece)) for document in more.documents for piece in document.pieces()),
    )
    return lm.preliminary_stage(backbone, plan, texts, [Document(row.text) for row in split.valid])
