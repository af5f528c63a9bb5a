"""From a request's body to its answers. The model's own work is shared out by `turns.py`."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import Context
from typing import Any, TypeVar

import msgspec

from foretell.errors import InputError
from foretell.options import Reading
from foretell.predict.cascade import Routing
from foretell.predict.predictor import Predictor
from foretell.server.requests import parse
from foretell.server.turns import IsAbandoned, Turns

_SMALL_BYTES = 2000  # about a window of text
_CHARACTERS_AT_ONCE = 64_000  # of one request: enough to find records of like length

Result = TypeVar("Result")


class Batcher:
    def __init__(self, model: Predictor[Any, Any], threshold: float | None) -> None:
        self._codec, self._stages, self._threshold = model.codec, model.stages, threshold
        model_thread = ThreadPoolExecutor(1)  # for all stages, or they would pass the thread limit
        self._turns = [Turns(stage, model_thread) for stage in model.stages]
        # To bound memory, large bodies go one at a time for each order of magnitude. They share a
        # thread too, since the allocator keeps for each thread the most that it has ever needed.
        self._locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._threads: dict[int, Executor] = defaultdict(lambda: ThreadPoolExecutor(1))

    async def predict(self, body: bytes, is_abandoned: IsAbandoned) -> bytes:
        """Return the answers as JSON."""
        is_small, magnitude = len(body) <= _SMALL_BYTES, len(str(len(body)))

        async def run(work: Callable[..., Result], *arguments: Any) -> Result:
            if is_small:  # handing it to a thread would take as long as the work
                return Context().run(work, *arguments)  # in which no notice is shown
            return await asyncio.wrap_future(self._threads[magnitude].submit(work, *arguments))

        asked = await run(parse, body)
        if asked.top_k and self._codec.task != "classify":
            raise InputError("top_k is only for a classifier. Leave it out.")
        answers: list[bytes] = []
        async with nullcontext() if is_small else self._locks[magnitude]:
            chunks = self._tokenised(asked.texts, is_small)
            while routing := await run(next, chunks, None):
                while not routing.is_done:
                    turns, packed = self._turns[routing.place], routing.tokenised.packed
                    logits = await turns.logits(packed, is_small, is_abandoned)
                    if logits is None:
                        return b""
                    await run(routing.settle, logits)
                answers.append(await run(self._as_json, routing, asked.top_k))
        return b"[%b]" % b",".join(answers)

    def _tokenised(self, records: list[Any], is_small: bool) -> Iterator[Routing[Any]]:
        codec, items, characters = self._codec, [], 0
        if not is_small:  # find any fault before the work; words take much memory, so keep none
            deque(codec.read(records, Reading()), maxlen=0)
        for item in codec.read(records, Reading()):
            items.append(item)
            characters += len(item.text)
            if characters >= _CHARACTERS_AT_ONCE:
                yield Routing(self._stages, codec.inputs(items))
                items, characters = [], 0
        if items:
            yield Routing(self._stages, codec.inputs(items))

    def _as_json(self, routing: Routing[Any], top_k: int | None) -> bytes:
        """Return the answers without the brackets of their list."""
        return msgspec.json.encode(routing.answers(self._threshold).results(top_k))[1:-1]
