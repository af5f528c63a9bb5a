"""Batches many requests for one engine. A short one waits for at most a window of a long one.

Whatever arrives during a pass shares the next one. No request waits for others to join it.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from foretell.metrics.intervals import Values
from foretell.predict.cascade import Stage
from foretell.predict.engine import in_order, logits_of
from foretell.tokens.packed import Packed
from foretell.tokens.tree import by_length

IsAbandoned = Callable[[], Awaitable[bool]]


class Part(NamedTuple):
    """As much of one request as goes in a pass."""

    packed: Packed
    logits: asyncio.Future[Values]


class Turns:
    def __init__(self, stage: Stage, model_thread: Executor) -> None:
        self._codec, self._engine, self._model_thread = stage.codec, stage.engine, model_thread
        self._tokens = self._turn = stage.engine.tokens_per_pass
        if stage.engine.on_cpu and stage.engine.has_layers:
            self._turn = min(stage.codec.window, self._tokens)
        self._short, self._long = deque[Part](), deque[Part]()
        self._worker: asyncio.Task[None] | None = None

    async def logits(
        self, packed: Packed, is_small: bool, is_abandoned: IsAbandoned
    ) -> Values | None:
        """A long request queues one part at a time, and gets None once its client has gone."""
        packed = self._codec.in_windows(packed)
        if is_small and 0 < packed.tokens <= self._turn:
            return await self._queued(packed, self._short)
        passes, found = list(by_length(packed.ids.sizes, self._turn)), []
        for sequences in passes:
            if await is_abandoned():
                return None
            found.append(await self._queued(packed.take(sequences), self._long))
        return in_order(packed, passes, found)

    async def _queued(self, packed: Packed, queue: deque[Part]) -> Values:
        part = Part(packed, asyncio.get_running_loop().create_future())
        queue.append(part)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await part.logits

    async def _work(self) -> None:
        """The two queues take turns, so neither starves."""
        while self._short or self._long:
            for waiting, room in (self._short, self._tokens), (self._long, self._turn):
                parts: list[Part] = []
                while waiting and (waiting[0].packed.tokens <= room or not parts):
                    room -= waiting[0].packed.tokens
                    parts.append(waiting.popleft())
                if parts:
                    await self._answer(parts)

    async def _answer(self, parts: list[Part]) -> None:
        packed = Packed.stacked([part.packed for part in parts])
        try:
            work = self._model_thread.submit(logits_of, self._engine, packed)
            logits = await asyncio.wrap_future(work)
        except Exception as error:
            if len(parts) > 1:  # only the request that caused it may fail
                for part in parts:
                    await self._answer([part])
            elif not parts[0].logits.cancelled():
                parts[0].logits.set_exception(error)
            return
        ends = np.cumsum([part.packed.output_counts.sum() for part in parts])
        for part, own in zip(parts, np.split(logits, ends[:-1]), strict=True):
            if not part.logits.cancelled():
                part.logits.set_result(own)
