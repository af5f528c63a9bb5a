"""What was done to the user's data: said aloud, and counted for the result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from foretell.progress import warn

Kind = Literal[
    "rows_left_out",
    "files_left_out",
    "labels_merged",
    "spans_widened",
    "spans_left_out",
    "labels_corrected",
    "texts_shortened",
    "unknown_characters",
    "unknown_categories",
]


class Changes:
    def __init__(self) -> None:
        self._by_message: dict[str, tuple[Kind, int]] = {}  # a file that is read twice counts once

    def as_result(self) -> dict[str, dict[str, int]]:
        """Return what a result gains. It holds counts alone, so a run can store it."""
        counts: Counter[str] = Counter()
        for kind, count in self._by_message.values():
            counts[kind] += count
        return {"data_changes": dict(counts)}


_recording: ContextVar[Changes | None] = ContextVar("changes", default=None)


def changed(kind: Kind, count: int, message: str) -> None:
    """Report that so many rows, labels or texts were changed. The message says where and why."""
    if (changes := _recording.get()) is not None:
        if message in changes._by_message:
            return
        changes._by_message[message] = kind, count
    warn(message)


def leave_out(places: Sequence[str], what: str) -> None:
    """Report the rows at these places as left out, if there are any."""
    if count := len(places):
        changed("rows_left_out", count, f"Leaving out {count:,} {what}, from {places[0]} on.")


@contextmanager
def recorded() -> Iterator[Changes]:
    """Collect the changes that are reported inside the block."""
    changes = Changes()
    token = _recording.set(changes)
    try:
        yield changes
    finally:
        _recording.reset(token)
