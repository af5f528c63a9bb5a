"""A tagger: a linear head on each character's or word's state.

Shapes: U units, W width, O outputs for each unit, N choices, C options in each.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional

from foretell.data.tag.entities import Entity
from foretell.data.tag.records import Tagged
from foretell.inference.windows import window_size
from foretell.metrics.scores import Metrics, Ratio
from foretell.models.backbone import Backbone, Losses
from foretell.nn.batch import inference_tokens
from foretell.predict.gate import stored_gate
from foretell.predict.tag_metrics import (
    Gold,
    are_right,
    decode_all,
    spans_to_compare,
    tag_metrics,
    tag_ratio,
)
from foretell.predict.tagging import TagCodec
from foretell.runs.schema import Json
from foretell.runs.settings import TagSettings
from foretell.tasks.labelling import Labelling
from foretell.tasks.tag.balance import (
    ENOUGH_TO_CALIBRATE,
    fit_balance,
    fit_curve,
    fit_min_probability,
)
from foretell.tasks.tag.head import TagHead
from foretell.tokens.packed import Packed
from foretell.tokens.ragged import Ids
from foretell.tokens.tree import Tree, micro_batches

_ENOUGH_UNITS = 20_000  # to fit the balance on, which decodes them a dozen times


class EncodedSequence(NamedTuple):
    trees: list[Tree]  # its windows
    rows: list[Ids]  # for each window, the tokens [U, 1 or 2] that the head reads
    targets: list[int]
    item: Tagged
    split: Tagged  # the item in the units that the model tags
    spans: list[Entity]  # in units, if the head scores spans

    @property
    def gold(self) -> Gold:
        return Gold(self.split, self.targets, self.spans)

    @property
    def size(self) -> int:
        return sum(tree.size for tree in self.trees)


class Tagging(Labelling[Tagged, EncodedSequence]):
    name = "tag"
    head: TagHead
    balance: Tensor
    curve: Tensor
    min_probability: Tensor

    def __init__(self, backbone: Backbone, *, window: int | None = None, **settings: Any) -> None:
        """The keywords are the fields of `TagSettings`, and any `calibration`."""
        super().__init__(backbone)
        config, device = backbone.transformer.config, backbone.transformer.device
        own = msgspec.convert(settings | {"window": window_size(config, window)}, TagSettings)
        self._gate = stored_gate(settings)
        self._codec = self._codec_for(own)
        self.labels, self.metric = own.labels, self._codec.metric
        self.finds_entities = self._codec.decoder.finds_entities
        width = (1 + own.look_ahead) * config.width
        self.head = TagHead(width, own.outputs, factored=own.factored)
        # As buffers, these go with the weights that they were fitted to.
        self.register_buffer("balance", torch.tensor(own.balance, device=device))
        self.register_buffer("curve", torch.tensor(own.curve, device=device))
        min_probability = torch.tensor(own.min_probability, device=device)
        self.register_buffer("min_probability", min_probability, persistent=False)

    @classmethod
    def restore(cls, backbone: Backbone, stored: Json) -> "Tagging":
        return cls(backbone, **stored)

    @property
    def codec(self) -> TagCodec:
        """It follows the buffers, which change with each validation and each return to the best."""
        settings = replace(
            self._codec.settings,
            balance=float(self.balance),
            curve=tuple(self.curve.tolist()),
            min_probability=float(self.min_probability),
        )
        if settings != self._codec.settings:
            self._codec = self._codec_for(settings)
        return self._codec

    def _codec_for(self, settings: TagSettings) -> TagCodec:
        backbone = self.backbone
        return TagCodec(
            backbone.tokenizer,
            backbone.template,
            settings,
            is_encoder=backbone.is_encoder,
            gate=self._gate,
        )

    def balanced(self, logits: Tensor) -> Tensor:
        """Apply the fitted balance to logits [..., O]."""
        return logits - torch.from_numpy(self.codec.decoder.penalties).to(logits)

    def choices(self, logits: Tensor) -> Tensor:
        """As the decoder's `choices`, which turns one text's logits [U, O] into [N, C]."""
        if not (spans := self._codec.decoder.spans):
            return logits
        yes = spans.logits(logits.float(), functional.logsigmoid)
        return functional.pad(yes.reshape(-1, 1), (1, 0))

    def chosen(self, example: EncodedSequence) -> Tensor:
        return torch.from_numpy(example.gold.chosen(self._codec.decoder))  # [N]

    def start_from_counts(self, examples: Sequence[EncodedSequence]) -> None:
        if self._codec.decoder.spans:
            self.head.start_for_spans()
        else:
            self.head.start_from_counts([tag for example in examples for tag in example.targets])

    def examples(self, items: Sequence[Tagged], packed: Packed) -> list[EncodedSequence]:
        trees = packed.by_owner(packed.trees(), len(items))
        reads = packed.by_owner(packed.reads or [], len(items))
        golds = map(self.codec.gold, items)
        return [
            EncodedSequence(own_trees, own_reads, gold.targets, item, gold.split, gold.spans)
            for own_trees, own_reads, gold, item in zip(trees, reads, golds, items, strict=True)
        ]

    def _states(self, trees: Sequence[Tree], reads: Sequence[Ids]) -> tuple[Tensor, Losses]:
        """Return what the head reads [U, W or 2 W], and any other loss."""
        states, losses = self.backbone.states(trees, reads)
        if not (self.backbone.is_encoder and self.transformer.config.norm_place == "post"):
            states = self.backbone.normalised(states)
        return states.unflatten(0, (-1, reads[0].shape[1])).flatten(1), losses

    def states(self, examples: Sequence[EncodedSequence]) -> tuple[Tensor, list[int], Losses]:
        """Return what the head reads, each example's number of units, and any other loss."""
        trees = [tree for example in examples for tree in example.trees]
        states, losses = self._states(trees, [rows for each in examples for rows in each.rows])
        return states, [sum(map(len, example.rows)) for example in examples], losses

    def logits(self, packed: Packed) -> Tensor:
        states, _ = self._states(packed.trees(), list(packed.reads or []))
        return self.balanced(self.head(states))

    def outputs(self, examples: Sequence[EncodedSequence]) -> tuple[Sequence[Tensor], Losses]:
        states, sizes, losses = self.states(examples)
        logits = self.head(states)  # [U, O]
        return (logits if self.training else self.balanced(logits)).split(sizes), losses

    @torch.no_grad()
    def head_inputs(self, examples: Sequence[EncodedSequence]) -> Iterator[tuple[int, Tensor]]:
        """Yield each example's index and states [U, W], in no order."""
        for batch in micro_batches(examples, inference_tokens(self.eval().transformer.device)):
            states, sizes, _ = self.states([examples[index] for index in batch])
            yield from zip(batch, states.split(sizes), strict=True)

    def loss(self, examples: Sequence[EncodedSequence], outputs: Sequence[Tensor]) -> Tensor:
        logits = torch.cat(list(map(self.choices, outputs)))
        wanted = torch.cat(list(map(self.chosen, examples)))
        return functional.cross_entropy(logits, wanted.to(logits.device), reduction="sum")

    def totals(self, examples: Sequence[EncodedSequence]) -> dict[str, float]:
        return {
            "loss": sum(len(example.targets) for example in examples),
            "lm_loss": sum(len(example.trees) for example in examples),
        }

    def metrics(
        self,
        examples: Sequence[EncodedSequence],
        outputs: Sequence[Tensor],
        mistakes: int | None = None,
    ) -> Metrics:
        codec, arrays = self.codec, [output.numpy() for output in outputs]
        return tag_metrics(
            codec.decoder, _golds(examples), arrays, mistakes or codec.usual_mistakes
        )

    def replaces(self, later: Metrics, best: Metrics, *, trained: bool) -> bool:
        """A tagger is validated before its first step only in self-training, so it is trained."""
        return super().replaces(later, best, trained=True)

    def validate(self, examples: Sequence[EncodedSequence], outputs: Sequence[Tensor]) -> Metrics:
        if not (self.finds_entities and all(output.isfinite().all() for output in outputs)):
            return super().validate(examples, outputs)
        self.min_probability.zero_()  # it is fitted after the balance
        decoder, golds = self.codec.decoder, _golds(examples)
        plain = [decoder.unbalanced(output.numpy()) for output in outputs]
        some = 1 + bisect_left([*accumulate(map(len, plain))], _ENOUGH_UNITS)

        def ratio_with(balance: float) -> Ratio:
            penalties = decoder.penalties_for(balance)
            return tag_ratio(decoder, golds[:some], [logits - penalties for logits in plain[:some]])

        self.balance.fill_(fit_balance(ratio_with))
        if decoder.can_leave_out:
            self.min_probability.fill_(fit_min_probability(ratio_with(float(self.balance))))
        decoder = self.codec.decoder
        balanced = [logits - decoder.penalties for logits in plain]
        predicted = decode_all(decoder, golds, balanced)
        scores = np.concatenate([decoded.scores for decoded in predicted])
        right = are_right(*spans_to_compare(decoder, golds, predicted))
        self.curve.copy_(fit_curve(torch.from_numpy(scores), torch.from_numpy(right)))
        metrics = super().validate(examples, list(map(torch.from_numpy, balanced)))
        return metrics | {"calibrated": len(scores) >= ENOUGH_TO_CALIBRATE}


def _golds(examples: Sequence[EncodedSequence]) -> list[Gold]:
    return [example.gold for example in examples]
