"""Threads for the work around the model: parsing, tokenising and decoding.

Beside a thread that runs Python, each of the model's operations waits 5 ms for the GIL. So while a
short request is in flight, the threads of long ones stand still.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

_LONGEST_PAUSE, _RESPITE = 0.5, 0.05  # seconds; so no stream of short requests starves a long one


class SlowLane(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(4)
        self._fast = ThreadPoolExecutor(1)
        self._overtaking, self._clear, self._respite_ends = 0, threading.Event(), 0.0

    @contextmanager
    def overtaken(self) -> Iterator[Executor]:
        """Yield the thread of short requests, and pause this lane meanwhile."""
        self._overtaking += 1
        self._clear.clear()
        try:
            yield self._fast
        finally:
            self._overtaking -= 1
            if not self._overtaking:
                self._clear.set()

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def pausing() -> Any:
            sys.setprofile(self._pause)  # which runs at each call, so no task needs a hook
            try:
                return work(*args, **kwargs)
            finally:
                sys.setprofile(None)

        return super().submit(pausing)

    def _pause(self, *_: object) -> None:
        if self._overtaking and time.monotonic() > self._respite_ends:
            if not self._clear.wait(_LONGEST_PAUSE):
                self._respite_ends = time.monotonic() + _RESPITE
