"""Multiple choice: our defaults, and GPT-1's recipe."""

from dataclasses import replace
from typing import NoReturn

from foretell.data.choose.records import Question, labelled, read_questions
from foretell.data.splits import Labelled
from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.tables import Source, name_of
from foretell.models.backbone import Backbone
from foretell.options import Reading, Training
from foretell.runs.settings import Readout
from foretell.tasks import bases, fine_tuning
from foretell.tasks.choose.model import MultipleChoice
from foretell.tasks.spec import Recipe, Start, TaskSpec
from foretell.training.plan import Budget, Plan

# On Story Cloze's validation file, this base gains 4 points even with few of its layers trained.
_BASE = "HuggingFaceTB/SmolLM2-360M"
_TRAINED_WEIGHTS, _MIN_TRAINED = 50e6, 4  # of a decoder; and in layers

# The recipe differs from OpenAI's code on purpose:
# - Options share the context's dropout noise, since the context is computed once.
# - New tokens start at the mean embedding, since random ones can swamp another base's softmax.
# - Dropout is on each token's summed embedding, so no step touches the whole embedding table.
# - An epoch's last, short batch is used, so no question is lost.
# - The rate is taken at the middle of a step, or the first step's would be zero.
# - A long context loses its start, since its end is what an option follows.
# - The head has no bias, which would cancel between options.
# - Fixed rules split the text, not ftfy and spaCy, so the tokens never depend on their versions.
GPT1_PLAN = Plan(
    budget=Budget(epochs=3),
    batch_size=32,
    optimiser="openai_adam",
    lr=6.25e-5,
    weight_decay=0.01,
    warmup=0.002,
    cooldown=1.0,
    checks=3,
    dropout=0.1,
    lm_weight=0.5,
    micro_batch_tokens=3072,
)


def _read(
    train: Source, valid: Source | None, options: Training, reading: Reading
) -> Labelled[Question]:
    questions = list(read_questions(train, reading, labels=True))
    return Labelled(
        name=name_of(train),
        train=labelled(questions),
        valid=None if valid is None else labelled(read_questions(valid, reading, labels=True)),
        facts={"examples": len(questions)},
        reading=reading,
        seed=options.seed,
    )


def _build(data: Labelled[Question], options: Training) -> Start[MultipleChoice]:
    is_gpt1, columns = options.recipe == "gpt1", columns_to_remember(data.reading)

    def make_task(backbone: Backbone) -> MultipleChoice:
        readout: Readout = "gpt1" if is_gpt1 else "paired" if backbone.is_encoder else "pooled"
        return MultipleChoice(backbone, readout=readout, window=options.context, columns=columns)

    choice = bases.Choice(bases.named(options, _BASE))
    changes = (lambda *_: GPT1_PLAN) if is_gpt1 else _with_few_layers_trained
    start = fine_tuning.build(choice, data, options, make_task, top=is_gpt1, changes=changes)
    if is_gpt1:
        return start
    return start._replace(plans=fine_tuning.with_all_rows(start.plans[0], data))


def _with_few_layers_trained(plan: Plan, backbone: Backbone) -> Plan:
    if backbone.is_encoder or not plan.freeze:
        return plan
    config = backbone.transformer.config
    trained = max(_MIN_TRAINED, round(_TRAINED_WEIGHTS * config.layers / config.block_weights))
    return replace(plan, freeze=max(plan.freeze, backbone.depth - trained))


def _export(_: MultipleChoice) -> NoReturn:
    raise InputError("A choose head cannot be exported: no head in transformers reads as it does.")


CHOOSE = TaskSpec(
    recipe_for=lambda *_: Recipe(_read, _build, fine_tuning.schedule),
    restore=MultipleChoice.restore,
    export=_export,
    zero_shot=lambda backbone, *_: MultipleChoice(backbone, readout="likelihood"),
)
