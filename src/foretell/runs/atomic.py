"""Changing several files of a folder as one, by one writer at a time.

New files are written in `.writing`. Renaming that to `.written` is the moment of change: from then
on readers prefer what it holds, while its files are moved into place one by one. A process that is
killed at any point leaves the old set or the new one.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import TypeVar

from foretell.errors import InputError
from foretell.files.destinations import check_writable, patiently, writing

_WRITING, _WRITTEN, _LOCK = ".writing", ".written", ".lock"
_REMOVED = ".removed"  # after a name in `.written`: the file of that name is to go
_READS = 50

Result = TypeVar("Result")


def current(folder: Path, name: str) -> Path:
    """Return the newest whole version of a file."""
    return folder / _WRITTEN / name if os.path.exists(folder / _WRITTEN / name) else folder / name


def exists(folder: Path, name: str) -> bool:
    """Look in the order in which a file moves, so that it cannot slip past."""
    return os.path.isfile(folder / _WRITTEN / name) or os.path.isfile(folder / name)


def read_steadily(folder: Path, names: Iterable[str], read: Callable[[], Result]) -> Result:
    """Read again if it failed while a writer moved these files."""
    for _ in range(_READS):
        before = _versions(folder, names)
        try:
            return read()
        except Exception:
            if _versions(folder, names) == before:
                raise
    return read()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other writers out. A folder that is made here and left empty is removed again."""
    import filelock  # which imports asyncio, and so is slow for those who only read

    with writing(folder):
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder)  # on Windows, the lock would report another run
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
    with writing(folder):
        _settle(folder)  # an earlier change may have met a file that was held open
        try:
            aside.mkdir(parents=True)
            yield aside
            new = {path.name for path in aside.iterdir()}
            for name in new:
                with open(aside / name, "r+b") as file:
                    os.fsync(file.fileno())  # or a power cut could keep the rename but not the data
            for name in set(names) - new:
                (aside / f"{name}{_REMOVED}").touch()
            patiently(partial(aside.rename, folder / _WRITTEN), aside)
        finally:
            _settle(folder)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yield a place for the files of a new or empty folder. A killed writer's do not count."""

    def require_empty() -> None:
        with writing(folder):
            names = set(os.listdir(folder) if folder.exists() else ()) - {_LOCK, _WRITING}
        if any(not fnmatch(name, ".*.partial") for name in names):
            raise InputError(f"{folder} is not empty. Choose a new folder.")

    if not os.path.exists(folder / _WRITTEN):  # which claiming the folder moves into place
        require_empty()
    with claimed(folder):
        require_empty()
        with replacing(folder, []) as aside:
            yield aside


def _settle(folder: Path) -> None:
    """Drop a change that was not made, and finish one that was."""
    shutil.rmtree(folder / _WRITING, ignore_errors=True)
    if (folder / _WRITTEN).is_dir():
        for path in list((folder / _WRITTEN).iterdir()):
            if path.suffix == _REMOVED:
                patiently(partial((folder / path.stem).unlink, missing_ok=True), folder / path.stem)
                path.unlink()
            else:
                patiently(partial(path.replace, folder / path.name), folder / path.name)
        patiently((folder / _WRITTEN).rmdir, folder / _WRITTEN)


def _versions(folder: Path, names: Iterable[str]) -> list[tuple[Path, int, int]]:
    versions = []
    for path in (place / name for name in names for place in (folder / _WRITTEN, folder)):
        with suppress(OSError):
            status = path.stat()
            versions.append((path, status.st_ino, status.st_mtime_ns))
    return versions
