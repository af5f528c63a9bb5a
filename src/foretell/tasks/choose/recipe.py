"""Multiple choice: our defaults, and GPT-1's recipe."""

from foretell.files.columns import columns_to_remember
from foretell.files.tables import Source, name_of
from foretell.inference.windows import require_causal
from foretell.options import Reading, Training
from foretell.tasks import fine_tuning
from foretell.tasks.choose.model import MultipleChoice
from foretell.tasks.choose.records import labelled, read_questions
from foretell.tasks.splits import split_records
from foretell.training.job import Job, chosen_base
from foretell.training.plan import Budget, Plan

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


def prepare(train: Source, valid: Source | None, options: Training, reading: Reading) -> Job:
    base = chosen_base(options, fine_tuning.DEFAULT_BASE)
    everything = list(read_questions(train, reading, labels=True))
    held_out = None if valid is None else labelled(read_questions(valid, reading, labels=True))
    split = split_records(labelled(everything), held_out, options.seed, name_of(train))

    begun = fine_tuning.start(base, [question.text for question in split.train], options)
    require_causal(begun.transformer.config)
    as_gpt1 = options.recipe == "gpt1"
    if as_gpt1:
        begun = begun._replace(plan=GPT1_PLAN.adjusted(options))
    task = MultipleChoice(
        begun.transformer,
        begun.tokenizer,
        readout="gpt1" if as_gpt1 else "pooled",
        depth=fine_tuning.reading_depth(begun, options, top=as_gpt1),
        window=options.context,
        columns=columns_to_remember(reading),
    )
    return fine_tuning.job(task, begun, split, len(everything), options)
