"""The codec of classify and regress. A text's output is the mean over its sequences.

Shapes: N rows, S sequences, C outputs.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import msgspec
import numpy as np

from foretell.data.text.feature_columns import (
    fields_of,
    unknown_categories,
    values_in,
    vectors,
    with_values,
)
from foretell.data.text.records import Text, Value, parts_in, read_texts, text_tables
from foretell.errors import InputError
from foretell.files.by_column import Table
from foretell.files.several import each_file
from foretell.files.tables import Source, records_in
from foretell.metrics.intervals import Values
from foretell.metrics.scores import Flags, Metrics, Ratio
from foretell.options import Reading
from foretell.predict.answers import Answers, Missed
from foretell.predict.codec import Chunk, Codec, Outputs, Tokenised
from foretell.predict.labels import LabelType
from foretell.runs.schema import Json
from foretell.runs.settings import TextSettings
from foretell.tokens.packed import Packed
from foretell.tokens.ragged import Ids, Ragged, sizes_of
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import Tokenizer
from foretell.tokens.tree import Tree

Parts = tuple[str, ...]  # one text, or the two of a pair

_OUTPUTS_AT_ONCE = 2**19  # a chunk has fewer rows where there are many classes


class TableRow(Parts):
    """A row's texts, for a model that also reads the `values` of its feature columns."""

    values: tuple[Value, ...]

    @classmethod
    def of(cls, parts: Parts, values: tuple[Value, ...]) -> "TableRow":
        row = cls(parts)
        row.values = values
        return row


class Traced(NamedTuple):
    """What the model reads of a text or pair, and where each token came from."""

    trees: list[Tree]
    places: list[Ids]  # for each tree, each token's index among the texts' own; < 0 in the template
    spans: list[Ids]  # for each text, the characters [tokens, 2] that all of its tokens cover


class TextCodec(Codec[Text, Parts]):
    def __init__(
        self,
        tokenizer: Tokenizer,
        template: Template,
        label_type: LabelType,
        settings: TextSettings,
    ) -> None:
        self.tokenizer, self.template = tokenizer, template
        self.label_type, self.settings = label_type, settings
        self.task, self.metric = label_type.task, label_type.metric
        self.columns, self.window = settings.columns, settings.max_tokens
        if template.room(self.window, 2) < 2:
            raise InputError(
                f"The cue takes {len(template.end)} of the {self.window} tokens, which leaves no "
                "room for text. Shorten --prompt, or raise --max-tokens."
            )
        self.shortening = (
            f"texts pass {self.window} tokens, so they are shortened. "
            "--long windows reads them whole."
        )

    def stored(self) -> Json:
        return self.label_type.settings() | msgspec.to_builtins(self.settings)

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Text]:
        columns = self.settings.features
        texts = read_texts(
            source,
            reading,
            labels=labels,
            paired=self.settings.paired,
            remembered=self.columns,
            whole_text=True,
            others=fields_of(columns),
        )
        return (with_values(text, columns, reading) for text in texts)

    def labelled(self, source: Source, reading: Reading) -> list[Text]:
        rows = list(self.read(source, reading, labels=True))
        return self.label_type.labelled(rows, source, reading)

    def inputs(self, items: Sequence[Text]) -> list[Parts]:
        if self.settings.features:
            return [TableRow.of(item.parts, item.values) for item in items]
        return [item.parts for item in items]

    def chunks(self, source: Source, reading: Reading, size: int) -> Iterator[Chunk[Parts]]:
        most = max(1, _OUTPUTS_AT_ONCE // len(self.label_type.labels))
        return super().chunks(source, reading, min(size, most))

    def _tables(self, source: Source, reading: Reading) -> Iterator[tuple[Table, list[Parts]]]:
        paired, columns = self.settings.paired, self.settings.features
        for file, own in each_file(source, reading, labels=False):
            for table in text_tables(file, own, paired, self.columns, others=fields_of(columns)):
                inputs = parts_in(table)
                if columns:
                    values = (values_in(row, columns, own.decimal) for row in records_in([table]))
                    inputs = list(map(TableRow.of, inputs, values))
                yield table, inputs

    def _lengths(self, inputs: Sequence[Parts]) -> list[int]:
        return list(map(len, map("".join, inputs)))

    def encode(self, inputs: Sequence[Parts]) -> Tokenised[Parts]:
        missed = Missed(np.zeros(len(inputs), bool), np.zeros(len(inputs), bool))
        # Only where the data decides can singles and pairs mix.
        counts = np.where(self._are_empty(inputs), 0, sizes_of(inputs))
        groups = []
        for count in np.unique(counts[counts > 0]).tolist():
            rows = np.flatnonzero(counts == count)
            own = inputs if len(rows) == len(inputs) else [inputs[row] for row in rows.tolist()]
            texts = [
                self.tokenizer.encode_many([row[index] for row in own]) for index in range(count)
            ]
            groups.append(self._fitted(texts, rows))
            if self.settings.long != "windows":
                room = self.template.room(self.window, count)
                missed.shortened[rows] = sum(text.sizes for text in texts) > room
            missed.unknown[rows] = np.any([self._all_unknown(text) for text in texts], axis=0)
        packed = self.with_features(_by_owner(groups) if groups else Packed.of([]), inputs)
        unknown = unknown_categories(self._values(inputs), self.settings.features)
        return Tokenised(inputs, packed, missed, unknown)

    def with_features(self, packed: Packed, inputs: Sequence[Parts]) -> Packed:
        """Give each sequence the features of the row that owns it, if the model reads any."""
        if not (columns := self.settings.features):
            return packed
        return replace(packed, features=vectors(self._values(inputs), columns)[packed.owners])

    def _values(self, inputs: Sequence[Parts]) -> list[tuple[Value, ...]]:
        rows = cast(Sequence[TableRow], inputs if self.settings.features else ())
        return [row.values for row in rows]

    def _are_empty(self, inputs: Sequence[Parts]) -> Flags:
        """A row with no text gets no answer, unless there are feature columns to go by."""
        if self.settings.features:
            return np.zeros(len(inputs), bool)
        return ~np.fromiter(map(any, inputs), bool)

    def _fitted(self, texts: Sequence[Ragged], rows: Ids) -> Packed:
        in_both_orders = len(texts) == 2 and self.settings.pair_order == "both"
        orders = [texts, texts[::-1]] if in_both_orders else [texts]
        long = self.settings.long
        return _by_owner([self.template.fit(order, rows, self.window, long) for order in orders])

    def _all_unknown(self, texts: Ragged) -> Flags:
        flags = np.zeros(len(texts), bool)
        unknown_tokens = np.flatnonzero(texts.values == self.tokenizer.unknown)
        for row in np.unique(texts.starts.searchsorted(unknown_tokens, "right") - 1).tolist():
            flags[row] = self.tokenizer.knows_none(texts[row])
        return flags

    def trace(self, texts: Sequence[str]) -> Traced:
        encoded = [self.tokenizer.encode_with_spans(text) for text in texts]
        ends = np.cumsum([len(text.ids) for text in encoded])

        def fitted(parts: Sequence[Ids]) -> Packed:
            return self._fitted([Ragged.of([ids]) for ids in parts], np.zeros(1, np.int64))

        # Negative numbers stand in for the tokens, and go through the template as they do.
        marked = fitted(np.split(-1 - np.arange(ends[-1]), ends[:-1]))
        trees = fitted([text.ids for text in encoded]).trees()
        return Traced(trees, [-1 - ids for ids in marked.ids], [text.spans for text in encoded])

    def outputs(self, tokenised: Tokenised[Parts], logits: Values) -> Values:
        """Return the mean [N, C] of each row's logits [S, C]. A row with no text has NaN."""
        counts = np.bincount(tokenised.packed.owners, minlength=len(tokenised.inputs))
        if np.all(counts == 1) and len(logits):
            return logits
        means = np.full((len(counts), len(self.label_type.labels)), np.nan)
        rows = np.flatnonzero(counts)
        if len(rows):
            firsts = (counts.cumsum() - counts)[rows]
            means[rows] = np.add.reduceat(logits, firsts) / counts[rows, None]
        return means

    def decode(
        self, inputs: Sequence[Parts], outputs: Outputs, threshold: float | None = None
    ) -> Answers:
        return self.label_type.answers(self._stacked(outputs), self._are_empty(inputs), threshold)

    def metrics(self, items: Sequence[Text], outputs: Outputs, mistakes: int) -> Metrics:
        metrics = self.label_type.metrics(self._stacked(outputs), items, mistakes)
        return {"examples": len(items), **metrics}

    def ratio(self, items: Sequence[Text], outputs: Outputs) -> Ratio:
        return self.label_type.ratio(self._stacked(outputs), items)

    def _stacked(self, outputs: Outputs) -> Values:
        return np.asarray(outputs, np.float64).reshape(-1, len(self.label_type.labels))


def with_prompt(template: Template, tokenizer: Tokenizer, prompt: str) -> Template:
    """A decoder's prompt follows the text on a line of its own, unless it brings its own space."""
    prompt = prompt.replace("\\n", "\n").rstrip()
    ids = tokenizer.encode_or_end("\n" + prompt if prompt[:1].strip() else prompt)
    return replace(template, end=ids.tolist())


def _by_owner(parts: Sequence[Packed]) -> Packed:
    packed = Packed.stacked(parts)
    return packed.take(packed.owners.argsort(kind="stable")) if len(parts) > 1 else packed
