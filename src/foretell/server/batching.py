"""One model for many requests, of which a short one waits for at most a window of a long one.

Whatever arrives during a pass shares the next one. No request waits for others to join it.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import to_json
from torch import Tensor

from foretell.nn.batch import inference_tokens, micro_batches
from foretell.options import Reading
from foretell.server.lanes import SlowLane
from foretell.server.requests import parse
from foretell.tasks.labelling import Labelling

_SMALL_BYTES = 2000  # about a window of text
_TOKENS_AT_ONCE = 16_384  # of one request: enough to find records of like length


class Part(NamedTuple):
    """As much of one request as goes in a pass."""

    windows: list[Any]
    outputs: asyncio.Future[list[Tensor]]

    @property
    def size(self) -> int:
        return sum(window.size for window in self.windows)


class Batcher:
    def __init__(self, task: Labelling[Any, Any]) -> None:
        device = task.transformer.device
        self._task, self._tokens = task, inference_tokens(device)
        self._turn = min(task.window, self._tokens) if device.type == "cpu" else self._tokens
        self._short, self._long = deque[Part](), deque[Part]()
        self._worker: asyncio.Task[None] | None = None
        self._lane, self._model = SlowLane(), ThreadPoolExecutor(1)
        self._by_size: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def predict(self, body: bytes, is_abandoned: Callable[[], Awaitable[bool]]) -> bytes:
        """Return the answers as JSON. A request queues one part at a time."""
        is_small, answers = len(body) <= _SMALL_BYTES, list[bytes]()
        with self._lane.overtaken() if is_small else nullcontext(self._lane) as lane:
            run: Any = partial(asyncio.get_running_loop().run_in_executor, lane)
            records = await run(parse, body)
            # To bound memory, large bodies go one at a time for each order of magnitude.
            async with nullcontext() if is_small else self._by_size[len(str(len(body)))]:
                items = await run(self._read, records)
                while len(answers) < len(records):
                    examples, windows = await run(self._encode, items)
                    is_short = is_small and sum(it.size for it in windows) <= self._turn
                    outputs: dict[int, Tensor] = {}
                    for indices in micro_batches(windows, self._tokens if is_short else self._turn):
                        if not is_short and await is_abandoned():
                            return b""
                        found = await self._infer([windows[at] for at in indices], is_short)
                        outputs.update(zip(indices, found, strict=True))
                    answers += await run(self._describe, examples, outputs)
        return b"[%b]" % b",".join(answers)

    def _read(self, records: list[Any]) -> Iterator[Any]:
        """Find any fault before the work. Words take far more memory than text, so keep none."""
        deque(self._task.read(records, Reading()), maxlen=0)
        return iter(self._task.read(records, Reading()))

    def _encode(self, items: Iterator[Any]) -> tuple[list[Any], list[Any]]:
        examples, tokens = [], 0
        while tokens < _TOKENS_AT_ONCE and (item := next(items, None)) is not None:
            examples.append(self._task.encode_one(item))
            tokens += examples[-1].size
        return examples, [window for it in examples for window in self._task.windows(it)]

    def _describe(self, examples: list[Any], outputs: dict[int, Tensor]) -> list[bytes]:
        ordered = (outputs[at] for at in range(len(outputs)))
        counts = map(len, map(self._task.windows, examples))
        joined = [self._task.joined(list(islice(ordered, count))) for count in counts]
        answers = self._task.answers(examples, joined)
        return [to_json(answer.result, inf_nan_mode="null") for answer in answers]

    async def _infer(self, windows: list[Any], is_short: bool) -> list[Tensor]:
        part = Part(windows, asyncio.get_running_loop().create_future())
        (self._short if is_short else self._long).append(part)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await part.outputs

    async def _work(self) -> None:
        """The two queues take turns, so neither starves."""
        while self._short or self._long:
            for waiting, room in (self._short, self._tokens), (self._long, self._turn):
                parts: list[Part] = []
                while waiting and ((room := room - waiting[0].size) >= 0 or not parts):
                    parts.append(waiting.popleft())
                if parts:
                    await self._answer(parts)

    async def _answer(self, parts: list[Part]) -> None:
        windows, loop = [it for part in parts for it in part.windows], asyncio.get_running_loop()
        try:
            outputs = iter(await loop.run_in_executor(self._model, self._task.infer, windows))
        except Exception as error:
            if parts[1:]:  # only the request that caused it may fail
                for part in parts:
                    await self._answer([part])
            elif not parts[0].outputs.cancelled():
                parts[0].outputs.set_exception(error)
            return
        for part in parts:
            own = list(islice(outputs, len(part.windows)))
            if not part.outputs.cancelled():
                part.outputs.set_result(own)
