"""What training on replies does otherwise than training on text: its split, batches and plan."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from foretell.checks import refuse
from foretell.files.documents import Documents
from foretell.inference.windows import window_size
from foretell.models.backbone import Backbone
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.tasks import scratch
from foretell.tasks.lm.corpus import Corpus
from foretell.tasks.replies.conversations import Conversation, read_conversations, split_by_prompt
from foretell.tasks.replies.model import MOST_BRANCHES, Group, Replying, grouped, laid_out
from foretell.tasks.spec import Start
from foretell.tasks.splits import Labelled, Split
from foretell.tokens.chat import PLAIN_WORDS, ChatTemplate, plain_chat
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.job import Job
from foretell.training.loop import Stage
from foretell.training.plan import Budget, Plan

_BATCH = 4, 16  # the fewest and most records
_STEPS, _MOST_EPOCHS = 300, 3  # to aim for, when no budget is given
_MOST_TIMED_EPOCHS = 12
_LONGEST_CONTEXT = 1024  # of a new model, unless --context says otherwise
_CHECKED_RECORDS, _MOST_CHECKS = 200, 6


@dataclass(kw_only=True)
class Replies(Labelled[Conversation]):
    _groups: list[Group] = field(default_factory=list)

    @classmethod
    def read(
        cls, train: Documents, valid: Documents | None, options: Training, reading: Reading
    ) -> "Replies":
        refuse(options, ["lines"], f"is for plain text, and {train.name} holds replies. Give text")
        records = read_conversations(train)
        if all(it.messages[0]["role"] == "system" for it in records):
            notify("Every record has a system message. Give it to generate and chat as --system.")
        data = cls(
            name=train.name,
            train=records,
            valid=read_conversations(valid) if valid else None,
            facts={},
            reading=reading,
            seed=options.seed,
        )
        data.facts["examples"] = len(data.split.train)  # which may fail, so before a model loads
        return data

    @cached_property
    def split(self) -> Split[Conversation]:
        if self.valid is None:
            return split_by_prompt(self.train, self.seed, self.name)
        return super().split

    def new_tokenizer(self, options: Training) -> Tokenizer:
        texts = [PLAIN_WORDS, *(it["content"] for each in self.train for it in each.messages)]
        return scratch.make_tokenizer(texts, sum(map(len, texts)), options)

    def for_sizing(self, tokenizer: Tokenizer, options: Training) -> tuple[Corpus, Training]:
        """Return the records as lines of text, and options whose context holds the longest."""
        window = options.context or _LONGEST_CONTEXT
        rows = [it.tokens for it in laid_out(self.split.train, ChatTemplate(tokenizer), window)]
        lengths = np.array([len(row) or window for row in rows])
        stops = lengths.cumsum()
        corpus = Corpus(
            np.resize(np.concatenate(rows), stops[-1]), np.c_[stops - lengths, stops], 0
        )
        roomy = min(window, 64 * (int(lengths.max() * 1.25) // 64 + 1))
        return corpus, replace(options, context=options.context or roomy, lines=True)

    def budget_and_batch(self, options: Training) -> tuple[Budget, int]:
        """For fine-tuning. Few records take smaller batches and more epochs."""
        records = len(self.split.train)
        batch = options.batch_size or int(np.clip(records // 32, *_BATCH))
        epochs = int(np.clip(round(_STEPS * batch / records), 1, _MOST_EPOCHS))
        budget = Budget.asked(options) or Budget(epochs=epochs)
        if budget.seconds:
            budget = replace(budget, epochs=_MOST_TIMED_EPOCHS)
        return budget, batch

    def start(self, backbone: Backbone, plan: Plan, base: str | None, options: Training) -> Start:
        """The plan's batch is in records. The loop counts groups, so convert it."""
        tokenizer, config = backbone.tokenizer, backbone.transformer.config
        if tokenizer.chat is None:
            notify("The model has no chat template, so it learns the plain layout.")
            tokenizer.chat = plain_chat(tokenizer)
        tokenizer.other_ends = [it for it in ChatTemplate(tokenizer).ends if it != tokenizer.end]
        task = Replying(backbone, window_size(config, options.context) if base else config.context)
        groups, records = self._grouped(task, plan.batch_size), plan.batch_size
        size = max(1, round(records * len(groups) / sum(len(it.members) for it in groups)))
        plan = replace(plan, batch_size=size, window=task.window)
        return Start(task, plan, base, {"batch_records": records})

    def job(self, start: Start) -> Job:
        plan = start.plan
        task = Replying(start.task.backbone, plan.window or start.task.transformer.config.context)
        groups = self._grouped(task, start.choices.get("batch_records", plan.batch_size))
        valid = grouped(task.encode(self.split.valid))
        sample = valid[:: max(1, len(self.split.valid) // _CHECKED_RECORDS)]
        tokens, checked = (sum(it.size for it in each) for each in (groups, sample))
        batch_tokens = plan.batch_size * tokens // len(groups)
        planned = scratch.planned_tokens(task.transformer.config, plan.budget, tokens, batch_tokens)
        checks = int(np.clip(planned / 5 / checked, 1, _MOST_CHECKS))  # a few percent of the work
        return Job(
            stages=[Stage(task, lambda _: groups, sample, replace(plan, checks=checks))],
            base=start.base,
            checksums=self.checksums,
            facts=self.facts,
            specimen=self.split.valid[0].text,
            evaluate=lambda: task.evaluate(valid),
            choices=start.choices,
        )

    def _grouped(self, task: Replying, batch_records: int) -> list[Group]:
        """Tokenise the training records, the first time only."""
        most = min(batch_records, MOST_BRANCHES)
        self._groups = self._groups or grouped(task.encode(self.split.train), most)
        return self._groups
