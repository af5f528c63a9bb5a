"""Language modelling: predict each next token."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foretell.files.documents import Document, Documents
from foretell.files.tables import Source
from foretell.inference.scoring import Scorer
from foretell.inference.windows import Window, read_windows, score_windows
from foretell.nn.transformer import Transformer
from foretell.nn.vocabulary import token_loss
from foretell.options import Reading
from foretell.tasks.lm.corpus import Corpus
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.objective import Metrics, Task


class LanguageModelling(Task[Window]):
    name = "lm"

    def __init__(
        self,
        transformer: Transformer,
        tokenizer: Tokenizer,
        *,
        lines: bool = False,
        text_column: Sequence[str] = (),
    ) -> None:
        super().__init__(transformer, tokenizer)
        self.lines, self.text_column = lines, tuple(text_column)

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
        scorer = Scorer(self.transformer, self.tokenizer, window=window, stride=stride)
        scorer.add(documents, ends=self.lines)
        return {"examples": scorer.documents, **scorer.score.as_dict()}


class CorpusWindows(Sequence[Window]):
    """Disjoint windows that cover a corpus. With `random`, long passages are cut somewhere new."""

    def __init__(
        self, corpus: Corpus, size: int, random: np.random.Generator | None = None
    ) -> None:
        firsts, lasts = corpus.spans[:, 0], corpus.spans[:, 1] - 1
        shifts = np.zeros_like(firsts)
        if random is not None:
            shifts = random.integers(size, size=len(firsts)) * (lasts - firsts > size)
        counts = -((firsts - shifts - lasts) // size)  # rounded up
        numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        starts = (firsts - shifts).repeat(counts) + numbers * size
        self._tokens = corpus.tokens
        self._stops = np.minimum(starts + size, lasts.repeat(counts)) + 1
        self._starts = np.maximum(starts, firsts.repeat(counts))

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Window:  # type: ignore[override]
        return Window(self._tokens[self._starts[index] : self._stops[index]])
