"""One job of labelling: which text comes next, and what each of a person's actions does."""

import secrets
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from foretell.annotation.inbox import RANDOM_EVERY
from foretell.annotation.learner import Learner
from foretell.annotation.names import checked_name, spelled_as
from foretell.annotation.probe import ClassProbe, EntityProbe
from foretell.annotation.rows import NO_CLASS, Answer, Row
from foretell.annotation.store import Labels, Store
from foretell.data.tag.words import Span, split_words
from foretell.errors import InputError
from foretell.files.picked import AT_RANDOM

_MAX_UNDONE = 200


class Outdated(InputError):
    """The page that asks has not seen the latest change."""


class _Step(NamedTuple):
    labels: Labels  # as they were before it
    current: Row | None
    description: str


class Session:
    """Only one thread may use it at a time."""

    def __init__(self, store: Store, learner: Learner) -> None:
        self.store, self.learner = store, learner
        self._steps = deque[_Step](maxlen=_MAX_UNDONE)
        self._show(self._next())

    @property
    def labels(self) -> Labels:
        return self.store.labels

    def refresh(self) -> None:
        """Take up any change that another program has made to the files."""
        if self.store.refresh():
            self._steps.clear()
            self.learner.learn(self.labels)
            self._show(self._next())

    def require(self, version: str) -> None:
        self.refresh()
        if version != self._version:
            raise Outdated("Another tab or program has changed the labels. This is the latest.")

    def view(self) -> dict[str, Any]:
        labels, inbox = self.labels, self.learner.inbox
        return {
            "version": self._version,
            "current": self.current and self._shown(self.current),
            "classes": [{"name": name, "count": labels.counts[name]} for name in labels.classes],
            "train": len(labels.train),
            "test": len(labels.test),
            "skipped": len(labels.notes.skipped),
            "last": self._steps[-1].description if self._steps else None,
            "reading": self.learner.is_reading,
            "all_read": self.learner.texts_read == len(inbox.copies),
        }

    def label(self, names: Sequence[str], spans: Sequence[Span]) -> None:
        row, classes, answer = self._require_current(), list(self.labels.classes), list[Any]()
        if (names and self.store.task == "tag") or (spans and self.store.task == "classify"):
            raise InputError("Give labels to classify, and spans to tag.")
        spans = sorted(spans)
        _check_spans(spans, row.text)
        parts: list[str | Span] = [*names, *spans]
        for part in parts:
            name = _class_named(part.label if isinstance(part, Span) else part, classes)
            classes.append(name)
            answer.append(part._replace(label=name) if isinstance(part, Span) else name)
        done = row._replace(answer=tuple(dict.fromkeys(answer)))
        nothing = "no entity" if self.store.task == "tag" else "no class"
        what = ", ".join(dict.fromkeys(done.names)) or nothing
        self._change(self._with(row, done), f"Saved as {what}: {_opening(row.text)}")

    def skip(self) -> None:
        row = self._require_current()
        labels = self.labels.noting(skipped=(*self.labels.notes.skipped, row.key))
        self._change(labels, f"Skipped: {_opening(row.text)}")

    def unskip(self) -> None:
        self._change(self.labels.noting(skipped=()), "Brought back the skipped texts")

    def undo(self) -> None:
        if not self._steps:
            raise InputError("There is nothing to undo.")
        self.store.save(self._steps[-1].labels)
        self.learner.learn(self.labels)
        self._show(self._steps.pop().current)

    def add_class(self, typed: str) -> None:
        name = checked_name(typed)
        if known := spelled_as(name, self.labels.classes):
            raise InputError(f"“{known}” is there already.")
        labels = self.labels.noting(unused=(*self.labels.notes.unused, name))
        self._change_classes(labels, f"Added {name}")

    def rename(self, old: str, typed: str) -> None:
        """To give a class the name of another merges the two."""
        labels = self.labels
        if old not in labels.classes:
            raise InputError(f"There is no class “{old}”.")
        others = [name for name in labels.classes if name != old]
        new = _class_named(typed, others)
        train, test = (
            tuple(row.renamed(old, new) for row in rows) for rows in (labels.train, labels.test)
        )
        unused = {new if name == old else name for name in labels.notes.unused}
        retired = {*labels.notes.retired, old} - {new}
        labels = Labels(train, test, labels.notes)
        labels = labels.noting(unused=tuple(sorted(unused)), retired=tuple(sorted(retired)))
        verb = f"Merged {old} into" if new in others else f"Renamed {old} to"
        self._change_classes(labels, f"{verb} {new}")

    def remove_class(self, name: str) -> None:
        notes = self.labels.notes
        if self.labels.counts[name] or name not in notes.unused:
            raise InputError("Only a class that no text has can be removed. Merge it instead.")
        unused = tuple(other for other in notes.unused if other != name)
        labels = self.labels.noting(unused=unused, retired=(*notes.retired, name))
        self._change_classes(labels, f"Removed {name}")

    def _change(self, labels: Labels, description: str, *, moves_on: bool = True) -> None:
        step = _Step(self.labels, self.current, description)
        if any(labels.counts[name] for name in labels.notes.unused):
            unused = (name for name in labels.notes.unused if not labels.counts[name])
            labels = labels.noting(unused=tuple(unused))
        self.store.save(labels)
        self._steps.append(step)
        self.learner.learn(labels)
        self._show(self._next() if moves_on else self.current)

    def _change_classes(self, labels: Labels, description: str) -> None:
        self._change(labels, description, moves_on=False)
        self.learner.caught_up()  # so that the suggestions have the new names

    def _show(self, row: Row | None) -> None:
        self.current, self._version = row, secrets.token_hex(8)

    def _require_current(self) -> Row:
        if self.current is None:
            raise InputError("No text is left to label.")
        return self.current

    def _with(self, row: Row, done: Row) -> Labels:
        labels = self.labels
        if any(other is row for other in (*labels.train, *labels.test)):  # its label was emptied
            train, test = (
                tuple(done if other is row else other for other in rows)
                for rows in (labels.train, labels.test)
            )
            return Labels(train, test, labels.notes)
        if row.chosen_by != AT_RANDOM:
            return replace(labels, train=(*labels.train, done))
        labels = replace(labels, test=(*labels.test, done))
        # Where the next random row is a copy, it counts again, but nobody need read it again.
        answers: dict[str, Answer | None] = {other.text: other.answer for other in labels.test}
        for copy in self._random_rows(labels):
            if answers.get(copy.text) is None:
                break
            labels = replace(labels, test=(*labels.test, copy._replace(answer=answers[copy.text])))
        return labels

    def _random_rows(self, labels: Labels) -> list[Row]:
        """Return those that are still to come, in their order."""
        passed = {row.key for row in labels.train}.union(labels.notes.skipped)
        done, rows = Counter(row.key for row in labels.test), []
        for row in self.learner.inbox.random_rows:
            if done[row.key]:
                done[row.key] -= 1
            elif row.key not in passed:
                rows.append(row)
        return [row.chosen(AT_RANDOM) for row in rows]

    def _next(self) -> Row | None:
        labels = self.labels
        rows, skipped = (*labels.train, *labels.test), set(labels.notes.skipped)
        for row in rows:
            if row.answer is None and row.key not in skipped and row.text.strip():
                return row
        asked = len({row.text for row in labels.test})
        is_due = len(labels.train) >= (RANDOM_EVERY - 1) * (asked + 1)
        if is_due and (drawn := self._random_rows(labels)):
            return drawn[0]
        taken = skipped.union(row.key for row in rows)
        picks = [row for row in self.learner.round.picks if row.key not in taken]
        picks = picks or [row for row in self.learner.caught_up().picks if row.key not in taken]
        return next(iter(picks or self._random_rows(labels)), None)

    def _shown(self, row: Row) -> dict[str, Any]:
        """A random row is shown with no prediction, which would bias its label."""
        is_random, classes = row.chosen_by == AT_RANDOM, set(self.labels.classes)
        probe, states = self.learner.round.probe, self.learner.encoder.states.get(row.text)
        suggestions: list[Any] = []
        if states is not None and not is_random:
            if isinstance(probe, ClassProbe):
                suggestions = [name for name in probe.ranked(states) if name in classes]
            elif isinstance(probe, EntityProbe):
                suggestions = [
                    span for span in probe.entities(row.text, states) if span[2] in classes
                ]
        words = split_words(row.text) if self.store.task == "tag" else []
        shown = {"row": str(row.number), "text": row.text, "words": words}
        return shown | {"random": is_random, "suggestions": suggestions}


def with_classes(labels: Labels, names: Sequence[str]) -> Labels:
    """Add those that --classes gives, unless they have been renamed or removed since."""
    known = [*labels.classes, *labels.notes.retired, NO_CLASS]
    new = [checked_name(name) for name in names if not spelled_as(name, known)]
    return labels.noting(unused=(*labels.notes.unused, *new))


def _class_named(typed: str, classes: Sequence[str]) -> str:
    return typed if typed in classes else spelled_as(typed, classes) or checked_name(typed)


def _check_spans(spans: Sequence[Span], text: str) -> None:
    words = split_words(text) if spans else []
    starts, ends = {start for start, _ in words}, {end for _, end in words}
    if not all(start in starts and end in ends and start < end for start, end, _ in spans):
        raise InputError("An entity must be one or more whole words of the text.")
    if any(second.start < first.end for first, second in pairwise(spans)):
        raise InputError("Two entities overlap. Keep one here, and add the other in the file.")


def _opening(text: str) -> str:
    return " ".join(text[:80].split()) + ("…" if len(text) > 80 else "")
