"""The routes of the labelling page.

    GET  /state      the text to label, with any suggestions; the classes; and a `version`
    GET  /groups     groups of like texts
    GET  /progress   the learning curve, and the commands to train with
    POST /action     {"version": ..., "action": "label", "labels": ["billing"]}, or another below

An action is answered with the new state, once it is on disk. One with an old version gets 409.
"""

import json
import threading
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

from foretell.annotation.commands import next_steps
from foretell.annotation.curve import Curve
from foretell.annotation.session import Outdated, Session
from foretell.data.tag.words import Span
from foretell.errors import InputError
from foretell.server.requests import Admission

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src data:; frame-ancestors 'none'",
}


class Action(msgspec.Struct, tag_field="action", tag=str.lower, forbid_unknown_fields=True):
    version: str


class Label(Action):
    labels: list[str] = []  # a new name makes a class, and none at all means no class
    spans: list[Span] = []  # each is a start, an end and a type, in code points


class Add(Action):
    name: str


class Rename(Action):
    name: str
    to: str


class Remove(Action):
    name: str


# fmt: off
class Skip(Action): ...
class Unskip(Action): ...
class Undo(Action): ...
# fmt: on


_read_action = msgspec.json.Decoder(Label | Add | Rename | Remove | Skip | Unskip | Undo).decode


def application(session: Session, base: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    admission, curve, lock = Admission(), Curve(session.learner), threading.Lock()

    @app.exception_handler(InputError)
    def refuse(_: Request, error: InputError) -> Response:
        return _json({"detail": str(error)}, 409 if isinstance(error, Outdated) else 422)

    @app.get("/")
    def page() -> Response:
        store, inbox = session.store, session.learner.inbox
        html = _templates().get_template("label.html")
        shown = {"task": store.task, "paths": store.paths, "rows": inbox.copies.total()}
        return Response(html.render(shown, name=inbox.name), 200, _HEADERS, "text/html")

    @app.get("/{name}.js")
    def script(name: str) -> Response:
        scripts = {file.name: file for file in (files(__package__) / "page").iterdir()}
        if (file := scripts.get(f"{name}.js")) is None:
            return _json({"detail": "Not Found"}, 404)
        return Response(file.read_bytes(), 200, _HEADERS, "text/javascript")

    @app.get("/state")
    def state() -> Response:
        with lock:
            session.refresh()
            return _json(session.view())

    @app.get("/groups")
    def groups() -> Response:
        return _json(session.learner.groups())

    @app.get("/progress")
    def progress() -> Response:
        points = curve.points()
        with lock:
            return _json({"curve": points, **next_steps(session.store, base)._asdict()})

    @app.post("/action")
    async def action(request: Request) -> Response:
        async with admission.body(request) as sent:
            return await run_in_threadpool(act, sent)

    def act(sent: bytes) -> Response:
        try:
            asked = _read_action(sent)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return _json({"detail": f"That is no action: {error}."}, 400)
        with lock:
            session.require(asked.version)
            _carry_out(asked, session)
            return _json(session.view())

    return app


def _carry_out(action: Action, session: Session) -> None:
    match action:
        case Label():
            session.label(action.labels, action.spans)
        case Add():
            session.add_class(action.name)
        case Rename():
            session.rename(action.name, action.to)
        case Remove():
            session.remove_class(action.name)
        case Skip():
            session.skip()
        case Unskip():
            session.unskip()
        case Undo():
            session.undo()


def _json(value: Any, status: int = 200) -> Response:
    """As ASCII, since a user's text may hold half of a surrogate pair."""
    return Response(json.dumps(value), status, _HEADERS, "application/json")


@cache
def _templates() -> jinja2.Environment:
    loaders = [jinja2.PackageLoader(__package__, "page"), jinja2.PackageLoader("foretell.reports")]
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
    )
