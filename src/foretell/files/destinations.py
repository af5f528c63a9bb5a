"""Writing where the user asked, with nothing overwritten and each failure named."""

import errno
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from foretell.errors import InputError

_OUT_OF_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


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


def check_new_file(out: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """Refuse a path that may not be written to, or cannot be. Create nothing."""
    path = Path(os.path.expanduser(out))
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out {path} must end in {' or '.join(suffixes)}.")
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Remove it, or choose another --out.")
    with writing(path):
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    return path


@contextmanager
def new_file(path: Path, mode: str, **options: Any) -> Iterator[IO[Any]]:
    """Create a file in `mode` "t" or "b", with its folders. If anything fails, it goes again."""
    with writing(path, ValueError):  # as for a null character
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("x" + mode, **options)
    try:
        with file:
            yield file
    except BaseException as error:
        path.unlink()
        # The caller does other work meanwhile, whose failures are not this file's.
        with writing(path) if getattr(error, "errno", None) in _OUT_OF_ROOM else nullcontext():
            raise
