"""A codec and an engine together, which answer for a whole source a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Generic

from foretell.files.tables import Source, rereadable
from foretell.metrics.intervals import Values
from foretell.options import Reading
from foretell.predict.answers import Answers
from foretell.predict.codec import Chunk, Codec, Input, Item, Tally, Tokenised
from foretell.predict.engine import Engine, logits_of
from foretell.progress import Update, track
from foretell.runs.learned import GUESSED, Learned, fingerprint

ROWS_AT_ONCE = 512  # enough to find others of like length
_ROWS_WITH_NO_LAYERS = 8192  # more rows share more words, and each word is tokenised once


@dataclass(frozen=True)
class Predictor(Generic[Item, Input]):
    codec: Codec[Item, Input]
    engine: Engine
    learned: Learned

    def answers(self, inputs: Sequence[Input], threshold: float | None = None) -> Answers:
        """Answer for a few rows, with no progress and no warning."""
        tokenised = self.codec.encode(inputs)
        return self.codec.answers(tokenised, logits_of(self.engine, tokenised.packed), threshold)

    def predict(
        self, source: Source, reading: Reading, threshold: float | None = None
    ) -> Iterator[tuple[Chunk[Input], Answers]]:
        """Yield each chunk of rows with its answers, in order."""
        tally = Tally(self.codec)
        chunks, total = self._checked_chunks(source, reading)
        with track("Predicting") as update:
            for chunk in chunks:
                done, tokenised = tally.rows, self.codec.encode(chunk.inputs)
                tally.add(tokenised)
                logits = self._logits(tokenised, update, done, total)
                yield chunk, self.codec.answers(tokenised, logits, threshold)
        tally.report()

    def outputs(self, items: Sequence[Item]) -> list[Values]:
        """Return each row's output. All are encoded first, which finds any that cannot be."""
        tally, inputs, outputs = Tally(self.codec), self.codec.inputs(items), list[Values]()
        starts = range(0, len(items), ROWS_AT_ONCE)
        chunks = [self.codec.encode(inputs[start : start + ROWS_AT_ONCE]) for start in starts]
        for tokenised in chunks:
            tally.add(tokenised)
        tally.report()
        with track("Evaluating") as update:
            for tokenised in chunks:
                logits = self._logits(tokenised, update, len(outputs), len(items))
                outputs.extend(self.codec.outputs(tokenised, logits))
        return outputs

    def has_learned(self, item: Item, *, guessed: bool = True) -> bool:
        """Whether the run, or a run that it started from, was trained on this text or a copy.

        A text that had only a pseudo-label counts too, unless `guessed` is turned off.
        """
        kinds = [self.codec.task, GUESSED] if guessed else [self.codec.task]
        return any(fingerprint(item.text, kind) in self.learned for kind in kinds)

    def was_calibrated_on(self, item: Item) -> bool:
        return self.learned.was_calibrated_on(fingerprint(item.text, self.codec.task))

    def _checked_chunks(
        self, source: Source, reading: Reading
    ) -> tuple[Iterator[Chunk[Input]], int | None]:
        """Read a long source through first, to find any fault before the work, and count its rows.

        With no layers, that reading would be much of the work, so the count stays unknown.
        """
        if not self.engine.has_layers:
            return self.codec.chunks(source, reading, _ROWS_WITH_NO_LAYERS), None
        source = rereadable(source)
        chunks = self.codec.chunks(source, reading, ROWS_AT_ONCE)
        first = list(islice(chunks, 1))
        total = sum(len(chunk.inputs) for chunk in chain(first, chunks))
        is_whole = total == sum(len(chunk.inputs) for chunk in first)
        return iter(first) if is_whole else self.codec.chunks(source, reading, ROWS_AT_ONCE), total

    def _logits(
        self, tokenised: Tokenised[Input], update: Update, done: int, total: int | None
    ) -> Values:
        """These rows follow so many that are `done`."""

        def show(share: float) -> None:
            rows = done + share * len(tokenised.inputs)
            update(rows / total if total else 0, "" if total else f"{rows:,.0f} rows")

        logits = logits_of(self.engine, tokenised.packed, show)
        show(1)
        return logits
