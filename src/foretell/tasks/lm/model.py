"""Language modelling: predict each next token."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from foretell.changes import recorded
from foretell.checks import check_number
from foretell.data.conversations import Conversation, holds_replies, prompts_of, read_conversations
from foretell.errors import InputError
from foretell.files.documents import Document, Documents
from foretell.files.tables import Source
from foretell.inference.next_tokens import NextTokens
from foretell.inference.scoring import Scorer
from foretell.inference.windows import (
    Window,
    read_windows,
    require_causal,
    score_windows,
    window_size,
)
from foretell.metrics.scores import Metrics, text_intervals
from foretell.models.backbone import Backbone
from foretell.nn.vocabulary import token_loss
from foretell.options import Reading
from foretell.runs.learned import fingerprint, seen_rows
from foretell.tasks.lm.survey import document_key
from foretell.tasks.replies.model import Replying, grouped, window_for
from foretell.training.objective import Objective


class LanguageModelling(Objective[Window]):
    name = "lm"

    def __init__(
        self,
        backbone: Backbone,
        *,
        lines: bool = False,
        text_column: Sequence[str] = (),
        reply_window: int | None = None,
    ) -> None:
        super().__init__(replace(backbone, depth=0, with_lm_loss=True))
        self.lines, self.text_column = lines, list(text_column)
        self.reply_window = reply_window  # that of a run on replies

    @classmethod
    def restore(cls, backbone: Backbone, stored: dict[str, Any]) -> "LanguageModelling":
        names = stored.keys() & {"lines", "text_column", "reply_window"}
        return cls(backbone, **{name: stored[name] for name in names})

    def settings(self) -> dict[str, Any]:
        return {"lines": self.lines, "text_column": self.text_column}

    def forward(self, examples: Sequence[Window]) -> dict[str, Tensor]:
        hidden, targets = read_windows(self.transformer, examples)
        weights = hidden.new_ones(len(targets))
        return {"loss": token_loss(hidden, self.transformer.output_matrix, targets, weights)}

    def totals(self, examples: Sequence[Window]) -> dict[str, float]:
        return {"loss": sum(window.size - window.skip for window in examples)}

    def infer(self, examples: Sequence[Window]) -> list[Tensor]:
        """Return each window's log-probability under the weights that are being trained."""
        windows = enumerate(examples)
        scored = score_windows(self.transformer.eval(), windows, NextTokens.transformer_log_probs)
        return [torch.tensor(log_probs.sum()) for _, log_probs in scored]

    def metrics(self, examples: Sequence[Window], outputs: Sequence[Tensor]) -> Metrics:
        return {"loss": -sum(map(float, outputs)) / self.totals(examples)["loss"]}

    def evaluate(
        self, source: Source, reading: Reading, window: int | None = None, stride: int | None = None
    ) -> Metrics:
        documents = self.documents(source, reading)
        if not holds_replies(documents):
            learned = list(map(self.has_learned, documents))
            measure = partial(self.evaluate_documents, window=window, stride=stride)
            return self._with_unseen(measure, documents, learned)
        config = self.transformer.config
        require_causal(config)
        check_number("context", window, least=1, whole=True)
        if stride is not None:
            raise InputError("--stride has no effect: a conversation is read whole. Leave it out.")
        records, tokenizer = read_conversations(documents), self.backbone.tokenizer
        least = window_size(config, window or self.reply_window)
        window = window or window_for(records, tokenizer, least, config.context)
        task = Replying(self.backbone, window)

        def is_learned(record: Conversation) -> bool:
            prompts = record.text, *prompts_of([record], [record])  # a run records either one
            return any(fingerprint(prompt, "lm") in self.learned for prompt in prompts)

        def measure_replies(kept: Sequence[Conversation]) -> Metrics:
            return task.evaluate(grouped(task.encode(kept)))

        return self._with_unseen(measure_replies, records, list(map(is_learned, records)))

    def has_learned(self, document: Document) -> bool:
        return document_key(document) in self.learned

    def documents(self, source: Source, reading: Reading, by_line: bool = False) -> Documents:
        return Documents(source, reading, lines=self.lines or by_line, remembered=self.text_column)

    def evaluate_documents(
        self, documents: Iterable[Document], window: int | None = None, stride: int | None = None
    ) -> Metrics:
        scorer = Scorer(self.transformer, self.backbone.tokenizer, window=window, stride=stride)
        scorer.add(documents, ends=self.lines)
        intervals = text_intervals(scorer.passages, scorer.score.bits_per_byte)
        metrics = {"examples": scorer.documents, **scorer.score.as_dict(), **intervals}
        if counts := self.transformer.counts:
            alone = replace(scorer.score, log_prob=scorer.transformer_log_prob)
            metrics |= {"transformer_perplexity": alone.perplexity, "counts_weight": counts.weight}
        return metrics

    def _with_unseen(
        self, measure: Callable[[Any], Metrics], rows: Any, learned: list[bool]
    ) -> Metrics:
        """Measure all rows and, if the model has learned from any, the others again."""
        metrics, rest = measure(rows), None
        if any(learned):
            others = [row for row, is_learned in zip(rows, learned, strict=True) if not is_learned]
            with recorded():  # apart, since the first pass has counted these changes
                rest = measure(others) if others else {"examples": 0}
        return metrics | seen_rows(sum(learned), rest, complete=self.learned.is_complete("lm"))
