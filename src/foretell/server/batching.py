"""One model for many requests, of which a short one waits for at most a window of a long one.

Whatever arrives during a pass shares the next one. No request waits for others to join it.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import Context
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from foretell.errors import InputError
from foretell.metrics.intervals import Values
from foretell.options import Reading
from foretell.predict.codec import Tokenised
from foretell.predict.engine import in_order, logits_of
from foretell.predict.predictor import Predictor
from foretell.server.requests import parse
from foretell.tokens.packed import Packed
from foretell.tokens.tree import by_length

_SMALL_BYTES = 2000  # about a window of text
_CHARACTERS_AT_ONCE = 64_000  # of one request: enough to find records of like length

Result = TypeVar("Result")
IsAbandoned = Callable[[], Awaitable[bool]]


class Part(NamedTuple):
    """As much of one request as goes in a pass."""

    packed: Packed
    logits: asyncio.Future[Values]


class Batcher:
    def __init__(self, model: Predictor[Any, Any], threshold: float | None) -> None:
        self._codec, self._engine, self._threshold = model.codec, model.engine, threshold
        self._tokens = self._turn = model.engine.tokens_per_pass
        if model.engine.on_cpu and model.engine.has_layers:
            self._turn = min(model.codec.window, self._tokens)
        self._short, self._long = deque[Part](), deque[Part]()
        self._worker: asyncio.Task[None] | None = None
        self._model_thread, self._large_bodies = ThreadPoolExecutor(1), ThreadPoolExecutor(4)
        self._by_size: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def predict(self, body: bytes, is_abandoned: IsAbandoned) -> bytes:
        """Return the answers as JSON. A request queues one part at a time."""
        is_small, answers = len(body) <= _SMALL_BYTES, list[bytes]()

        async def run(work: Callable[..., Result], *arguments: Any) -> Result:
            if is_small:  # handing it to a thread would take as long as the work
                return Context().run(work, *arguments)  # in which no notice is shown
            return await asyncio.wrap_future(self._large_bodies.submit(work, *arguments))

        asked = await run(parse, body)
        if asked.top_k and self._codec.task != "classify":
            raise InputError("top_k is only for a classifier. Leave it out.")
        # To bound memory, large bodies go one at a time for each order of magnitude.
        async with nullcontext() if is_small else self._by_size[len(str(len(body)))]:
            chunks = self._tokenised(asked.texts, is_small)
            while tokenised := await run(next, chunks, None):
                packed = self._codec.in_windows(tokenised.packed)
                logits: Values | None
                if is_small and 0 < packed.tokens <= self._turn:
                    logits = await self._queued(packed, self._short)
                elif (logits := await self._in_turns(packed, is_abandoned)) is None:
                    return b""
                answers.append(await run(self._as_json, tokenised, logits, asked.top_k))
        return b"[%b]" % b",".join(answers)

    def _tokenised(self, records: list[Any], is_small: bool) -> Iterator[Tokenised[Any]]:
        codec, items, characters = self._codec, [], 0
        if not is_small:  # find any fault before the work; words take much memory, so keep none
            deque(codec.read(records, Reading()), maxlen=0)
        for item in codec.read(records, Reading()):
            items.append(item)
            if (characters := characters + len(item.text)) >= _CHARACTERS_AT_ONCE:
                yield codec.encode(codec.inputs(items))
                items, characters = [], 0
        if items:
            yield codec.encode(codec.inputs(items))

    def _as_json(self, tokenised: Tokenised[Any], logits: Values, top_k: int | None) -> bytes:
        """Return the answers without the brackets of their list."""
        answers = self._codec.answers(tokenised, logits, self._threshold)
        return msgspec.json.encode(answers.results(top_k))[1:-1]

    async def _in_turns(self, packed: Packed, is_abandoned: IsAbandoned) -> Values | None:
        passes, found = list(by_length(packed.ids.sizes, self._turn)), []
        for sequences in passes:
            if await is_abandoned():
                return None
            found.append(await self._queued(packed.take(sequences), self._long))
        return in_order(packed, passes, found)

    async def _queued(self, packed: Packed, queue: deque[Part]) -> Values:
        queue.append(part := Part(packed, asyncio.get_running_loop().create_future()))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await part.logits

    async def _work(self) -> None:
        """The two queues take turns, so neither starves."""
        while self._short or self._long:
            for waiting, room in (self._short, self._tokens), (self._long, self._turn):
                parts: list[Part] = []
                while waiting and ((room := room - waiting[0].packed.tokens) >= 0 or not parts):
                    parts.append(waiting.popleft())
                if parts:
                    await self._answer(parts)

    async def _answer(self, parts: list[Part]) -> None:
        packed = Packed.stacked([part.packed for part in parts])
        try:
            work = self._model_thread.submit(logits_of, self._engine, packed)
            logits = await asyncio.wrap_future(work)
        except Exception as error:
            if parts[1:]:  # only the request that caused it may fail
                for part in parts:
                    await self._answer([part])
            elif not parts[0].logits.cancelled():
                parts[0].logits.set_exception(error)
            return
        ends = np.cumsum([part.packed.output_counts.sum() for part in parts])
        for part, own in zip(parts, np.split(logits, ends[:-1]), strict=True):
            if not part.logits.cancelled():
                part.logits.set_result(own)
