"""The two files of labels. Each change replaces a file whole, so no crash leaves half of one.

    labels.csv               the rows that were picked, to train on
    labels-test.csv          the rows that were drawn at random, to measure with
    .foretell-label/NAME/    a file's lock, its next version, and what no row can hold

The files are the only record of the labels, so a person may edit them.
"""

import errno
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import filelock
import msgspec

from foretell.analysis.editing import editable, for_training
from foretell.annotation.rows import (
    LABEL_COLUMNS,
    NO_CLASS,
    Answer,
    Item,
    Row,
    Task,
    key_of,
    read_items,
    text_of,
)
from foretell.data.classes import class_key
from foretell.data.tag.records import read_sequences
from foretell.data.tag.words import Span
from foretell.data.text.records import Text, read_texts
from foretell.errors import InputError
from foretell.files.columns import CHOSEN_BY, SUGGESTED_LABEL, as_list
from foretell.files.destinations import patiently, writing
from foretell.files.output import rows_saved_to
from foretell.files.picked import AT_RANDOM
from foretell.files.several import quietly
from foretell.options import Reading

_SUFFIXES = ".csv", ".tsv", ".jsonl", ".json"
_FOLDER = ".foretell-label"


class Notes(msgspec.Struct, frozen=True):
    unused: tuple[str, ...] = ()  # classes that no row has yet
    retired: tuple[str, ...] = ()  # former names, which --classes must not bring back
    skipped: tuple[int, ...] = ()  # keys of texts


@dataclass(frozen=True)
class Labels:
    """All that has been done so far. An earlier one is what undo goes back to."""

    train: tuple[Row, ...] = ()
    test: tuple[Row, ...] = ()
    notes: Notes = Notes()

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(name for row in (*self.train, *self.test) for name in row.names)

    @cached_property
    def classes(self) -> list[str]:
        return sorted({*self.counts, *self.notes.unused}, key=lambda name: (name.casefold(), name))

    @cached_property
    def any_has_several(self) -> bool:
        return any(len(row.answer or ()) > 1 for row in (*self.train, *self.test))

    def noting(self, **changes: Any) -> "Labels":
        return replace(self, notes=msgspec.structs.replace(self.notes, **changes))


class Store:
    def __init__(self, out: Path, task: Task, encoding: str | None = None) -> None:
        self.task, self._encoding = task, encoding
        self.paths = out, out.with_stem(f"{out.stem}-test")
        self._targets = [Path(os.path.realpath(path)) for path in self.paths]  # past any link
        self._notes = _aside(self._targets[0], "notes.json")
        self._versions: list[object] = []
        self.labels = Labels()

    @classmethod
    @contextmanager
    def opened(cls, out: Path, task: Task, encoding: str | None = None) -> Iterator["Store"]:
        """Read what was saved, and keep every other process from the files meanwhile."""
        if out.suffix.lower() not in _SUFFIXES:
            raise InputError(f"--out {out} must end in {' or '.join(_SUFFIXES)}.")
        store = cls(out, task, encoding)
        with ExitStack() as locks:
            for path, target in zip(store.paths, store._targets, strict=True):
                with writing(path):
                    lock = _aside(target, "lock")
                    lock.parent.mkdir(parents=True, exist_ok=True)
                    try:
                        locks.enter_context(filelock.FileLock(lock, blocking=False))
                    except filelock.Timeout:
                        raise InputError(
                            f"Another foretell label is writing {path}. Use its page, or stop it."
                        ) from None
                    for leftover in lock.parent.glob(".*.partial"):  # of a process that was killed
                        leftover.unlink()
            store.refresh()
            yield store

    def refresh(self) -> bool:
        """Read the files if another program has changed them. Return whether it had."""
        if (versions := self._versions_on_disk()) == self._versions:
            return False
        train, test = map(self._read, self.paths)
        if train and all(row.chosen_by == AT_RANDOM for row in train):
            raise InputError(f"{self.paths[0]} holds the random rows of a job. Change --out.")
        notes = Notes()
        with suppress(FileNotFoundError, msgspec.DecodeError):  # no label depends on them
            notes = msgspec.json.decode(self._notes.read_bytes(), type=Notes)
        self.labels, self._versions = Labels(train, test, notes), versions
        return True

    def save(self, labels: Labels) -> None:
        """Return only when all is on disk. If there is no room, nothing changes."""
        before, ready = self.labels, list[tuple[Path | None, Path]]()
        as_lists = self.task == "classify" and labels.any_has_several
        is_respelled = self.task == "classify" and as_lists != before.any_has_several
        files = (labels.train, before.train), (labels.test, before.test)
        with writing(self.paths[0]):
            for target, (rows, saved) in zip(self._targets, files, strict=True):
                if rows != saved or is_respelled:
                    ready.append((self._write(rows, target, as_lists) if rows else None, target))
            if labels.notes != before.notes:
                draft = self._notes.with_stem("draft-notes")
                draft.write_bytes(msgspec.json.encode(labels.notes))
                ready.append((draft, self._notes))
            if self._versions_on_disk() != self._versions:
                raise InputError(f"Another program is changing {self.paths[0]}. Try again.")
            for written, target in ready:
                _put_in_place(written, target)
        self.labels, self._versions = labels, self._versions_on_disk()

    def _versions_on_disk(self) -> list[object]:
        with writing(self.paths[0]):
            found = (path.stat() if path.exists() else None for path in self._targets)
            return [file and (file.st_ino, file.st_mtime_ns, file.st_size) for file in found]

    def _write(self, rows: tuple[Row, ...], target: Path, as_lists: bool) -> Path:
        column, draft = LABEL_COLUMNS[self.task], _aside(target, f"draft{target.suffix}")
        filled = []
        for row in rows:
            label = {column: _cell(row, as_list=as_lists or self.task == "tag")}
            filled.append(row.source._replace(fields=row.source.fields | {"label": label}))

        def write() -> None:
            draft.unlink(missing_ok=True)
            with rows_saved_to(draft) as add:
                for cells in for_training(filled, target, self.task):
                    add(cells)

        try:
            Context().run(write)  # where no notice is shown, or each label would repeat them
        except InputError as error:  # which names the draft
            cause = getattr(error.__context__, "strerror", None) or str(error).rstrip(".")
            cause = "the disk is full" if cause == os.strerror(errno.ENOSPC) else cause
            raise InputError(
                f"Not saved: {cause}. The earlier labels are safe. Fix that, and try again."
            ) from None
        if target.exists():
            shutil.copymode(target, draft)
        return draft

    def _read(self, path: Path) -> tuple[Row, ...]:
        if not path.exists():
            return ()
        reading = Reading(encoding=self._encoding, skip_unlabelled=True)
        try:
            items = Context().run(lambda: list(read_items(path, reading, self.task)))
        except InputError as error:
            raise InputError(f"{path} already exists, and cannot be continued. {error}") from None
        column, first = LABEL_COLUMNS[self.task], items[0].record.cells
        if not {"row", CHOSEN_BY, column} <= first.keys() or SUGGESTED_LABEL in first:
            raise InputError(
                f"{path} already exists, and is no file of foretell label --task {self.task}. "
                "Choose another --out."
            )
        answers = _read_answers(path, reading, self.task, items)
        rows = []
        for item in items:
            added = {name: item.record.cells.get(name) for name in ("row", CHOSEN_BY)}
            source, text = editable(item, {column: None}, added), text_of(item)
            rows.append(Row(text, key_of(text), source, answers.get(item.record.where)))
        return tuple(rows)


def _read_answers(
    path: Path, reading: Reading, task: Task, items: list[Item]
) -> dict[str, Answer | None]:
    """Return each row's answer by its place, as training reads it."""
    reading = replace(reading, label_column=[LABEL_COLUMNS[task]])
    if task == "classify":
        texts = Context().run(lambda: list(read_texts(path, reading, labels=True, paired=False)))
        return {text.record.where: _classes_of(text) for text in texts}
    if all(item.record.cells.get("spans") in (None, "") for item in items):
        return {}

    def read() -> dict[str, Answer | None]:
        tagged = read_sequences(path, reading, labels=True, per="word", spans=True)
        return {item.record.where: tuple(item.spans or ()) for item in tagged}

    return quietly(read) or read()  # the second time is to raise the refusal


def _classes_of(text: Text) -> tuple[str, ...] | None:
    cell = next(iter(text.record.fields["label"].values()), None)
    if cell != [] and not text.label:
        return None
    names = (text.record.string(name, "label").strip() for name in as_list(cell))
    return tuple(dict.fromkeys(name for name in names if name and class_key(name) != NO_CLASS))


def _cell(row: Row, *, as_list: bool) -> Any:
    if row.answer is None:
        return None
    if not as_list:
        return row.answer[0] if row.answer else NO_CLASS
    return [quoted(part, row.text) if isinstance(part, Span) else part for part in row.answer]


def quoted(span: Span, text: str) -> dict[str, Any]:
    start, end, label = span
    return {"start": start, "end": end, "text": text[start:end], "label": label}


def _aside(target: Path, name: str) -> Path:
    return target.parent / _FOLDER / target.name / name


def _put_in_place(written: Path | None, target: Path) -> None:
    """A file with no rows is removed, since training would refuse it."""
    if written is None:
        patiently(partial(target.unlink, missing_ok=True), target)
    else:
        patiently(partial(written.replace, target), target)
    with suppress(OSError):  # Windows cannot open a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could undo the change of name
        finally:
            os.close(folder)
