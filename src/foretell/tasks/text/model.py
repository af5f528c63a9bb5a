"""A linear head on an encoder's mean state, or on a decoder's last state after a prompt.

transformers' sequence classifiers can compute both, so these models can be exported.
An encoder's head may also read a table's other columns, as features that follow the state.
Shapes: N sequences, W width, F features, C outputs.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foretell.data.text.feature_columns import vectors
from foretell.data.text.records import Text
from foretell.files.columns import Columns
from foretell.inference.windows import require_causal, window_size
from foretell.metrics.scores import Metrics
from foretell.models.backbone import Backbone, Losses
from foretell.nn.block import make_norm
from foretell.options import Long
from foretell.predict.text import TextCodec, with_prompt
from foretell.runs.schema import Json
from foretell.runs.settings import FeatureColumn, TextSettings
from foretell.tasks.labelling import Labelling
from foretell.tasks.text.targets import Target, restore_target, row_weights
from foretell.tokens.packed import Packed
from foretell.tokens.tree import Tree

_DEFAULT_MAX_TOKENS = 512


class EncodedText(NamedTuple):
    trees: list[Tree]  # its windows, in each order of a pair; their outputs are averaged
    item: Text

    @property
    def size(self) -> int:
        return sum([len(tree.trunk) for tree in self.trees])


class Head(nn.Module):
    feature_weight: Tensor | None  # [C, F]; it stays as the probe fitted it, penalties and all

    def __init__(self, backbone: Backbone, target: Target, features: int) -> None:
        super().__init__()
        config, outputs = backbone.transformer.config, len(target.labels)
        unnormalised = backbone.depth < config.layers and config.norm_place == "pre"
        self.norm = make_norm(config) if unnormalised and not backbone.is_encoder else nn.Identity()
        self.weight = nn.Parameter(torch.zeros(outputs, config.width))
        # A decoder's head has no bias in transformers.
        self.bias = nn.Parameter(torch.zeros(outputs)) if backbone.is_encoder else None
        self.register_buffer("feature_weight", torch.zeros(outputs, features) if features else None)
        self.target = target

    @property
    def matrix(self) -> Tensor:
        """The weights [C, W + F] of all that it reads."""
        if self.feature_weight is None:
            return self.weight
        return torch.cat([self.weight, self.feature_weight], dim=1)

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):  # bf16 has only three digits
            return functional.linear(self.norm(states), self.matrix, self.bias)  # [N, C]


class TextModel(Labelling[Text, EncodedText]):
    head: Head

    def __init__(
        self,
        backbone: Backbone,
        target: Target,
        *,
        prompt: str = "",
        paired: bool | None = None,
        pair_order: Literal["fixed", "both"] = "fixed",
        max_tokens: int | None = None,
        long: Long = "head-tail",
        columns: Columns | None = None,
        features: tuple[FeatureColumn, ...] = (),
    ) -> None:
        super().__init__(backbone)
        config, template = backbone.transformer.config, backbone.template
        self.name, self.metric = target.task, target.metric
        self.head = Head(backbone, target, sum(column.width for column in features))
        asked = max_tokens or min(config.context, _DEFAULT_MAX_TOKENS)
        settings = TextSettings(
            prompt=prompt,
            paired=paired,
            pair_order=pair_order,
            max_tokens=window_size(config, asked, "--max-tokens"),
            long=long,
            columns=columns,
            features=features,
        )
        if not backbone.is_encoder:
            template = with_prompt(template, backbone.tokenizer, prompt)
        self._codec = TextCodec(backbone.tokenizer, template, target, settings)

    @classmethod
    def restore(cls, backbone: Backbone, stored: Json) -> "TextModel":
        settings = msgspec.convert(stored, TextSettings)
        return cls(backbone, restore_target(stored), **msgspec.structs.asdict(settings))

    @property
    def codec(self) -> TextCodec:
        return self._codec

    @property
    def target(self) -> Target:
        return self.head.target

    @torch.no_grad()
    def start_from_words(self, words: Sequence[str]) -> None:
        """Make each class's score the model's own logit for its word, coming after the prompt."""
        require_causal(self.transformer.config)
        tokens = [self.backbone.tokenizer.encode(" " + word, continued=True) for word in words]
        matrix = self.eval().transformer.output_matrix
        # [C, W], in fp32 even where the matrix is frozen in half precision
        rows = torch.stack([matrix[torch.from_numpy(ids)].float().mean(dim=0) for ids in tokens])
        # Common words are likelier whatever the text says. So remove the direction of the state
        # that the prompt gives with no text. An empty text then gives every class the same score.
        (state,), _ = self.backbone.pooled([self.codec.template.join(np.empty(0, dtype=np.int64))])
        direction = functional.normalize(state, dim=0)
        rows -= rows.mean(dim=0)
        self.head.weight.copy_(rows - torch.outer(rows @ direction, direction))

    def examples(self, items: Sequence[Text], packed: Packed) -> list[EncodedText]:
        return list(map(EncodedText, packed.by_owner(packed.trees(), len(items)), items))

    def logits(self, packed: Packed) -> Tensor:
        if not self.transformer.config.layers:
            return self.head(self.backbone.bag_means(packed.ids))
        states, _ = self.backbone.pooled(packed.trees())
        if packed.features is not None:
            states = torch.cat([states, torch.from_numpy(packed.features).to(states)], dim=1)
        return self.head(states)

    def with_features(self, states: Tensor, texts: Sequence[Text]) -> Tensor:
        """Return all that the head reads [N, W + F], given the state [N, W] of each text."""
        if not (columns := self.codec.settings.features):
            return states
        features = vectors([text.values for text in texts], columns)
        return torch.cat([states, torch.from_numpy(features).to(states)], dim=1)

    def outputs(self, examples: Sequence[EncodedText]) -> tuple[Sequence[Tensor], Losses]:
        states, losses = self.backbone.pooled(
            [tree for example in examples for tree in example.trees]
        )
        owners = [example.item for example in examples for _ in example.trees]
        outputs = self.head(self.with_features(states, owners))
        if len(outputs) == len(examples):  # each has one sequence
            return outputs.unbind(), losses
        by_example = outputs.split([len(example.trees) for example in examples])
        return [sequences.mean(dim=0) for sequences in by_example], losses

    def loss(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Tensor:
        stacked, texts = _stacked(outputs, examples)
        wanted = self.target.wanted(texts).to(stacked.device)
        return self.target.loss(stacked, wanted, row_weights(texts))

    def totals(self, examples: Sequence[EncodedText]) -> dict[str, float]:
        return {"loss": len(examples), "lm_loss": sum(len(example.trees) for example in examples)}

    def validate(self, examples: Sequence[EncodedText], outputs: Sequence[Tensor]) -> Metrics:
        self.target.calibrate(*_stacked(outputs, examples))
        return super().validate(examples, outputs)

    def selection_score(self, metrics: Metrics) -> tuple[float, ...]:
        return self.target.selection_score(metrics)


def _stacked(
    outputs: Sequence[Tensor], examples: Sequence[EncodedText]
) -> tuple[Tensor, list[Text]]:
    return torch.stack(list(outputs)), [example.item for example in examples]
