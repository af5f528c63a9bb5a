"""What each task is asked and what it answers, for the OpenAPI schema and the pages."""

from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from foretell.predict.codec import Codec


class Answer(BaseModel):
    shortened: bool = Field(False, description="Only if true: the model did not read all of it.")
    unknown: bool = Field(False, description="Only if true: the model knows none of its words.")


class Label(Answer):
    label: str | None = Field(description="The likeliest class; null if unsure, or for no text.")
    score: float | None = Field(None, description="Only if calibrated: what the threshold is on.")
    probabilities: dict[str, float] = Field(description="Each class's probability, by name.")


class Labels(Answer):
    labels: list[str] = Field(description="The labels that pass the model's threshold.")
    probabilities: dict[str, float] = Field(description="Each label's probability, by name.")


class Value(Answer):
    value: float | None = Field(description="In the labels' own units, or null for an empty text.")


class Choice(Answer):
    label: int | None = Field(description="The likeliest option, from 0; null below a threshold.")
    probabilities: list[float] = Field(description="Each option's probability, in order.")


class Entity(BaseModel):
    start: int = Field(description="Its first character, in code points from 0.")
    end: int = Field(description="The character after its last.")
    text: str = Field(description="Those characters.")
    label: str = Field(description="Its type.")
    confidence: float = Field(description="The probability of its least certain tag.")


class Tags(Answer):
    tokens: list[str] = Field(description="The words or characters.")
    labels: list[str | None] = Field(description="A label for each; null below a threshold.")
    entities: list[Entity] = Field([], description="Only if the labels mark entities.")


class Shape(NamedTuple):
    example: str | dict[str, Any]
    answer: type[Answer]


def shape_of(codec: Codec[Any, Any]) -> Shape:
    if codec.task == "choose":
        return Shape({"context": "The sky is", "choices": ["blue", "loud"]}, Choice)
    if codec.task == "tag":
        return Shape("Some text.", Tags)
    settings, pair = codec.stored(), {"text": "One text.", "text_pair": "The other."}
    answer = Value if codec.task == "regress" else Labels if settings.get("multi_label") else Label
    if len(columns := (codec.columns or {}).get("text", [])) > 1:  # one string would be refused
        seconds = (codec.columns or {}).get("pair", ["text_pair"] if settings["paired"] else [])
        return Shape(dict.fromkeys(columns + seconds, "Some text."), answer)
    return Shape(pair if settings["paired"] else "Some text.", answer)
