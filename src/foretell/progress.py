"""Notices and progress on stderr. Silent, except inside `shown()`."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

Update = Callable[[float, str], None]  # the share that is done, and a few words on the state

_SECONDS_BETWEEN_LINES = 10
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_console: ContextVar[Console | None] = ContextVar("console", default=None)


def printable(text: str) -> str:
    """Spell out the control characters that a terminal would obey."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


@contextmanager
def shown(wanted: bool = True) -> Iterator[None]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    token = _console.set(console if wanted else _console.get())
    try:
        yield
    finally:
        _console.reset(token)


def is_shown() -> bool:
    return _console.get() is not None


def notify(message: str) -> None:
    if console := _console.get():
        console.print(printable(message))


@contextmanager
def track(label: str) -> Iterator[Update]:
    """Show a bar on a terminal, and a plain line now and then anywhere else."""
    console = _console.get()
    started = last_line = time.monotonic()

    def describe(done: float, state: str) -> str:
        left = (time.monotonic() - started) * (1 - done) / done if done else 0
        clock = f"{int(left // 60)}:{int(left % 60):02} left" if done else ""
        return ", ".join(filter(None, [state, clock]))

    def write_line(done: float, state: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            notify(f"{label} {done:.0%}: {describe(done, state)}")

    if console is None or not console.is_terminal:
        yield write_line
        return
    columns = TextColumn(label), BarColumn(20), TaskProgressColumn(), "{task.description}"
    with Progress(*columns, console=console, transient=True, refresh_per_second=2) as bar:
        row = bar.add_task("", total=1)
        yield lambda done, state: bar.update(row, completed=done, description=describe(done, state))
