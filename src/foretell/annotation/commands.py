"""The commands that turn the labels so far into a measured model."""

import os
import shlex
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from foretell.annotation.names import are_read_plainly
from foretell.annotation.rows import NO_CLASS
from foretell.annotation.store import Store
from foretell.data.classes import listed

# The accuracy to ask of calibrate, by the number of distinct test texts that it needs. With fewer
# than 14 it can promise nothing, even if none is wrong.
_TARGETS = {14: 0.8, 290: 0.9, 590: 0.95}


class NextSteps(NamedTuple):
    commands: list[str]
    notes: list[str]


def next_steps(store: Store, base: str | None) -> NextSteps:
    labels, is_tagger = store.labels, store.task == "tag"
    several = not is_tagger and labels.any_has_several
    train, test = (
        [row for row in rows if row.answer is not None] for rows in (labels.train, labels.test)
    )
    no_class = [] if is_tagger or several else [NO_CLASS]
    trained = Counter(name for row in train for name in row.names or no_class)
    tested = {name for row in test for name in row.names or no_class}
    if len(trained) < (1 if is_tagger else 2) or (no_class and len(trained) > 0.9 * len(train)):
        need = "an entity" if is_tagger else "two classes, and a few texts in each"
        return NextSteps([], [f"Label some more texts first. Training needs {need}."])

    run, (train_file, test_file) = _new_run(store.paths[0]), map(_as_argument, store.paths)
    has_unlabelled = len(train + test) < len(labels.train + labels.test)
    flags = ["--skip-unlabelled"] if has_unlabelled else []
    own = ["--base", base] if base else []
    if several and all(len(row.names) < 2 for row in train):
        own.append("--multi-label")
    if no_class and not are_read_plainly(labels.classes):
        flags += ["--label-kind", "text"]
    commands, notes = [["train", store.task, train_file, *own, *flags, "--out", run]], []
    if unseen := sorted(tested - trained.keys() - {NO_CLASS}):
        notes.append(f"Only random rows have {listed(unseen)}, so the model cannot learn that yet.")
    if not test:
        notes.append("There are no random rows yet, so nothing can measure the model.")
    elif unseen and not is_tagger and (several or any("=" in name for name in unseen)):
        notes.append("To measure the model, label a text of each such class, or merge it away.")
    else:
        if no_class and (unseen or NO_CLASS in tested | trained.keys()):
            flags += ["--none-label", NO_CLASS, *(f"--rename={name}={NO_CLASS}" for name in unseen)]
        commands.append(["eval", run, test_file, *flags])
        texts = len({row.key for row in test})
        if no_class and texts >= min(_TARGETS):
            target = max(accuracy for needed, accuracy in _TARGETS.items() if texts >= needed)
            commands.append(["calibrate", run, test_file, "--target", str(target), *flags])
            notes.append("If calibrate cannot promise that accuracy, it says which it can.")
        elif no_class:
            notes.append(
                f"To promise an accuracy, calibrate needs at least {min(_TARGETS)} different "
                f"random texts, and there are {texts}."
            )
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return NextSteps([join(["foretell", *words]) for words in commands], notes)


def _new_run(out: Path) -> str:
    run, number = Path("runs", out.stem), 1
    while run.exists():
        number += 1
        run = Path("runs", f"{out.stem}-{number}")
    return str(run)


def _as_argument(path: Path) -> str:
    return os.path.join(".", path) if str(path).startswith("-") else str(path)
