"""The work that must not keep a person waiting: reading texts, fitting the probe, and picking.

One thread does it. The page takes whatever was last finished.
"""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from foretell.annotation.encoder import Encoder
from foretell.annotation.groups import Group, find_groups
from foretell.annotation.inbox import Inbox
from foretell.annotation.picking import most_informative, most_typical
from foretell.annotation.probe import ClassProbe, EntityProbe, Penalties, Probe
from foretell.annotation.rows import Row, Task
from foretell.annotation.store import Labels
from foretell.data.text.label_words import spoken_name
from foretell.files.picked import BY_DIVERSITY, BY_UNCERTAINTY
from foretell.progress import track

# The page opens after this many seconds of reading, and no fewer than this many texts.
_FIRST_SECONDS, _MIN_FIRST = 10, 50
_WORDS_AT_ONCE = 500
_MAX_WORDS = {"classify": 400_000, "tag": 120_000}  # a tagger keeps a state for each
_MIN_OPEN = 500  # texts to pick from, which are read even past that
_ENOUGH_FOR_DIVERSITY = 2000  # texts
_PICKS = 30  # so that there are enough until the next round is done
# The first labels are picked for diversity alone, since a probe on fewer knows too little.
_FIRST_LABELS = 40


class Round(NamedTuple):
    labels: Labels  # that it was made from
    probe: Probe | None
    picks: list[Row]


class Learner:
    def __init__(
        self, inbox: Inbox, encoder: Encoder, task: Task, descriptions: Mapping[str, str]
    ) -> None:
        self.inbox, self.encoder, self.task = inbox, encoder, task
        self.round, self.texts_read = Round(Labels(), None, []), 0
        self._descriptions, self._penalties = descriptions, Penalties()
        self._reserved = {row.key for row in inbox.random_rows}
        self._labels, self._words_read, self._groups = Labels(), 0, (0, list[Group]())
        self._changed, self._is_stopping = threading.Condition(), False
        self._failure: BaseException | None = None

    @contextmanager
    def running(self, labels: Labels) -> Iterator[None]:
        """Read enough to start with and make the first round. Then go on in the background."""
        self._labels, deadline = labels, time.monotonic() + _FIRST_SECONDS
        with track("Reading the texts") as update:
            self.encoder.read([row.text for row in (*labels.train, *labels.test)])
            while self.is_reading:
                left = deadline - time.monotonic()
                if left <= 0 and len(self._open(labels)) >= _MIN_FIRST:
                    break
                self._read_more()
                update(max(self.texts_read / len(self.inbox.texts), 1 - left / _FIRST_SECONDS), "")
        self.round = self._next_round(labels)
        thread = threading.Thread(target=self._work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            with self._changed:
                self._is_stopping = True
                self._changed.notify_all()
            thread.join()

    def learn(self, labels: Labels) -> None:
        with self._changed:
            self._labels = labels
            self._changed.notify_all()

    def caught_up(self) -> Round:
        """Wait for a round that knows all of the labels so far, or later ones."""
        with self._changed:
            rounds = 0  # the one that is under way may be older
            while self.round.labels is not self._labels and rounds < 2 and not self._failure:
                before = self.round
                self._changed.wait()
                rounds += self.round is not before
            if self._failure:
                raise self._failure
            return self.round

    @property
    def is_reading(self) -> bool:
        labels = self._labels
        used = len(self._reserved) + len(labels.train) + len(labels.notes.skipped)
        has_room = self._words_read < _MAX_WORDS[self.task] or self.texts_read < used + _MIN_OPEN
        return self.texts_read < len(self.inbox.texts) and has_room

    def groups(self) -> list[Group]:
        if (count := self.texts_read) != self._groups[0]:
            rows, copies = self.inbox.texts[:count], self.inbox.copies
            texts, sizes = [row.text for row in rows], [copies[row.key] for row in rows]
            found = find_groups(texts, self.encoder.vectors(texts), sizes, copies.total())
            self._groups = count, found
        return self._groups[1]

    def probe_on(self, rows: Sequence[Row], classes: Sequence[str]) -> Probe | None:
        states = self.encoder.states
        if self.task == "tag":
            has_entities = any(row.answer for row in rows)
            return EntityProbe(rows, states, self._penalties) if has_entities else None
        named = {name: self._descriptions.get(name) or spoken_name(name) for name in classes}
        named = {name: text for name, text in named.items() if text}
        self.encoder.read(list(named.values()))
        return ClassProbe(rows, named, states, self._penalties) if rows or named else None

    def _work(self) -> None:
        try:
            while self._wait_for_work():
                if (labels := self._labels) is not self.round.labels:
                    self._finish(self._next_round(labels))
                if self.is_reading:
                    self._read_more()
        except BaseException as failure:  # whoever waits for a round must hear of it
            self._failure = failure
            self._finish(self.round)

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(
                lambda: (
                    self._is_stopping or self.is_reading or self._labels is not self.round.labels
                )
            )
            return not self._is_stopping

    def _finish(self, finished: Round) -> None:
        with self._changed:
            self.round = finished
            self._changed.notify_all()

    def _read_more(self) -> None:
        texts, words = list[str](), 0
        for row in self.inbox.texts[self.texts_read : self.texts_read + _WORDS_AT_ONCE]:
            texts.append(row.text)
            words += 1 + min(len(row.text), 2500) // 5  # an estimate, from its length
            if words >= _WORDS_AT_ONCE:
                break
        self.encoder.read(texts)
        self.texts_read += len(texts)
        self._words_read += words

    def _open(self, labels: Labels) -> list[Row]:
        """Return the rows that may be picked: no copy of a labelled, skipped or random one."""
        taken = self._reserved.union(labels.notes.skipped)
        taken.update(row.key for row in (*labels.train, *labels.test))
        return [row for row in self.inbox.texts[: self.texts_read] if row.key not in taken]

    def _next_round(self, labels: Labels) -> Round:
        self.encoder.read([row.text for row in (*labels.train, *labels.test)])
        known = [row for row in labels.train if row.answer is not None]
        probe = self.probe_on(known, labels.classes)
        rows = self._open(labels)
        while len(rows) < _PICKS and self.is_reading:
            self._read_more()
            rows = self._open(labels)
        if not rows:
            return Round(labels, probe, [])
        texts, vectors = [row.text for row in rows], self.encoder.vectors
        labelled = vectors([row.text for row in known]) if known else None
        if probe and len(known) >= _FIRST_LABELS and len(probe.outputs) > 1:
            uncertainty = probe.uncertainty(texts, self.encoder.states)
            chosen = most_informative(vectors(texts), uncertainty, _PICKS, labelled)
            picks = [rows[index].chosen(BY_UNCERTAINTY) for index in chosen]
            return Round(labels, probe, picks)
        keys = {row.key for row in rows}
        picks = [row for row in self.round.picks if row.key in keys]
        if len(picks) < _PICKS // 2:  # these need no probe, so a new label changes nothing
            chosen = most_typical(vectors(texts[:_ENOUGH_FOR_DIVERSITY]), _PICKS, labelled)
            picks = [rows[index].chosen(BY_DIVERSITY) for index in chosen]
        return Round(labels, probe, picks)
