"""What a request may be, and how many are taken at once. Each refusal names its cause."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

MAX_TEXTS, MAX_BYTES, MAX_SECONDS = 1000, 2_000_000, 20  # for one body
MAX_CHARACTERS = 400_000  # for one record, which is tokenised whole
MAX_REQUESTS, MAX_WAITING_BYTES = 256, 16_000_000  # for all that are not yet answered
_LONGEST_NAME = 200  # of a field; the reader keeps those that it has met

REFUSALS = {
    400: "The body is not valid JSON.",
    403: "On loopback, the request names another Host, or comes from another site's page.",
    408: f"The body took more than {MAX_SECONDS} seconds to arrive.",
    413: f"The body has more than {MAX_BYTES:,} bytes or {MAX_TEXTS:,} texts, or a record has "
    f"more than {MAX_CHARACTERS:,} characters.",
    422: "The body or one of its records is not what this model reads.",
    503: "The queue is full. Try again shortly.",
}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", cache_strings=False)  # or it keeps users' texts

    texts: list[str | dict[str, Any]] = Field(min_length=1, max_length=MAX_TEXTS)
    top_k: int | None = Field(
        None, ge=1, strict=True, description="Give only so many likeliest classes' probabilities."
    )


class Admission:
    """Counts what has been accepted and not yet answered, which is what bounds memory."""

    def __init__(self) -> None:
        self.requests = self.size = 0

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the request's body, and hold its place in the queue meanwhile."""
        _check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        self.requests += 1
        try:
            self._check_room()
            async with asyncio.timeout(MAX_SECONDS):
                async for chunk in request.stream():  # a chunked body states no length
                    body += chunk
                    self.size += len(chunk)
                    _check_size(len(body))
                    self._check_room()
            yield bytes(body)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, REFUSALS[408], {"Connection": "close"}) from None
        finally:
            self.requests -= 1
            self.size -= len(body)

    def _check_room(self) -> None:
        if self.requests > MAX_REQUESTS or self.size > MAX_WAITING_BYTES:
            raise HTTPException(503, REFUSALS[503], {"Retry-After": "1"})


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise HTTPException(413, f"The body has more than {MAX_BYTES:,} bytes. Split it.")


def parse(body: bytes) -> Body:
    try:
        asked = Body.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise _refusal(error) from None
    for number, record in enumerate(asked.texts, 1):
        values = list(_nested(record))
        if sum(len(value) for value in values if isinstance(value, str)) > MAX_CHARACTERS:
            raise HTTPException(
                413, f"Record {number} has more than {MAX_CHARACTERS:,} characters. Split it."
            )
        names = (name for value in values if isinstance(value, dict) for name in value)
        if any(len(name) > _LONGEST_NAME for name in names):
            raise HTTPException(
                422, f"Record {number} has a name of over {_LONGEST_NAME} characters. Shorten it."
            )
    return asked


def _nested(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nested(item)


def _refusal(error: ValidationError) -> HTTPException:
    first = error.errors(include_input=False)[0]
    match first["type"], first["loc"], first["msg"]:
        case "json_invalid", _, message if "hex escape" in message:
            return HTTPException(400, f"{message}. Remove the lone surrogate, half a character.")
        case "json_invalid", _, message if "recursion" in message:
            return HTTPException(400, "The JSON is nested too deeply. Flatten it.")
        case "json_invalid", _, message:
            return HTTPException(400, f'{message}. Send {{"texts": [...]}} in UTF-8.')
        case "too_long", _, _:
            return HTTPException(413, f"The body has more than {MAX_TEXTS:,} texts. Split it.")
        case _, ("texts", int(index), *_), _:
            return HTTPException(422, f"Record {index + 1} is neither a string nor an object.")
    place = repr(str(first["loc"][0])[:80]) if first["loc"] else "The body"
    return HTTPException(422, f'{place}: {first["msg"]}. Send {{"texts": [...]}}.')
