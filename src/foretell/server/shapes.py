"""What each task is asked and what it answers, for the OpenAPI schema and the pages."""

from typing import Any, NamedTuple

import msgspec

from foretell.predict.codec import Codec
from foretell.predict.results import ChoiceResult, LabelResult, TagResult, ValueResult
from foretell.predict.text import TextCodec
from foretell.runs.schema import Json
from foretell.runs.settings import CategoryColumn, FeatureColumn

_RESULTS = {
    "choose": ChoiceResult,
    "classify": LabelResult,
    "regress": ValueResult,
    "tag": TagResult,
}


class Shape(NamedTuple):
    example: str | dict[str, Any]  # one of `texts` that the model takes
    answers: Json  # the JSON Schema of its reply
    objects: dict[str, Json]  # the schemas that this names
    columns: dict[str, Json]  # the JSON Schema of each feature column that a record must have


def shape_of(codec: Codec[Any, Any]) -> Shape:
    columns = {column.name: _column_schema(column) for column in _features(codec)}
    return Shape(_example(codec), *_schemas(codec), columns)


def record_schema(shape: Shape) -> Json:
    """Return the JSON Schema of a record with feature columns."""
    texts = {name: {"type": ["string", "null"]} for name in shape.example}
    return {"type": "object", "properties": texts | shape.columns, "required": list(shape.example)}


def _features(codec: Codec[Any, Any]) -> tuple[FeatureColumn, ...]:
    return codec.settings.features if isinstance(codec, TextCodec) else ()


def _column_schema(column: FeatureColumn) -> Json:
    if isinstance(column, CategoryColumn):
        known = [category for category in column.categories if category]
        kinds = ["string", "number", "boolean", "null"]
        return {"type": kinds, "description": "A category, or null.", "examples": known or [None]}
    if column.written.unit == "%":  # a bare number could be a fraction, so it is refused
        example = f"{column.median:.0f}%"
        return {
            "type": ["string", "null"],
            "description": "A percentage, with its sign, or null.",
            "examples": [example],
        }
    kinds = ["number", "string", "null"]
    return {"type": kinds, "description": "A number, or null.", "examples": [column.median]}


def _example(codec: Codec[Any, Any]) -> str | dict[str, Any]:
    if codec.task == "choose":
        return {"context": "The sky is", "choices": ["blue", "loud"]}
    if codec.task == "tag":
        return "Some text."
    paired, columns = codec.stored()["paired"], codec.columns or {}
    values = {column.name: _column_schema(column)["examples"][0] for column in _features(codec)}
    firsts = columns.get("text", ["text"])
    if len(firsts) > 1 or values:  # one string would be refused
        seconds = columns.get("pair", ["text_pair"] if paired else [])
        return dict.fromkeys(firsts + seconds, "Some text.") | values
    return {"text": "One text.", "text_pair": "The other."} if paired else "Some text."


def _schemas(codec: Codec[Any, Any]) -> tuple[Json, dict[str, Json]]:
    result = _RESULTS[codec.task]
    (one,), objects = msgspec.json.schema_components(
        [result], ref_template="#/components/schemas/{name}"
    )
    answer, never_given = objects[result.__name__], ["words"]  # the server explains nothing
    objects.pop("WordEffect", None)
    if codec.task == "classify":
        has_several = codec.stored().get("multi_label")
        answer["required"].insert(0, "labels" if has_several else "label")
        never_given += ["label", "score"] if has_several else ["labels"]
    for key in never_given:
        answer["properties"].pop(key, None)
    return {"type": "array", "items": one}, objects
