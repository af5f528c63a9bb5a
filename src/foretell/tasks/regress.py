"""Regression: a number for a text or a pair. The model learns it in standard deviations."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from foretell.nn.transformer import Transformer
from foretell.options import Reading
from foretell.tasks.labelling import Prediction
from foretell.tasks.metrics import correlations
from foretell.tasks.text.model import EncodedText, WholeText, worst_mistakes
from foretell.tasks.text.numbers import read_numbers
from foretell.tasks.text.records import Text
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.objective import Metrics


class Regression(WholeText):
    name = "regress"

    def __init__(
        self,
        transformer: Transformer,
        tokenizer: Tokenizer,
        *,
        mean: float,
        deviation: float,
        decimal: Literal["point", "comma"] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(transformer, tokenizer, outputs=1, **settings)
        self.mean, self.deviation, self.decimal = mean, deviation, decimal

    def settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("mean", "deviation", "decimal")}
        return own | super().settings()

    def targets(self, texts: Sequence[Text], reading: Reading) -> list[float]:
        return read_numbers(texts, reading, self.decimal)

    def loss(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Tensor:
        predicted = torch.cat(list(outputs))
        wanted = predicted.new_tensor([(it.target - self.mean) / self.deviation for it in examples])
        return (predicted - wanted).square().sum()

    def metrics(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Metrics:
        predicted = self.mean + self.deviation * torch.cat(list(outputs))
        wanted = predicted.new_tensor([example.target for example in examples])
        errors = (predicted - wanted).abs()
        return {
            "examples": len(examples),
            "loss": float(self.loss(examples, outputs)) / len(examples),
            **correlations(wanted.numpy(), predicted.numpy()),
            "rmse": float(errors.square().mean().sqrt()),
            "mae": float(errors.mean()),
            "mistakes": [
                mistake | {"label": float(wanted[index]), "predicted": float(predicted[index])}
                for index, mistake in worst_mistakes(errors, examples).items()
            ],
        }

    def describe(self, item: Text, output: Tensor) -> Prediction:
        value = self.mean + self.deviation * float(output) if len(output) else None
        return Prediction(item.record.cells, {"value": value}, {"predicted_value": value})
