"""Changing several files of a folder as one, by one writer at a time.

New files are written in `.writing`. Renaming that to `.written` is the moment of change: from then
on readers prefer what it holds, while its files are moved into place one by one. A process that is
killed at any point leaves the old set or the new one.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
from safetensors import SafetensorError

from foretell.files.destinations import writing
from foretell.errors import InputError

_WRITING, _WRITTEN, _LOCK = ".writing", ".written", ".lock"
_REMOVED = ".removed"  # after a name in `.written`: the file of that name is to go


def current(folder: Path, name: str) -> Path:
    """Return the newest whole version of a file."""
    return folder / _WRITTEN / name if os.path.exists(folder / _WRITTEN / name) else folder / name


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other writers out. A folder that is made here and left empty is removed again."""
    with writing(folder):
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / _LOCK)
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another run is using {folder}. Choose another folder.") from None
    try:
        with writing(folder):
            _settle(folder)
        yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()  # while it is held, or the next run's lock could go with it
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()


@contextmanager
def replacing(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield a place for new versions of these files. Those that get none are removed."""
    aside = folder / _WRITING
    with writing(folder, SafetensorError):
        try:
            aside.mkdir(parents=True)
            yield aside
            new = {path.name for path in aside.iterdir()}
            for name in new:
                with open(aside / name, "r+b") as file:
                    os.fsync(file.fileno())  # or a power cut could keep the rename but not the data
            for name in set(names) - new:
                (aside / f"{name}{_REMOVED}").touch()
            aside.rename(folder / _WRITTEN)
        finally:
            _settle(folder)


def _settle(folder: Path) -> None:
    """Drop a change that was not made, and finish one that was."""
    shutil.rmtree(folder / _WRITING, ignore_errors=True)
    if (folder / _WRITTEN).is_dir():
        for path in list((folder / _WRITTEN).iterdir()):
            if path.suffix == _REMOVED:
                (folder / path.stem).unlink(missing_ok=True)
                path.unlink()
            else:
                path.replace(folder / path.name)
        (folder / _WRITTEN).rmdir()
