"""Notices and progress on stderr. Silent, except inside `shown()`."""

import os
import re
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TextIO, cast

from foretell.errors import InputError
from foretell.installs import explaining_missing_packages

if TYPE_CHECKING:
    from rich.console import Console

Update = Callable[[float, str], None]  # the fraction that is done, and a few words on the state
Wording = Callable[[str], str]

_SECONDS_BETWEEN_LINES = 10
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Forgiving:
    """A stream whose failure, as when its reader has gone, does not end the work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


@dataclass
class _Display:
    stream: TextIO
    omitted: str | None
    said: set[str] = field(default_factory=set)  # a file that is read twice is announced once

    def say(self, line: str) -> None:
        if self.is_terminal:
            self.console.print(line)  # above any bar
        else:
            print(line, file=self.stream, flush=True)

    @cached_property
    def is_terminal(self) -> bool:
        """rich decides, but is not imported for a plain pipe or file."""
        is_forced = "FORCE_COLOR" in os.environ or "TTY_COMPATIBLE" in os.environ
        with suppress(AttributeError, ValueError):  # a stream may be closed, or only have `write`
            return (is_forced or self.stream.isatty()) and self.console.is_terminal
        return False

    @cached_property
    def console(self) -> "Console":
        from rich.console import Console  # a quick answer takes less time than this import

        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
        return Console(file=self.stream, soft_wrap=True, **plain)


_display: ContextVar[_Display | None] = ContextVar("display", default=None)
_wording: ContextVar[Wording | None] = ContextVar("wording", default=None)


def printable(text: str) -> str:
    """Spell out the control characters that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def key_in_words(key: str) -> str:
    """Return what the terminal and the pages call a key of a result."""
    renamed = {"automated": "coverage", "broken": "worsened", "mended": "improved"}
    return renamed.get(key, key.replace("_", " "))


def shared_folder(places: Iterable[str]) -> str:
    """Return the folder that starts all of these places, such as "data/" of "data/a.csv line 7"."""
    start = os.path.commonprefix(list(places))
    return start[: max(start.rfind("/"), start.rfind(os.sep)) + 1]


@contextmanager
def shown(wanted: bool = True, *, omitting: str | None = None) -> Iterator[None]:
    """Show notices, apart from any that contain `omitting`."""
    if not wanted or sys.stderr is None:
        yield
        return
    stderr = cast(TextIO, _Forgiving(getattr(sys.stderr, "rich_proxied_file", sys.stderr)))
    token = _display.set(_Display(stderr, omitting))
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def worded_by(wording: Wording) -> Iterator[None]:
    """Messages name options as flags. The outermost caller puts them in its own terms."""
    wording = _wording.get() or wording
    token = _wording.set(wording)
    try:
        with explaining_missing_packages():
            yield
    except InputError as error:
        error.args = (wording(str(error)),)
        raise
    finally:
        _wording.reset(token)


def is_shown() -> bool:
    return _display.get() is not None


def notify(message: str) -> None:
    if (display := _display.get()) and message not in display.said:
        display.said.add(message)
        if not (display.omitted and display.omitted in message):
            display.say(printable((_wording.get() or str)(message)))


def warn(message: str) -> None:
    """Say what must be heard even where notices are not shown."""
    if is_shown():
        notify(f"Warning: {message}")
    else:
        # The warning is of the user's own line: the one that called the outermost of our frames.
        frames = traceback.walk_stack(sys._getframe())
        modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
        ours = [level for level, name in enumerate(modules, 1) if name.startswith("foretell.")]
        level = ours[-1] + 1 + len([*takewhile("contextlib".__eq__, modules[ours[-1] :])])
        warnings.warn((_wording.get() or str)(message), stacklevel=level)


@contextmanager
def track(label: str, already: float = 0.0) -> Iterator[Update]:
    """Show a bar on a terminal, and a plain line now and then anywhere else.

    `already` is the fraction that was done at the start.
    """
    display = _display.get()
    started = last_line = time.monotonic()

    def describe(done: float, state: str) -> str:
        if done <= already:
            return state
        left = (time.monotonic() - started) * (1 - done) / (done - already)
        return ", ".join(filter(None, [state, f"{int(left // 60)}:{int(left % 60):02} left"]))

    def write_line(done: float, state: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            notify(f"{label} {done:.0%}: {describe(done, state)}")

    if display is None or not display.is_terminal:
        yield write_line
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn(label), BarColumn(20), TaskProgressColumn(), "{task.description}"
    # Results printed meanwhile go above the bar on a terminal, and otherwise where they belong.
    style: dict[str, Any] = {"transient": True, "redirect_stdout": sys.stdout.isatty()}
    with Progress(*columns, console=display.console, refresh_per_second=2, **style) as bar:
        row = bar.add_task("", total=1)
        yield lambda done, state: bar.update(row, completed=done, description=describe(done, state))
