"""Tagging: a label for each character or word.

An encoder reads a word's first token. A decoder reads its last, which alone has seen all of it.
Shapes: U units, W width, C classes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foretell.checks import check_choice
from foretell.data.classes import Classes
from foretell.data.tag.entities import (
    Entity,
    Scheme,
    best_tags,
    entities,
    is_bio,
    span_metrics,
    span_types,
    spans_of,
)
from foretell.data.tag.records import Per, Tagged, in_pieces, read_sequences, with_conll_words
from foretell.data.tag.schemes import OUTSIDE, parse_tag
from foretell.data.tag.words import Grain, Span, tags_for
from foretell.errors import InputError
from foretell.files.columns import Columns
from foretell.files.tables import Record, Source, name_of
from foretell.inference.windows import window_size
from foretell.metrics.scores import (
    Shares,
    abstention_metrics,
    class_metrics,
    detection_metrics,
    intervals,
)
from foretell.models.backbone import Backbone, Losses
from foretell.nn.batch import Tree, inference_tokens, micro_batches
from foretell.options import Reading
from foretell.predict.tag_mistakes import worst_mistakes
from foretell.progress import warn
from foretell.runs.schema import Fields
from foretell.tasks.labelling import Labelling, Prediction, Unread
from foretell.tasks.tag.balance import (
    AS_IT_IS,
    ENOUGH_TO_CALIBRATE,
    calibrated,
    fit_balance,
    fit_curve,
)
from foretell.tasks.tag.head import TagHead
from foretell.tokens.tokenizer import Ids
from foretell.training.objective import Metrics

_SETTINGS = Fields("labels per look_ahead window overlap from_spans grain iob1 factored columns")
_ENOUGH_UNITS = 20_000  # to fit the balance on, which decodes them a dozen times


class EncodedSequence(NamedTuple):
    trees: list[Tree]  # its windows
    rows: list[Ids]  # for each window, the rows that the head reads, unit by unit
    targets: list[int]
    item: Tagged
    split: Tagged  # the item in the units that the model tags
    unread: Unread = Unread()

    @property
    def size(self) -> int:
        return sum(tree.size for tree in self.trees)

    @property
    def record(self) -> Record:
        return self.item.record


class Tagging(Labelling[Tagged, EncodedSequence]):
    name = "tag"
    head: TagHead
    balance: Tensor  # taken off the logit of "no entity", except in training
    curve: Tensor  # from the probability of an entity's least certain tag to its confidence

    def __init__(
        self,
        backbone: Backbone,
        *,
        labels: list[str],
        per: Per,
        look_ahead: bool = False,
        window: int | None = None,
        overlap: int = 0,
        from_spans: bool = False,
        grain: Grain = "words",
        iob1: bool = False,
        factored: bool = False,
        columns: Columns | None = None,
        balance: float = 0.0,
        curve: Sequence[float] = AS_IT_IS,
    ) -> None:
        """With `look_ahead`, the head also reads the next unit, unseen by a causal model.

        A window holds `overlap` tokens of context on each side of the units that it tags.
        """
        super().__init__(backbone, columns)
        config = backbone.transformer.config
        check_choice("A tagger's unit", per, Per)
        check_choice("A tagger's grain", grain, Grain)
        self.labels, self.per, self.look_ahead = labels, per, look_ahead
        self.overlap, self.finds_entities = max(0, overlap), is_bio(labels) or iob1
        self.from_spans, self.grain, self.iob1, self.factored = from_spans, grain, iob1, factored
        self.window = window_size(config, window)
        if self.window < 3:
            raise InputError("--context must be at least 3 for tag.")
        self.shortening = f"texts have a word of which only {self.window} tokens are read."
        self.metric = "entity_f1" if self.finds_entities else "accuracy"
        self._classes, self._template = Classes(labels), backbone.template
        self._scheme = Scheme(labels, iob1=iob1)
        self.head = TagHead((1 + look_ahead) * config.width, labels, factored=factored)
        # As buffers, these go with the weights that they were fitted to.
        device = backbone.transformer.device
        self.register_buffer("balance", torch.tensor(float(balance), device=device))
        self.register_buffer("curve", torch.tensor([*map(float, curve)], device=device))
        self._outside = torch.tensor([parse_tag(label) == OUTSIDE for label in labels]).float()

    @classmethod
    def restore(cls, backbone: Backbone, stored: dict[str, Any]) -> "Tagging":
        fitted = {name: stored[name] for name in ("balance", "curve") if name in stored}
        own = {name: it for name, it in stored.items() if name not in fitted}
        return cls(backbone, **_SETTINGS.keywords(own), **fitted)

    def settings(self) -> dict[str, Any]:
        fitted = {"balance": float(self.balance), "curve": self.curve.tolist()}
        return _SETTINGS.store(self) | fitted

    def balanced(self, logits: Tensor, balance: float | None = None) -> Tensor:
        """Apply the fitted balance, or another, to logits [..., C]."""
        return logits - self._outside.to(logits) * (
            float(self.balance) if balance is None else balance
        )

    def _unbalanced(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        return [self.balanced(it, -float(self.balance)) for it in outputs]

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Tagged]:
        return read_sequences(
            source,
            reading,
            labels=labels,
            per=self.per,
            remembered=self.columns,
            spans=self.from_spans,
        )

    def encode_labelled(self, source: Source, reading: Reading) -> list[EncodedSequence]:
        return self.encode(filled(self.read(source, reading, labels=True), source))

    def encode_one(self, item: Tagged) -> EncodedSequence:
        split, trees, rows = self._as_read(item), [], []
        room = self._template.room(self.window) - self.look_ahead
        whole = list(self._unit_tokens(split))
        units = [ids[:room] for ids in whole]
        unknown = bool(whole) and self.backbone.tokenizer.knows_none(np.concatenate(whole))
        unread = Unread(any(len(ids) > room for ids in whole), unknown)
        for held, tagged in _windows([len(ids) for ids in units], room, self.overlap):
            window = units[held] + [np.array([self.backbone.tokenizer.end])] * self.look_ahead
            trees.append(self._template.join(np.concatenate(window)))
            bounds = np.cumsum([len(self._template.start), *map(len, window)])
            read = bounds[:-1] if self.backbone.is_encoder else bounds[1:] - 1
            read = np.column_stack([read[:-1], read[1:]]) if self.look_ahead else read
            rows.append(read[tagged].ravel())
        targets = targets_of(split, self._classes, self._scheme if self.finds_entities else None)
        return EncodedSequence(trees, rows, targets, item, split, unread)

    def _as_read(self, item: Tagged) -> Tagged:
        """Split it as in training. CoNLL never has a comma that clings to a name."""
        if self.grain != "words":
            tagged = [Span(*it) for it in spans_of(item.labels, item.offsets)]
            return in_pieces(item, self.grain, item.spans or tagged)
        return with_conll_words(item) if self.finds_entities and not self.from_spans else item

    def _unit_tokens(self, item: Tagged) -> Iterator[Ids]:
        """Each unit is tokenised on its own, so that it has a row of its own."""
        end_before = None
        for unit, (start, end) in zip(item.units, item.offsets, strict=True):
            if self.from_spans and start == end_before:
                ids = self._attached_tokens(unit)
            else:
                spaced = " " + unit if self.per == "word" else unit
                ids = self.backbone.tokenizer.encode(spaced, continued=True)
            yield ids if len(ids) else np.array([self.backbone.tokenizer.end])
            end_before = end

    def _attached_tokens(self, word: str) -> Ids:
        """Some tokenizers put a space before any text, so let the word follow something."""
        tokenizer, lead = self.backbone.tokenizer, "," if word[:1].isalnum() else "a"
        before, after = np.split(
            tokenizer.encode(lead + word), [len(own := tokenizer.encode(lead))]
        )
        if not len(after) or not np.array_equal(before, own):  # the two have merged
            return tokenizer.encode(word)
        return after

    def states(self, examples: Sequence[EncodedSequence]) -> tuple[Tensor, list[int], Losses]:
        """Return what the head reads [U, W], each example's number of units, and any other loss."""
        trees = [tree for example in examples for tree in example.trees]
        states, losses = self.backbone.states(trees, [rows for it in examples for rows in it.rows])
        reads = 1 + self.look_ahead
        if not (self.backbone.is_encoder and self.transformer.config.norm_place == "post"):
            states = self.backbone.normalised(states)
        sizes = [sum(map(len, it.rows)) // reads for it in examples]
        return states.unflatten(0, (-1, reads)).flatten(1), sizes, losses

    def outputs(self, examples: Sequence[EncodedSequence]) -> tuple[Sequence[Tensor], Losses]:
        states, sizes, losses = self.states(examples)
        logits = self.head(states)  # [U, C]
        return (logits if self.training else self.balanced(logits)).split(sizes), losses

    @torch.no_grad()
    def head_inputs(self, examples: Sequence[EncodedSequence]) -> Iterator[tuple[int, Tensor]]:
        """Yield each example's index and states [U, W], in no order."""
        for batch in micro_batches(examples, inference_tokens(self.eval().transformer.device)):
            states, sizes, _ = self.states([examples[at] for at in batch])
            yield from zip(batch, states.split(sizes), strict=True)

    def windows(self, example: EncodedSequence) -> list[EncodedSequence]:
        each = zip(example.trees, example.rows, strict=True)
        return [example._replace(trees=[tree], rows=[rows]) for tree, rows in each] or [example]

    def loss(self, examples: Sequence[EncodedSequence], outputs: Sequence[Tensor]) -> Tensor:
        logits = torch.cat(list(outputs))
        wanted = torch.tensor([index for it in examples for index in it.targets])
        return functional.cross_entropy(logits, wanted.to(logits.device), reduction="sum")

    def totals(self, examples: Sequence[EncodedSequence]) -> dict[str, float]:
        return {
            "loss": sum(len(example.targets) for example in examples),
            "lm_loss": sum(len(example.trees) for example in examples),
        }

    def validate(self, examples: Sequence[EncodedSequence], outputs: Sequence[Tensor]) -> Metrics:
        if self.finds_entities and all(it.isfinite().all() for it in outputs):
            plain = self._unbalanced(outputs)
            some = 1 + bisect_left([*accumulate(map(len, plain))], _ENOUGH_UNITS)

            def shares_with(balance: float) -> Shares:
                return self.shares(
                    examples[:some], [self.balanced(it, balance) for it in plain[:some]]
                )

            self.balance.fill_(balance := fit_balance(shares_with))
            outputs = [self.balanced(it, balance) for it in plain]
            predicted = list(map(self._best, outputs))
            least = torch.cat(list(map(self._least_certain, predicted, outputs)))
            self.curve.copy_(fit_curve(least, _right(*self._to_compare(examples, predicted))))
            is_calibrated = len(least) >= ENOUGH_TO_CALIBRATE
            return super().validate(examples, outputs) | {"calibrated": is_calibrated}
        return super().validate(examples, outputs)

    def metrics(
        self, examples: Sequence[EncodedSequence], outputs: Sequence[Tensor], mistakes: int = 20
    ) -> Metrics:
        items, predicted = [it.split for it in examples], [self._best(it) for it in outputs]
        wanted = [index for example in examples for index in example.targets]
        guessed = [index for tags in predicted for index in tags]
        metrics: Metrics = {
            "examples": len(examples),
            "loss": float(self.loss(examples, self._unbalanced(outputs)))
            / self.totals(examples)["loss"],
        }
        true, found = self._to_compare(examples, predicted)
        if self.finds_entities:
            metrics |= {**span_metrics(true, found), "entity_types": span_types(true, found)}
            confidence = torch.cat(list(map(self._confidences, predicted, outputs)))
            thresholds = detection_metrics(confidence, _right(true, found), sum(map(len, true)))
        else:  # each unit is a span, and only the wrong ones are worth marking
            true, found = list(map(_without, true, found)), list(map(_without, found, true))
            confidence = torch.cat(list(outputs)).softmax(dim=1).amax(dim=1)
            thresholds = abstention_metrics(
                confidence, torch.tensor(wanted) == torch.tensor(guessed)
            )
        return {
            **metrics,
            **class_metrics(self.labels, wanted, guessed, list(map(len, predicted))),
            **intervals(self.shares(examples, outputs)),
            **thresholds,
            "mistakes": worst_mistakes(items, true, found, mistakes),
        }

    def shares(self, examples: Sequence[EncodedSequence], outputs: Sequence[Tensor]) -> Shares:
        # Where each unit is a span, F1 is accuracy.
        pairs = list(zip(*self._to_compare(examples, list(map(self._best, outputs))), strict=True))
        parts = torch.tensor([2 * len({*true} & {*found}) for true, found in pairs])
        wholes = torch.tensor([len(true) + len(found) for true, found in pairs])
        return Shares("entity_f1" if self.finds_entities else "accuracy", parts, wholes)

    def _to_compare(
        self, examples: Sequence[EncodedSequence], predicted: Sequence[list[int]]
    ) -> tuple[list[list[Entity]], list[list[Entity]]]:
        """Return the true and the predicted entities, or else each unit with its label.

        Entities are compared by their characters, so a span that cuts a unit is never found.
        """
        items = [example.split for example in examples]
        if not self.finds_entities:
            wanted = [example.targets for example in examples]
            return list(map(self._units, wanted, items)), list(map(self._units, predicted, items))
        true = [self._scheme.spelled(it.spans or spans_of(it.labels, it.offsets)) for it in items]
        return true, list(map(self._spans, predicted, items))

    def describe(self, item: Tagged, output: Tensor) -> Prediction:
        best, least = self._best(output) if item.units else [], self.threshold or 0
        labels = [self.labels[at] for at in best]
        added: dict[str, Any] = {}
        if self.finds_entities:
            read = self._as_read(item)
            item = read if self.from_spans and item.from_spans else item
            found = self._entities(read, best, output)
            added["entities"] = [it for it in found if not it["confidence"] < least]
            if read.offsets != item.offsets:  # `labels` go with `tokens`, which are split less
                spans = (Span(*it) for it in self._spans(best, read))
                labels = self._scheme.retagged(tags_for(spans, item.offsets))
            dropped = (Span(it["start"], it["end"], "") for it in found if it["confidence"] < least)
            unsure = [tag != "O" for tag in tags_for(dropped, item.offsets)]
        else:
            unsure = (output.softmax(dim=1).amax(dim=1) < least).tolist() if best else []
        given = [None if out else label for label, out in zip(labels, unsure, strict=True)]
        as_text = self.per == "character" and all(len(label) == 1 for label in self.labels)
        columns = {"predicted_labels": "".join(labels) if as_text and not least else given}
        columns |= {f"predicted_{name}": value for name, value in added.items()}
        result = {"tokens": item.units, "labels": given, **added}
        return Prediction(item.record.cells, result, columns)

    def _best(self, logits: Tensor) -> list[int]:
        return best_tags(self.labels, logits.log_softmax(dim=1).numpy(), iob1=self.iob1)

    def _spans(self, tags: Sequence[int], item: Tagged) -> list[Entity]:
        return self._scheme.spelled(spans_of([self.labels[at] for at in tags], item.offsets))

    def _units(self, tags: Sequence[int], item: Tagged) -> list[Entity]:
        return [(*span, self.labels[at]) for span, at in zip(item.offsets, tags, strict=True)]

    def _least_certain(self, tags: list[int], logits: Tensor) -> Tensor:
        """Return the probability of each entity's least certain tag."""
        shares = logits.softmax(dim=1)[range(len(tags)), tags].tolist() if tags else []
        units = entities([self.labels[at] for at in tags])
        return torch.tensor(
            [min(shares[first:stop]) for first, stop, _ in units], dtype=torch.float64
        )

    def _confidences(self, tags: list[int], logits: Tensor) -> Tensor:
        return calibrated(self._least_certain(tags, logits), self.curve.cpu())

    def _entities(self, item: Tagged, tags: list[int], logits: Tensor) -> list[dict[str, Any]]:
        found = zip(self._spans(tags, item), self._confidences(tags, logits).tolist(), strict=True)
        return [
            {
                "start": start,
                "end": end,
                "text": item.raw[start:end],
                "label": label,
                "confidence": it,
            }
            for (start, end, label), it in found
        ]


def targets_of(item: Tagged, classes: Classes, scheme: Scheme | None) -> list[int]:
    """Return the index of each unit's label. With a `scheme`, its tags may follow any other."""
    labels = item.labels
    if scheme:
        labels = scheme.retagged(labels, drop_unknown=item.from_spans)
        for kind in scheme.unknown(span.label for span in item.spans or ()):
            warn(f"Training had no {kind[:80]!r} span, so each one counts as missed.")
    return [classes.index(label, item.record.where) for label in labels]


def _right(true: Sequence[list[Entity]], found: Sequence[list[Entity]]) -> Tensor:
    """Return whether each entity that was found is a true one."""
    known = zip(map(set, true), found, strict=True)
    return torch.tensor([it in marked for marked, row in known for it in row], dtype=torch.bool)


def _without(spans: list[Entity], others: list[Entity]) -> list[Entity]:
    return sorted({*spans} - {*others})


def _windows(sizes: Sequence[int], room: int, overlap: int) -> Iterator[tuple[slice, slice]]:
    """Yield the whole units that each window holds, and which of those it tags."""
    bounds, done = list(accumulate(sizes, initial=0)), 0
    while done < len(sizes):
        first = bisect_left(bounds, max(bounds[done] - overlap, bounds[done + 1] - room))
        last = stop = bisect_right(bounds, bounds[first] + room) - 1
        if last < len(sizes):
            stop = max(done + 1, bisect_right(bounds, bounds[last] - overlap) - 1)
        yield slice(first, last), slice(done - first, stop - first)
        done = stop


def filled(sequences: Iterable[Tagged], source: Source) -> list[Tagged]:
    if kept := [sequence for sequence in sequences if sequence.units]:
        return kept
    raise InputError(f"{name_of(source)} has nothing to tag: every text is empty.")
