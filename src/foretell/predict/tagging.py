"""The codec of tagging: a label for each character or word.

An encoder reads a word's first token. A decoder reads its last, which alone has seen all of it.
Shapes: U units.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from foretell.data.classes import Classes
from foretell.data.tag.entities import Scheme, entities
from foretell.data.tag.levels import by_level, outermost
from foretell.data.tag.records import Tagged, filled, in_pieces, read_sequences, with_conll_words
from foretell.data.tag.words import Span, tags_for
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.metrics.intervals import Values
from foretell.metrics.scores import Metrics, Ratio
from foretell.options import Reading
from foretell.predict.answers import AddedColumns, Answers, Missed, as_objects
from foretell.predict.arrays import Objects, softmax
from foretell.predict.codec import Codec, Outputs, Tokenised
from foretell.predict.detections import Detections
from foretell.predict.gate import Gate
from foretell.predict.results import Entity
from foretell.predict.tag_decoder import TagDecoder
from foretell.predict.tag_metrics import Gold, tag_detections, tag_metrics, tag_ratio
from foretell.progress import warn
from foretell.runs.schema import Json
from foretell.runs.settings import TagSettings
from foretell.tokens.packed import Packed
from foretell.tokens.ragged import Ids
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import Tokenizer
from foretell.tokens.tree import Tree


class TaggedRow(NamedTuple):
    tokens: list[str]
    labels: list[str | None]  # None below the threshold
    entities: list[Entity]


class TagCodec(Codec[Tagged, Tagged]):
    task, usual_mistakes = "tag", 20

    def __init__(
        self,
        tokenizer: Tokenizer,
        template: Template,
        settings: TagSettings,
        *,
        is_encoder: bool,
        gate: Gate | None = None,
    ) -> None:
        if settings.window < 3:
            raise InputError("--context must be at least 3 for tag.")
        self.tokenizer, self._template, self._is_encoder = tokenizer, template, is_encoder
        self.settings, self.decoder = settings, TagDecoder(settings)
        self.columns, self.window = settings.columns, settings.window
        self.metric = self.decoder.metric
        self.shortening = f"texts have a word of which only {self.window} tokens are read."
        self._classes = Classes(settings.labels)
        self.gate = gate  # no part of `settings`, so a model that is trained further has none

    def use_threshold(self, threshold: float) -> None:
        """Measure as if `decode` were given it."""
        self.gate = Gate(threshold)

    def stored(self) -> Json:
        return msgspec.to_builtins(self.settings) | {"curve": list(self.settings.curve)}

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Tagged]:
        return read_sequences(
            source,
            reading,
            labels=labels,
            per=self.settings.per,
            remembered=self.columns,
            spans=self.settings.from_spans,
        )

    def labelled(self, source: Source, reading: Reading) -> list[Tagged]:
        items = filled(self.read(source, reading, labels=True), source)
        for item in items:
            self.gold(item)
        return items

    def inputs(self, items: Sequence[Tagged]) -> Sequence[Tagged]:
        return items

    def gold(self, item: Tagged) -> Gold:
        split = self._as_read(item)
        scheme = self.decoder.scheme if self.decoder.finds_entities else None
        levels = by_level(split.entities) if self.decoder.spans else []
        tags = (tags_for(level, split.offsets) for level in levels)
        known = (self.decoder.scheme.retagged(level, drop_unknown=True) for level in tags)
        spans = [span for level in known for span in entities(level)]
        return Gold(split, targets_of(split, self._classes, scheme), spans)

    def _as_read(self, item: Tagged) -> Tagged:
        """Split it as in training. CoNLL never has a comma that clings to a name."""
        if self.settings.grain != "words":
            return in_pieces(item, self.settings.grain, item.entities)
        from_conll = self.decoder.finds_entities and not self.settings.from_spans
        return with_conll_words(item) if from_conll else item

    def encode(self, inputs: Sequence[Tagged]) -> Tokenised[Tagged]:
        missed = Missed(np.zeros(len(inputs), bool), np.zeros(len(inputs), bool))
        room = self._template.room(self.window) - self.settings.look_ahead
        trees, reads = list[list[Tree]](), list[Ids]()
        for row, units in enumerate(self._unit_tokens(list(map(self._as_read, inputs)))):
            missed.shortened[row] = max(map(len, units), default=0) > room
            missed.unknown[row] = bool(units) and self.tokenizer.knows_none(np.concatenate(units))
            windows = list(self._windows([ids[:room] for ids in units], room))
            trees.append([tree for tree, _ in windows])
            reads += [read for _, read in windows]
        return Tokenised(inputs, Packed.of(trees, reads), missed)

    def _unit_tokens(self, items: Sequence[Tagged]) -> list[list[Ids]]:
        """Each unit is tokenised on its own, so that it has a row of its own."""
        rows = [list(zip(item.units, self._are_attached(item), strict=True)) for item in items]
        distinct = {unit for row in rows for unit in row}
        apart = [unit for unit, is_attached in distinct if not is_attached]
        space = " " if self.settings.per == "word" else ""
        encoded = self.tokenizer.encode_continued([space + unit for unit in apart])
        found = {(unit, False): ids for unit, ids in zip(apart, encoded, strict=True)}
        found |= {key: self._attached_tokens(key[0]) for key in distinct - found.keys()}
        stand_in = np.array([self.tokenizer.end])
        return [[found[unit] if len(found[unit]) else stand_in for unit in row] for row in rows]

    def _are_attached(self, item: Tagged) -> list[bool]:
        """Whether each unit is read with no space before it."""
        ends_before = [None, *(end for _, end in item.offsets)]
        starts = zip(item.offsets, ends_before, strict=False)
        return [self.settings.from_spans and start == end for (start, _), end in starts]

    def _attached_tokens(self, word: str) -> Ids:
        """Some tokenizers put a space before any text, so let the word follow something."""
        lead = "," if word[:1].isalnum() else "a"
        own = self.tokenizer.encode(lead)
        before, after = np.split(self.tokenizer.encode(lead + word), [len(own)])
        if not len(after) or not np.array_equal(before, own):  # the two have merged
            return self.tokenizer.encode(word)
        return after

    def _windows(self, units: list[Ids], room: int) -> Iterator[tuple[Tree, Ids]]:
        """Yield each window, and the tokens [U, 1 or 2] that the head reads for its units."""
        look_ahead, overlap = self.settings.look_ahead, max(0, self.settings.overlap)
        for held, tagged in _window_bounds([len(ids) for ids in units], room, overlap):
            window = units[held]
            if look_ahead:
                window.append(np.array([self.tokenizer.end]))
            bounds = np.cumsum([len(self._template.start), *map(len, window)])
            read = bounds[:-1] if self._is_encoder else bounds[1:] - 1
            read = np.column_stack([read[:-1], read[1:]] if look_ahead else [read])
            yield self._template.join(np.concatenate(window)), read[tagged]

    def decode(
        self, inputs: Sequence[Tagged], outputs: Outputs, threshold: float | None = None
    ) -> Answers:
        if threshold is None and self.gate:
            threshold = self.gate.threshold
        pairs, labels = zip(inputs, outputs, strict=True), self.settings.labels
        rows = [self._tagged(item, logits, threshold or 0) for item, logits in pairs]
        are_letters = self.settings.per == "character" and all(len(name) == 1 for name in labels)
        return TagAnswers(rows, self.decoder.finds_entities, as_text=are_letters and not threshold)

    def _tagged(self, item: Tagged, logits: Values, threshold: float) -> TaggedRow:
        decoder, read, kept = self.decoder, self._as_read(item), list[Entity]()
        decoded = decoder.decode(read, logits)
        labels = [self.settings.labels[tag] for tag in decoded.tags]
        if decoder.finds_entities:
            item = read if self.settings.from_spans and item.from_spans else item
            found = dict(zip(decoded.spans, decoder.entities(read, decoded), strict=True))
            kept = [entity for entity in found.values() if not entity["confidence"] < threshold]
            tagged = [Span(*span) for span in outermost(found)]
            if read.offsets != item.offsets:  # `labels` go with `tokens`, which are split less
                labels = decoder.scheme.retagged(tags_for(tagged, item.offsets))
            dropped = [span for span in tagged if found[span]["confidence"] < threshold]
            unsure = [tag != "O" for tag in tags_for(dropped, item.offsets)]
        else:
            unsure = (softmax(logits).max(axis=1) < threshold).tolist() if labels else []
        given = [None if is_out else label for label, is_out in zip(labels, unsure, strict=True)]
        return TaggedRow(item.units, given, kept)

    def metrics(self, items: Sequence[Tagged], outputs: Outputs, mistakes: int) -> Metrics:
        golds = list(map(self.gold, items))
        return tag_metrics(self.decoder, golds, list(outputs), mistakes, self.gate)

    def detections(self, items: Sequence[Tagged], outputs: Outputs) -> Detections:
        return tag_detections(self.decoder, list(map(self.gold, items)), list(outputs))

    def ratio(self, items: Sequence[Tagged], outputs: Outputs) -> Ratio:
        return tag_ratio(self.decoder, list(map(self.gold, items)), list(outputs))


class TagAnswers(Answers):
    def __init__(self, rows: list[TaggedRow], finds_entities: bool, *, as_text: bool) -> None:
        """With `as_text`, a file gets each row's labels as one string."""
        self._rows, self._finds_entities, self._as_text = rows, finds_entities, as_text

    @property
    def labels(self) -> Objects:
        return as_objects([row.labels for row in self._rows])

    def _entities(self, name: str) -> AddedColumns:
        return {name: [row.entities for row in self._rows]} if self._finds_entities else {}

    def _result_fields(self, top_k: int | None) -> AddedColumns:
        tokens = [row.tokens for row in self._rows]
        return {"tokens": tokens, "labels": self.labels.tolist(), **self._entities("entities")}

    def _table_columns(self, top_k: int | None) -> AddedColumns:
        labels = list(map("".join, self.labels)) if self._as_text else self.labels.tolist()
        return {"predicted_labels": labels, **self._entities("predicted_entities")}


def targets_of(item: Tagged, classes: Classes, scheme: Scheme | None) -> list[int]:
    """Return the index of each unit's label. With a `scheme`, its tags may follow any other."""
    labels = item.labels
    if scheme:
        labels = scheme.retagged(labels, drop_unknown=item.from_spans)
        for kind in scheme.unknown(span.label for span in item.spans or ()):
            warn(f"Training had no {kind[:80]!r} span, so each one counts as missed.")
    return [classes.index(label, item.record.where) for label in labels]


def _window_bounds(sizes: Sequence[int], room: int, overlap: int) -> Iterator[tuple[slice, slice]]:
    """Yield the whole units that each window holds, and which of those it tags."""
    bounds, done = list(accumulate(sizes, initial=0)), 0
    while done < len(sizes):
        first = bisect_left(bounds, max(bounds[done] - overlap, bounds[done + 1] - room))
        last = stop = bisect_right(bounds, bounds[first] + room) - 1
        if last < len(sizes):
            stop = max(done + 1, bisect_right(bounds, bounds[last] - overlap) - 1)
        yield slice(first, last), slice(done - first, stop - first)
        done = stop
