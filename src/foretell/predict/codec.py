"""What each task does on either side of an engine: rows to tokens, and logits to answers.

An `Item` is a record as it is read, with its place and any label. An `Input` is the part of it
that the model reads. Shapes: N rows, U rows of logits, C outputs.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice, tee
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

from foretell.changes import changed
from foretell.files.by_column import NoRecords, Table, tables_of
from foretell.files.columns import Columns
from foretell.files.tables import Record, Source, paths_of
from foretell.metrics.intervals import Values
from foretell.metrics.scores import MISTAKES, Metrics, Ratio
from foretell.options import Reading
from foretell.predict.answers import Answers, Missed
from foretell.predict.engine import by_row
from foretell.runs.schema import Json
from foretell.tokens.packed import Packed
from foretell.tokens.tokenizer import Tokenizer

_CHARACTERS_SHOWN = 300  # of a mistake
_CHARACTERS_AT_ONCE = 2**19  # a chunk of long texts has fewer rows


class Read(Protocol):
    @property
    def record(self) -> Record: ...

    @property
    def text(self) -> str: ...


class Outputs(Protocol):
    """Each row's output: logits [C] for a text, and a row of them for each word or option."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Values]: ...

    def __getitem__(self, row: int, /) -> Values: ...


Item = TypeVar("Item", bound=Read)
Input = TypeVar("Input")


class Chunk(NamedTuple, Generic[Input]):
    """Some rows of a source."""

    tables: Sequence[Table]  # all that the user's rows hold
    inputs: Sequence[Input]


class Tokenised(NamedTuple, Generic[Input]):
    inputs: Sequence[Input]
    packed: Packed
    missed: Missed
    unknown_categories: Mapping[str, int] = {}  # the cells of each feature column that hold one


class Codec(ABC, Generic[Item, Input]):
    task: str
    metric: str
    tokenizer: Tokenizer
    columns: Columns | None  # those that it was trained with
    window: int  # the most tokens in one sequence
    shortening: str  # what is done to a row that does not fit, and the remedy
    usual_mistakes = MISTAKES  # that a result lists

    @abstractmethod
    def stored(self) -> Json:
        """Return what a folder must hold to restore this."""

    @abstractmethod
    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Item]:
        """Yield every record."""

    @abstractmethod
    def labelled(self, source: Source, reading: Reading) -> list[Item]:
        """Return the records that can be scored, with their labels checked."""

    @abstractmethod
    def inputs(self, items: Sequence[Item]) -> Sequence[Input]: ...

    @abstractmethod
    def encode(self, inputs: Sequence[Input]) -> Tokenised[Input]:
        """Return the rows' sequences, in the order of the rows."""

    @abstractmethod
    def decode(
        self, inputs: Sequence[Input], outputs: Outputs, threshold: float | None = None
    ) -> Answers:
        """Put outputs in the user's terms, with no answer less probable than the `threshold`."""

    @abstractmethod
    def metrics(self, items: Sequence[Item], outputs: Outputs, mistakes: int) -> Metrics:
        """Return the metrics of these outputs, with at most so many of the worst mistakes."""

    @abstractmethod
    def ratio(self, items: Sequence[Item], outputs: Outputs) -> Ratio:
        """Return what each row adds to the main metric."""

    def chunks(self, source: Source, reading: Reading, size: int) -> Iterator[Chunk[Input]]:
        """Yield every row without its label, at most so many at a time.

        An empty source gives one chunk, which has no rows.
        """
        tables, inputs, characters = list[Table](), list[Input](), 0
        try:
            for table, unused in self._tables(source, reading):
                lengths = self._lengths(unused)
                while unused:
                    room = size - len(inputs)
                    ends = list(accumulate(lengths[:room], initial=characters))
                    count = min(bisect_left(ends, _CHARACTERS_AT_ONCE), len(ends) - 1)
                    tables.append(table if count == len(table) else table[:count])
                    inputs += unused[:count]
                    characters = ends[count]
                    if count == room or characters >= _CHARACTERS_AT_ONCE:
                        yield Chunk(tables, inputs)
                        tables, inputs, characters = [], [], 0
                    unused = unused[count:]
                    if unused:
                        table, lengths = table[count:], lengths[count:]
        except NoRecords as empty:
            if len(paths_of(source)) > 1:  # among other files, it is likelier a mistake
                raise
            tables = [Table(dict.fromkeys(empty.columns, ()), ())]
        if tables:
            yield Chunk(tables, inputs)

    def _tables(self, source: Source, reading: Reading) -> Iterator[tuple[Table, Sequence[Input]]]:
        """Yield the user's rows, with each one's input."""
        items, ahead = tee(self.read(source, reading))
        for table in tables_of((item.record.where, item.record.cells) for item in ahead):
            yield table, self.inputs(list(islice(items, len(table))))

    def _lengths(self, inputs: Sequence[Input]) -> list[int]:
        """Return the characters of each input. Usually it is its record."""
        return [len(item.text) for item in cast(Sequence[Read], inputs)]

    def outputs(self, tokenised: Tokenised[Input], logits: Values) -> Outputs:
        """Gather an engine's logits [U, C] by row."""
        return by_row(logits, tokenised.packed, len(tokenised.inputs))

    def answers(
        self, tokenised: Tokenised[Input], logits: Values, threshold: float | None = None
    ) -> Answers:
        """Decode an engine's logits, and say what the model missed of each row."""
        answers = self.decode(tokenised.inputs, self.outputs(tokenised, logits), threshold)
        answers.missed = tokenised.missed
        return answers

    def in_windows(self, packed: Packed) -> Packed:
        """Return the same work in sequences of about a window at most."""
        return packed


@dataclass
class Tally:
    """What a model missed of all the rows of a source, to be said once at the end."""

    codec: Codec[Any, Any]
    rows: int = 0
    shortened: int = 0
    unknown_tokens: int = 0
    unknown_categories: Counter[str] = field(default_factory=Counter)

    def add(self, tokenised: Tokenised[Any]) -> None:
        self.rows += len(tokenised.inputs)
        self.shortened += int(tokenised.missed.shortened.sum())
        self.unknown_tokens += self.codec.tokenizer.count_unknown(tokenised.packed.ids.values)
        self.unknown_categories.update(tokenised.unknown_categories)

    def report(self) -> None:
        if count := self.shortened:
            changed("texts_shortened", count, f"{count:,} of {self.rows:,} {self.codec.shortening}")
        if count := self.unknown_tokens:
            changed(
                "unknown_characters",
                count,
                f"In {self.rows:,} texts, {count:,} characters or words are not in the model's "
                "vocabulary, and are read as unknown.",
            )
        if count := self.unknown_categories.total():
            columns = (f"{cells:,} in {name!r}" for name, cells in self.unknown_categories.items())
            changed(
                "unknown_categories",
                count,
                f"In {self.rows:,} rows, categories that were rare or absent in training count as "
                f"average ones: {', '.join(columns)}.",
            )


def quoted(record: Record, *parts: str) -> dict[str, Any]:
    """Return a mistake's place and the opening of its text, or of each text of a pair."""
    shown = [
        part[:_CHARACTERS_SHOWN] + "..." if len(part) > _CHARACTERS_SHOWN else part
        for part in parts
    ]
    mistake = {"where": record.where, "text": " / ".join(shown)}
    return mistake | ({"parts": shown} if len(shown) > 1 else {})
