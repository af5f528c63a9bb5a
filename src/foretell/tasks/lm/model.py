"""Language modelling: predict each next token."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from foretell.files.documents import Document, Documents
from foretell.files.tables import Source
from foretell.inference.scoring import Scorer
from foretell.inference.windows import Window, read_windows, score_windows
from foretell.models.backbone import Backbone
from foretell.nn.vocabulary import token_loss
from foretell.options import Reading
from foretell.training.objective import Metrics, Objective


class LanguageModelling(Objective[Window]):
    name = "lm"

    def __init__(
        self, backbone: Backbone, *, lines: bool = False, text_column: Sequence[str] = ()
    ) -> None:
        super().__init__(replace(backbone, depth=0, with_lm_loss=True))
        self.lines, self.text_column = lines, list(text_column)

    @classmethod
    def restore(cls, backbone: Backbone, stored: dict[str, Any]) -> "LanguageModelling":
        return cls(
            backbone, lines=stored.get("lines", False), text_column=stored.get("text_column", ())
        )

    def settings(self) -> dict[str, Any]:
        return {"lines": self.lines, "text_column": self.text_column}

    def forward(self, examples: Sequence[Window]) -> dict[str, Tensor]:
        hidden, targets = read_windows(self.transformer, examples)
        weights = hidden.new_ones(len(targets))
        return {"loss": token_loss(hidden, self.transformer.output_matrix, targets, weights)}

    def totals(self, examples: Sequence[Window]) -> dict[str, float]:
        return {"loss": sum(window.size - window.skip for window in examples)}

    def infer(self, examples: Sequence[Window]) -> list[Tensor]:
        """Return each window's log-probability."""
        scored = score_windows(self.transformer.eval(), enumerate(examples))
        return [torch.tensor(log_probs.sum()) for _, log_probs in scored]

    def metrics(self, examples: Sequence[Window], outputs: Sequence[Tensor]) -> Metrics:
        return {"loss": -sum(map(float, outputs)) / self.totals(examples)["loss"]}

    def evaluate(self, source: Source, reading: Reading, **windowing: int | None) -> Metrics:
        return self.evaluate_documents(self.documents(source, reading), **windowing)

    def documents(self, source: Source, reading: Reading, by_line: bool = False) -> Documents:
        return Documents(source, reading, lines=self.lines or by_line, remembered=self.text_column)

    def evaluate_documents(
        self, documents: Iterable[Document], window: int | None = None, stride: int | None = None
    ) -> Metrics:
        scorer = Scorer(self.transformer, self.backbone.tokenizer, window=window, stride=stride)
        scorer.add(documents, ends=self.lines)
        return {"examples": scorer.documents, **scorer.score.as_dict()}
