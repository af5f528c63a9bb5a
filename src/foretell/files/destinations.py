"""Writing where the user asked, with nothing overwritten and each failure named."""

import errno
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from foretell.errors import InputError

_OUT_OF_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_PAUSES = [0.01 * 2**attempt for attempt in range(10)]  # seconds; ten in all


class HeldOpen(InputError):
    """Another program keeps a file from being moved or replaced."""


@contextmanager
def writing(path: Path, *symptoms: type[Exception]) -> Iterator[None]:
    """Turn a failure to write into an `InputError`. These exceptions mean one too."""
    failures: tuple[type[Exception], ...] = OSError, *symptoms
    try:
        yield
    except failures as error:
        if os.strerror(errno.ENOSPC) in str(error):  # safetensors gives only the words
            raise InputError(
                f"Cannot write {path}: the disk is full. What was saved before is intact. Free "
                "some space and run the command again (a training run, with --resume)."
            ) from None
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {path}: {reason}. Choose another path.") from None


@contextmanager
def needing_room(path: Path) -> Iterator[None]:
    """As `writing`, around other work too, whose failures are not this file's."""
    try:
        yield
    except OSError as error:
        with writing(path) if error.errno in _OUT_OF_ROOM else nullcontext():
            raise


@contextmanager
def temporary_file() -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        raise InputError(
            f"Cannot write to the temporary folder: {error.strerror}. "
            "Free some space there, or name another folder in TMPDIR."
        ) from None


def patiently(change: Callable[[], object], path: Path) -> None:
    """On Windows, a file cannot be moved while a virus scanner or an indexer has it open."""
    for pause in _PAUSES:
        try:
            change()
            return
        except PermissionError:
            time.sleep(pause)
    raise HeldOpen(
        f"Cannot replace {path}: it is protected, or another program has it open. Close that, "
        "and run the command again (a training run, with --resume)."
    )


def check_writable(folder: Path) -> Path:
    """Return the folder, or the nearest above it that exists, if a file can be made there."""
    with writing(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        # Not with `tempfile`, which on Windows tries again almost for ever if it is refused.
        probe = _hidden_in(nearest)
        probe.touch(exist_ok=False)
        with suppress(PermissionError):
            probe.unlink()
    return nearest


def check_new_file(out: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """Refuse a path that may not be written to, or cannot be. Create nothing."""
    path = Path(os.path.expanduser(out))
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out {path} must end in {' or '.join(suffixes)}.")
    _require_absent(path)
    check_writable(path.parent)
    return path


@contextmanager
def new_file(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Create a file in `mode` "t" or "b", with its folders. It gets its name only when whole."""
    partial = _hidden_in(path.parent)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("x" + mode, **options)
    try:
        with needing_room(path), file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _require_absent(path)
        with writing(path):
            patiently(lambda: partial.rename(path), path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _require_absent(path: Path) -> None:
    with writing(path, ValueError), suppress(FileNotFoundError):  # as for a null character
        path.lstat()
        raise InputError(f"{path} already exists. Remove it, or choose another --out.")


def _hidden_in(folder: Path) -> Path:
    return folder / f".{secrets.token_hex(8)}.partial"
