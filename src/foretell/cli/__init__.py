"""The `foretell` command: flags in, calls to the Python interface, results out."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any, NoReturn, TextIO, cast

from cyclopts import CycloptsError

from foretell.cli.commands import app
from foretell.cli.training import explain_foreign_flag
from foretell.errors import InputError, Stopped
from foretell.progress import printable, shown, worded_by


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Bad input exits with status 2 and a message, never a traceback."""
    if arguments is None:  # the process is ours, and need not search PyTorch's objects for cycles
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    try:
        # Under torchrun, one process speaks.
        with _streams(), _stopping_on_sigterm(), shown(os.environ.get("RANK", "0") == "0"):
            with worded_by(str):
                app(arguments, exit_on_error=False, print_error=False, result_action="return_none")
            sys.stdout.flush()
    except (InputError, CycloptsError) as error:
        message = None
        if isinstance(error, CycloptsError):
            error.verbose = False
            message = explain_foreign_flag(error)
        _exit(message or str(error), 2)
    except Stopped as stop:
        _exit(str(stop), 128 + stop.signal_number)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        pass
    except OSError as error:  # a failure of the user's own files is an InputError already
        place = error.filename or "stdout or the temporary folder"
        _exit(f"Cannot use {place}: {error.strerror or error}. Check its disk and permissions.", 2)


def _exit(message: str, status: int) -> NoReturn:
    with _streams(), suppress(OSError):
        print(f"foretell: {printable(message)}", file=sys.stderr)
    sys.exit(status)


class _Stdout:
    """Windows reports a closed pipe as EINVAL. That means a broken pipe only on this stream."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._call(self._stream.write, text)

    def flush(self) -> None:
        self._call(self._stream.flush)

    @staticmethod
    def _call(method: Callable[..., Any], *arguments: str) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError from None
            raise


@contextmanager
def _streams() -> Iterator[None]:
    """Let any text be printed in any locale, and leave nothing for Python to fail on at exit."""
    for name in "stdout", "stderr":
        if (stream := getattr(sys, name)) is None:  # it was closed before we started
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))
        elif isinstance(stream, io.TextIOWrapper):
            with suppress(OSError):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with redirect_stdout(cast(TextIO, _Stdout(sys.stdout))):
            yield
    finally:
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except OSError:
                with suppress(OSError):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Unwind as Ctrl-C does, so that no part of a file is left behind."""

    def stop(number: int, _: object) -> None:
        raise Stopped("Stopped.", number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
