"""The routes of one model."""

import json
from typing import Any

import jinja2
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from foretell.errors import InputError
from foretell.options.tasks import TITLES
from foretell.predict.codec import Codec
from foretell.predict.labels import MultiLabel
from foretell.predict.predictor import Predictor
from foretell.server.batching import Batcher
from foretell.server.requests import REFUSALS, Admission, Body
from foretell.server.shapes import record_schema, shape_of
from foretell.version import __version__


class Refusal(BaseModel):
    detail: str = Field(description="The cause, and what to do about it.")


def application(model: Predictor[Any, Any], name: str, threshold: float | None = None) -> FastAPI:
    codec = model.codec
    batcher, admission, shape = Batcher(model, threshold), Admission(), shape_of(codec)
    example = {"texts": [shape.example]}
    title = f"{name}: {TITLES[codec.task].lower()}" if name else TITLES[codec.task]
    # FastAPI's own docs pages load their scripts from the internet.
    app = FastAPI(title=title, version=__version__, docs_url=None, redoc_url=None)
    schema = Body.model_json_schema()
    if shape.columns:
        schema["properties"]["texts"]["items"] = record_schema(shape)
    body = {"application/json": {"schema": schema, "example": example}}
    reply = {
        "description": "The answers.",
        "content": {"application/json": {"schema": shape.answers}},
    }
    responses: dict[int | str, dict[str, Any]] = {200: reply}
    for status, cause in REFUSALS.items():
        responses[status] = {"description": cause, "model": Refusal}

    @app.post(
        "/predict",
        responses=responses,
        openapi_extra={"requestBody": {"required": True, "content": body}},
    )
    async def predict(request: Request) -> Response:
        """An answer for each text or record, in order, as `foretell predict --json` gives."""
        async with admission.body(request) as sent:
            try:
                answers = await batcher.predict(sent, request.is_disconnected)
            except InputError as error:  # its own remedy is for a caller with flags
                remedy = f"This model takes {json.dumps(example)}."
                raise HTTPException(422, f"{error.problem} {remedy}") from None
        return Response(answers, media_type="application/json")

    @app.head("/health", include_in_schema=False)
    @app.get("/health", response_description="It is ready.")
    async def health() -> dict[str, str | int]:
        """The model's task, and how many requests are waiting for an answer."""
        return {"status": "ok", "task": codec.task, "waiting": admission.requests}

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        stored = _threshold(codec, threshold)
        return _page(
            "try.html", title=title, example=shape.example, columns=shape.columns, threshold=stored
        )

    @app.get("/docs", include_in_schema=False)
    async def docs(request: Request) -> Response:
        sent, labels = json.dumps(example), codec.stored().get("labels")
        reply = await batcher.predict(sent.encode(), request.is_disconnected)
        answer = json.dumps(json.loads(reply), indent=2, ensure_ascii=False)
        shown = {"sent": sent, "answer": answer, "url": request.url_for("predict")}
        return _page("docs.html", title=title, api=app.openapi(), labels=labels, **shown)

    api = app.openapi()
    api["components"]["schemas"] = shape.objects | api["components"]["schemas"]
    app.openapi = lambda: api  # type: ignore[method-assign]
    return app


def _threshold(codec: Codec[Any, Any], given: float | None) -> dict[str, Any] | None:
    """Return what decides whether a label is given, so that the page can say why none was."""
    if given is not None:
        return {"value": given, "stored": False, "fitted": False}
    target = getattr(codec, "label_type", None)
    if gate := getattr(target, "gate", None):
        stored = {"value": gate.threshold, "stored": True, "fitted": bool(gate.weights)}
        return stored | {"no_class": [codec.stored()["labels"][index] for index in gate.abstains]}
    if isinstance(target, MultiLabel):
        return {"value": float(target.threshold), "stored": True, "fitted": False}
    return None


def _page(template: str, **values: Any) -> Response:
    return HTMLResponse(_templates.get_template(template).render(values))


_templates = jinja2.Environment(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader(__package__), jinja2.PackageLoader("foretell.reports")]
    ),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
