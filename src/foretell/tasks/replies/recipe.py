"""The recipe for prompts and replies: their split, their context, and batches of whole records."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from foretell.checks import refuse
from foretell.data.conversations import Conversation, prompts_of, read_conversations
from foretell.data.splits import Labelled, Split
from foretell.files.documents import Documents
from foretell.files.tables import Source
from foretell.inference.windows import window_size
from foretell.metrics.scores import Metrics
from foretell.models.backbone import Backbone
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.runs.learned import fingerprint
from foretell.runs.schema import Decisions
from foretell.tasks import bases, next_token, scratch
from foretell.tasks.replies.model import (
    MAX_BRANCHES,
    Group,
    Replying,
    grouped,
    transcripts_of,
    window_for,
)
from foretell.tasks.spec import Recipe, Start
from foretell.tokens.chat import PLAIN_WORDS, ChatTemplate, plain_chat
from foretell.training.job import Job
from foretell.training.loop import Stage
from foretell.training.plan import Budget, Plan
from foretell.training.validation_time import sample_of_fraction

_BATCH = 4, 16  # the fewest and most records
_STEPS, _MAX_EPOCHS = 300, 3  # to aim for, when no budget is given
_LONGEST_CONTEXT = 8192  # of a new model, unless --context says otherwise
_CHECKED_RECORDS, _MAX_CHECKS = 200, 6


@dataclass(kw_only=True)
class _Data(Labelled[Conversation]):
    is_timed: bool  # whether --time was given, which covers validation too
    _grouped: list[list[Group]] = field(default_factory=list)

    def keys(self, items: Sequence[Conversation]) -> list[int]:
        """All replies to one prompt are copies of each other."""
        return [fingerprint(prompt, self.past.task) for prompt in prompts_of(items, self.train)]

    def _groups(self) -> Sequence[int]:
        if self.past.copies_together:
            return self.keys(self.train)
        return list(map(hash, prompts_of(self.train, self.train)))

    @cached_property
    def split(self) -> Split[Conversation]:
        places = {id(record): index for index, record in enumerate(self.train + (self.valid or []))}
        return Split(
            *(sorted(part, key=lambda record: places[id(record)]) for part in super().split)
        )

    def groups(self, task: Replying, batch_records: int) -> list[list[Group]]:
        """Tokenise the training and the validation records, the first time only."""
        train, valid = self.split
        self._grouped = self._grouped or [
            grouped(task.encode(train), min(batch_records, MAX_BRANCHES)),
            grouped(task.encode(valid)) if valid else [],
        ]
        return self._grouped


def _read(train: Source, valid: Source | None, options: Training, reading: Reading) -> _Data:
    bases.named(options, default=None)  # which refuses options that conflict
    documents = Documents(train, reading)
    refuse(options, ["lines"], f"is for plain text, and {documents.name} holds replies. Give text")
    records = read_conversations(documents)
    if all(record.messages[0]["role"] == "system" for record in records):
        notify("Every record has a system message. Give it to generate and chat as --system.")
    return _Data(
        name=documents.name,
        train=records,
        valid=None if valid is None else read_conversations(Documents(valid, reading)),
        facts={},
        reading=reading,
        seed=options.seed,
        is_timed=bool(options.seconds),
    )


def _build(data: _Data, options: Training) -> Start[Replying]:
    records = data.split.train
    if base := bases.named(options, default=None):
        backbone = next_token.loaded(base, [record.text for record in records], options)
        plan = _plan_for(backbone, data.split, options)
    else:
        backbone, plan = _from_scratch(data, options)
    plan, tokenizer = plan.adjusted(options), backbone.tokenizer
    if tokenizer.chat is None:
        notify("The model has no chat template, so it learns the plain layout.")
        tokenizer.chat = plain_chat(tokenizer)
    tokenizer.other_ends = [
        token for token in ChatTemplate(tokenizer).ends if token != tokenizer.end
    ]
    task = Replying(backbone, plan.window or backbone.transformer.config.context)

    # So far the batch is in records, but the loop counts groups of them.
    batch_records = plan.batch_size
    groups, valid = data.groups(task, batch_records)
    members = sum(len(group.members) for group in groups)
    size = max(1, round(batch_records * len(groups) / members))
    tokens = sum(group.size for group in groups)
    checked = sum(group.size for group in _sample(valid))
    config, batch_tokens = task.transformer.config, size * tokens // len(groups)
    planned = scratch.planned_tokens(config, plan.budget, tokens, batch_tokens)
    # Validation is to take a small part of the work.
    checks = int(np.clip(planned / 5 / max(1, checked), 1, _MAX_CHECKS))
    plan = replace(plan, batch_size=size, window=task.window, checks=checks)
    return Start(task, [plan], base, Decisions(batch_records=batch_records))


def _plan_for(backbone: Backbone, split: Split[Conversation], options: Training) -> Plan:
    """For a trained model. Few records take smaller batches and more epochs."""
    records = len(split.train)
    batch = options.batch_size or int(np.clip(records // 32, *_BATCH))
    epochs = int(np.clip(round(_STEPS * batch / records), 1, _MAX_EPOCHS))
    budget, config = Budget.asked(options) or Budget(epochs=epochs), backbone.transformer.config
    if budget.seconds:
        budget = replace(budget, epochs=next_token.MAX_EPOCHS_OF_EXAMPLES)
    window = window_size(config, options.context)
    if not options.context and window < config.context:  # no conversation is ever cut
        window = window_for(split.train + split.valid, backbone.tokenizer, window, config.context)
    return next_token.plan_for(config, budget, batch, window)


def _from_scratch(data: _Data, options: Training) -> tuple[Backbone, Plan]:
    """The context holds the longest record, with room to spare."""
    messages = (message for record in data.train for message in record.messages)
    texts = [PLAIN_WORDS, *(message["content"] for message in messages)]
    tokenizer = scratch.make_tokenizer(texts, sum(map(len, texts)), options)
    lengths = [
        len(transcript.tokens) for _, transcript in transcripts_of(data.split.train, tokenizer)
    ]
    longest = window_for(data.split.valid, tokenizer, max(lengths), _LONGEST_CONTEXT)
    roomy = min(_LONGEST_CONTEXT, 64 * (int(longest * 1.25) // 64 + 1))
    sizing = replace(options, context=options.context or roomy, lines=True)
    return next_token.from_scratch(tokenizer, sum(lengths) - len(lengths), len(lengths), sizing)


def _schedule(start: Start[Replying], data: _Data) -> Job:
    (plan,), backbone = start.plans, start.task.backbone
    task = Replying(backbone, plan.window or backbone.transformer.config.context)
    task.learned = data.learned(data.split.train)
    groups, valid = data.groups(task, start.decisions.batch_records or plan.batch_size)

    def evaluate(fraction: float) -> Metrics:
        chosen = sample_of_fraction(valid, fraction, fewest=1)
        if len(chosen) == len(valid):
            return task.evaluate(valid)
        return task.evaluate(chosen) | {"sampled_from": sum(len(group.members) for group in valid)}

    stage = Stage(
        task,
        lambda _: groups,
        _sample(valid),
        plan,
        validates_in_time=data.is_timed,
        final_tokens=sum(group.size for group in valid),
    )
    return Job(
        stages=[stage],
        base=start.base,
        decisions=start.decisions,
        checksums=data.checksums,
        facts={"examples": len(data.split.train)},
        sample_text=(data.split.valid or data.train)[0].text,
        validated_on=data.validated_on,
        rows=len(data.split.train),
        evaluate=evaluate if valid else None,
    )


def _sample(valid: list[Group]) -> list[Group]:
    return valid[:: max(1, sum(len(group.members) for group in valid) // _CHECKED_RECORDS)]


REPLIES = Recipe(_read, _build, _schedule)
