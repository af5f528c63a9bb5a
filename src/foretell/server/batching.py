"""One model for many requests: whatever arrives during a pass shares the next one.

No request waits for others to join it, so a lone one is answered at once.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from foretell.nn.batch import inference_tokens, micro_batches
from foretell.options import Reading
from foretell.tasks.labelling import Labelling

Answer = dict[str, Any]


class Part(NamedTuple):
    """As many records of one request as fill a pass."""

    items: list[Any]
    examples: list[Any]
    answers: asyncio.Future[list[Answer]]

    @property
    def size(self) -> int:
        return sum(example.size for example in self.examples)


class Batcher:
    def __init__(self, task: Labelling[Any, Any]) -> None:
        self._task, self._tokens = task, inference_tokens(task.transformer.device)
        self._waiting: deque[Part] = deque()
        self._worker: asyncio.Task[None] | None = None
        # Reading has a thread of its own, so a bad record is refused while the model is busy.
        self._reader, self._model = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def predict(
        self, records: Sequence[Any], is_abandoned: Callable[[], Awaitable[bool]]
    ) -> list[Answer]:
        """A large request queues one part at a time, so small ones go between its parts."""
        loop = asyncio.get_running_loop()
        items, examples = await loop.run_in_executor(self._reader, self._read, records)
        answers: dict[int, Answer] = {}
        for indices in micro_batches(examples, self._tokens):
            if answers and await is_abandoned():
                return []
            some = [items[at] for at in indices], [examples[at] for at in indices]
            self._waiting.append(part := Part(*some, loop.create_future()))
            if self._worker is None or self._worker.done():
                self._worker = loop.create_task(self._work())
            answers.update(zip(indices, await part.answers, strict=True))
        return [answers[at] for at in range(len(items))]

    def _read(self, records: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        items = list(self._task.read(records, Reading()))
        return items, list(map(self._task.encode_one, items))

    async def _work(self) -> None:
        while self._waiting:
            parts = [self._waiting.popleft()]
            room = self._tokens - parts[0].size
            while self._waiting and (room := room - self._waiting[0].size) >= 0:
                parts.append(self._waiting.popleft())
            await self._answer(parts)

    async def _answer(self, parts: list[Part]) -> None:
        try:
            found = await asyncio.get_running_loop().run_in_executor(self._model, self._run, parts)
        except Exception as error:
            if parts[1:]:  # only the request that caused it may fail
                for part in parts:
                    await self._answer([part])
            elif not parts[0].answers.cancelled():
                parts[0].answers.set_exception(error)
            return
        for part, answers in zip(parts, found, strict=True):
            if not part.answers.cancelled():
                part.answers.set_result(answers)

    def _run(self, parts: list[Part]) -> list[list[Answer]]:
        outputs = iter(self._task.infer([example for part in parts for example in part.examples]))
        return [
            [self._task.answer(it, next(outputs)).result for it in part.examples] for part in parts
        ]
