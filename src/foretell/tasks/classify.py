"""Classification: one of several labels for a text or a pair.

Shapes: N texts, C classes, W width.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foretell.inference.windows import require_causal
from foretell.nn.transformer import Transformer
from foretell.options import Reading
from foretell.tasks.classes import Classes
from foretell.tasks.labelling import Prediction
from foretell.tasks.metrics import class_metrics, fit_temperature
from foretell.tasks.text.model import EncodedText, WholeText, worst_mistakes
from foretell.tasks.text.records import Text
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.objective import Metrics

USUAL_PROMPT = "Category:"  # which suits sentiment, topics and intents alike


class Classification(WholeText):
    name = "classify"

    def __init__(
        self, transformer: Transformer, tokenizer: Tokenizer, *, labels: list[str], **settings: Any
    ) -> None:
        super().__init__(transformer, tokenizer, outputs=len(labels), **settings)
        self.labels = labels
        self.class_weights: Tensor | None = None  # [C]

    def settings(self) -> dict[str, Any]:
        return {"labels": self.labels, **super().settings()}

    @torch.no_grad()
    def start_from_words(self, words: Sequence[str]) -> None:
        """Make each class's score the model's own logit for its word, coming after the cue."""
        require_causal(self.transformer.config)
        tokens = [self.tokenizer.encode(" " + word, continued=True) for word in words]
        matrix = self.transformer.output_matrix
        rows = torch.stack([matrix[torch.from_numpy(ids)].mean(dim=0) for ids in tokens])  # [C, W]
        # Common words are likelier whatever the text says. So remove the direction that the cue
        # gives with no text at all, after which no text favours no class.
        (bare,) = self.layout.trees([np.empty(0, dtype=np.int64)])
        (state,), _ = self.eval()._states([bare], [np.array([bare.size - 1])])
        direction = functional.normalize(state, dim=0)
        rows -= rows.mean(dim=0)
        self.head.weight.copy_(rows - torch.outer(rows @ direction, direction))

    def targets(self, texts: Sequence[Text], reading: Reading) -> list[int]:
        return Classes(self.labels).indices(texts)

    def loss(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Tensor:
        logits = torch.stack(list(outputs))  # [N, C]
        weights = None if self.class_weights is None else self.class_weights.to(logits)
        targets = _targets(examples).to(logits.device)
        return functional.cross_entropy(logits, targets, weights, reduction="sum")

    def calibrate(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> None:
        self.head.temperature.fill_(fit_temperature(torch.stack(list(outputs)), _targets(examples)))

    def metrics(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Metrics:
        temperature = float(self.head.temperature)
        logits, targets = torch.stack(list(outputs)) / temperature, _targets(examples)
        confidence, predicted = logits.softmax(dim=1).max(dim=1)
        mistakes = [
            mistake
            | {
                "label": self.labels[targets[index]],
                "predicted": self.labels[predicted[index]],
                "confidence": float(confidence[index]),
            }
            for index, mistake in worst_mistakes(
                confidence * (predicted != targets), examples
            ).items()
        ]
        return {
            "examples": len(examples),
            "loss": float(functional.cross_entropy(logits, targets)),
            **class_metrics(self.labels, targets.tolist(), predicted.tolist()),
            "temperature": temperature,
            "mistakes": mistakes,
        }

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        return metrics["accuracy" if self.class_weights is None else "macro_f1"], -metrics["loss"]

    def describe(self, item: Text, output: Tensor) -> Prediction:
        shares = (output / float(self.head.temperature)).softmax(dim=0).tolist()
        probabilities = dict(zip(self.labels, shares, strict=False))
        label = self.labels[output.argmax()] if shares else None
        columns = {
            "predicted_label": label,
            "confidence": max(shares, default=None),
            **{f"p_{name}": probabilities.get(name) for name in self.labels},
        }
        return Prediction(
            item.record.cells, {"label": label, "probabilities": probabilities}, columns
        )


def _targets(examples: Sequence[EncodedText]) -> Tensor:
    return torch.tensor([int(example.target) for example in examples])
