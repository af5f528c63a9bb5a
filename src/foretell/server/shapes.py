"""What each task is asked and what it answers, for the OpenAPI schema and the pages."""

from typing import Any, NamedTuple

import msgspec

from foretell.predict.codec import Codec
from foretell.predict.results import ChoiceResult, LabelResult, TagResult, ValueResult
from foretell.runs.schema import Json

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


def shape_of(codec: Codec[Any, Any]) -> Shape:
    return Shape(_example(codec), *_schemas(codec))


def _example(codec: Codec[Any, Any]) -> str | dict[str, Any]:
    if codec.task == "choose":
        return {"context": "The sky is", "choices": ["blue", "loud"]}
    if codec.task == "tag":
        return "Some text."
    paired, columns = codec.stored()["paired"], codec.columns or {}
    if len(firsts := columns.get("text", [])) > 1:  # one string would be refused
        seconds = columns.get("pair", ["text_pair"] if paired else [])
        return dict.fromkeys(firsts + seconds, "Some text.")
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
