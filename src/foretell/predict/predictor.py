"""A codec and an engine, behind any students, which answer for a source a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Generic

from foretell.files.tables import Source, rereadable
from foretell.metrics.intervals import Values
from foretell.options import Reading
from foretell.predict.answers import Answers
from foretell.predict.cascade import PassedOn, Routing, Stage
from foretell.predict.codec import Chunk, Codec, Input, Item, Tally
from foretell.predict.engine import Engine, logits_of
from foretell.progress import Update, track
from foretell.runs.learned import PSEUDO_LABELLED, Learned, row_fingerprint
from foretell.runs.settings import CascadeSettings

ROWS_AT_ONCE = 512  # enough to find others of like length
_ROWS_IN_A_CASCADE = 4096  # so that enough of them reach the last stage
_ROWS_WITH_NO_LAYERS = 8192  # more rows share more words, and each word is tokenised once


@dataclass(frozen=True)
class Predictor(Generic[Item, Input]):
    codec: Codec[Item, Input]
    engine: Engine
    learned: Learned
    students: Sequence["Predictor[Item, Input]"] = ()  # that answer first, in turn
    cascade: CascadeSettings = field(default_factory=CascadeSettings)

    @cached_property
    def stages(self) -> list[Stage]:
        pairs = zip(self.students, self.cascade.margins, strict=True)
        earlier = [Stage(student.codec, student.engine, margin) for student, margin in pairs]
        return [*earlier, Stage(self.codec, self.engine)]

    def size(self) -> tuple[int, float]:
        """Return the parameters of all stages, and their megabytes."""
        parameters, megabytes = zip(*(stage.engine.size() for stage in self.stages), strict=True)
        return sum(parameters), sum(megabytes)

    def routed(self, inputs: Sequence[Input]) -> Routing[Input]:
        """Run a few rows to the end, with no progress and no warning."""
        return _finished(Routing(self.stages, inputs))

    def answers(self, inputs: Sequence[Input], threshold: float | None = None) -> Answers:
        return self.routed(inputs).answers(threshold)

    def predict(
        self, source: Source, reading: Reading, threshold: float | None = None
    ) -> Iterator[tuple[Chunk[Input], Answers]]:
        """Yield each chunk of rows with its answers, in order."""
        tally, passed_on = Tally(self.stages[0].codec), PassedOn(self.cascade)
        chunks, total = self._checked_chunks(source, reading)
        with track("Predicting") as update:
            for chunk in chunks:
                done, routing = tally.rows, Routing(self.stages, chunk.inputs)
                tally.add(routing.first)
                passed_on.add(_finished_in_view(routing, update, done, total))
                yield chunk, routing.answers(threshold)
        tally.report()
        passed_on.report()

    def outputs(self, items: Sequence[Item], passed_on: PassedOn | None = None) -> list[Values]:
        """Return each row's output. All are encoded first, which finds any that cannot be."""
        tally, inputs = Tally(self.stages[0].codec), self.codec.inputs(items)
        size = self._rows_at_once
        starts = range(0, len(items), size)
        chunks = [Routing(self.stages, inputs[start : start + size]) for start in starts]
        for routing in chunks:
            tally.add(routing.first)
        tally.report()
        outputs = list[Values]()
        with track("Evaluating") as update:
            for routing in chunks:
                outputs.extend(_finished_in_view(routing, update, len(outputs), len(items)).outputs)
                if passed_on:
                    passed_on.add(routing)
        return outputs

    def has_learned(self, item: Item, *, pseudo_labelled: bool = True) -> bool:
        """Whether the run, or a run that it started from, was trained on this text or a copy.

        A text that had only a pseudo-label counts too, unless `pseudo_labelled` is turned off.
        """
        kinds = [self.codec.task, PSEUDO_LABELLED] if pseudo_labelled else [self.codec.task]
        return any(row_fingerprint(item, kind) in self.learned for kind in kinds)

    def was_calibrated_on(self, item: Item) -> bool:
        return self.learned.was_calibrated_on(row_fingerprint(item, self.codec.task))

    @property
    def _rows_at_once(self) -> int:
        return _ROWS_IN_A_CASCADE if self.students else ROWS_AT_ONCE

    def _checked_chunks(
        self, source: Source, reading: Reading
    ) -> tuple[Iterator[Chunk[Input]], int | None]:
        """Read a long source through first, to find any fault before the work, and count its rows.

        With no layers, that reading would be much of the work, so the count stays unknown.
        """
        if not self.engine.has_layers:
            return self.codec.chunks(source, reading, _ROWS_WITH_NO_LAYERS), None
        source = rereadable(source)
        chunks = self.codec.chunks(source, reading, self._rows_at_once)
        first = next(chunks)
        later = sum(map(len, map(attrgetter("inputs"), chunks)))  # a loop would hold a third chunk
        again = self.codec.chunks(source, reading, self._rows_at_once) if later else iter([first])
        return again, len(first.inputs) + later


def _finished(
    routing: Routing[Input], on_pass: Callable[[float], None] = lambda done: None
) -> Routing[Input]:
    while not routing.is_done:
        routing.settle(logits_of(routing.stage.engine, routing.tokenised.packed, on_pass))
    return routing


def _finished_in_view(
    routing: Routing[Input], update: Update, done: int, total: int | None
) -> Routing[Input]:
    """These rows follow so many that are `done`."""

    def show(fraction: float) -> None:
        rows = done + len(routing.inputs) - (1 - fraction) * len(routing.tokenised.inputs)
        update(rows / total if total else 0, "" if total else f"{rows:,.0f} rows")

    _finished(routing, show)
    show(1)
    return routing
