"""When to save during training: now and then, and when told to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from foretell.errors import Stopped
from foretell.files.destinations import HeldOpen
from foretell.progress import notify, warn
from foretell.training import ranks
from foretell.training.optimisers import State

_WORK_PER_SAVE = 100  # times as long as the save itself
_MIN_WAIT, _MAX_WAIT = 2, 600  # seconds
_BYTES_PER_SECOND = 1e9  # of the disk, until a save has been timed


class Saver:
    def __init__(self, save: Callable[[State], None], *, size: int, every: int | None) -> None:
        """`size` is about what one save writes, in bytes. `every` counts steps."""
        self._save, self._every, self._signal = save, every, 0
        self._has_learned = False
        self._plan_next(size / _BYTES_PER_SECOND)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Let Ctrl-C and SIGTERM wait for `save_if_due`. A second Ctrl-C does not wait."""

        def note(number: int, _: object) -> None:
            if self._signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number

        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if on_main_thread else []
        earlier = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def save_if_due(self, state: State, *, now: bool = False) -> None:
        """Save `now`, or if it is time on any rank. Raise `Stopped` if any was told to stop."""
        steps = state.history.position.steps
        due = steps % self._every == 0 if self._every else time.monotonic() >= self._next
        self._has_learned |= steps > 0
        votes = ranks.summed({"save": now or (due and steps > 0), "stop": bool(self._signal)})
        if votes["stop"] and not self._has_learned:  # and it must not replace an earlier run
            raise Stopped("Stopped before the first step.", self._signal or signal.SIGTERM)
        if votes["stop"]:
            notify("Saving before stopping.")
        if votes["save"] or votes["stop"]:
            started = time.monotonic()
            ranks.on_leader(lambda: self._try_saving(state, last=bool(votes["stop"])))
            self._plan_next(time.monotonic() - started)
        if votes["stop"]:
            raise Stopped(
                f"Saved at step {steps:,}. To go on, run the same command with --resume "
                "(in place of any --overwrite).",
                self._signal or signal.SIGTERM,
            )

    def _try_saving(self, state: State, *, last: bool) -> None:
        try:
            self._save(state)
        except HeldOpen:
            if last:
                raise
            warn("Another program has a file of the run open. Saving will be retried.")

    def _plan_next(self, cost: float) -> None:
        self._next = time.monotonic() + min(max(_MIN_WAIT, _WORK_PER_SAVE * cost), _MAX_WAIT)
