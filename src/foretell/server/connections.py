"""Who may connect and for how long, and how the server stops."""

import asyncio
import re
import signal
from types import FrameType

import uvicorn
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from foretell.server import requests

_LOOPBACK = r"([\w.-]+\.)?localhost\.?|127(\.\d+){1,3}|0\.0\.0\.0|\[::1\]"


def local_only(app: ASGIApp, name: str) -> ASGIApp:
    """Refuse web pages, which reach loopback through the user's browser. `name` is --host."""
    own = re.compile(rf"({_LOOPBACK}|{re.escape(name)})(:\d+)?", re.IGNORECASE)

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", name), headers.get("origin")
        # A proxy changes the Host. Neither of these headers can come from another site's page.
        vouched = headers.get("sec-fetch-site") == "same-origin" or "x-requested-with" in headers
        if not own.fullmatch(host):  # a site can point its own name at 127.0.0.1
            cause = "The Host is not localhost. Have your proxy send 'Host: localhost'."
        elif origin and origin.partition("://")[2] != host and not vouched:
            cause = "Another site's page may not call this server. Send no Origin header."
        else:
            return await app(scope, receive, send)
        await JSONResponse({"detail": cause}, 403)(scope, receive, send)

    return guarded


class Connection(H11Protocol):
    """uvicorn would wait for ever for a request's headers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_headers()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._await_headers()
        super().on_response_complete()

    def _await_headers(self) -> None:
        self._timer = self.loop.call_later(requests.MAX_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app, http=Connection, ws="none", lifespan="off", log_config=None, access_log=False
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A signal is the usual way to end, so unlike uvicorn, do not raise it again afterwards."""
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True
