"""What `predict` gives for one row, and the server answers. Each is a plain dict.

The server's OpenAPI schema is made from these, with their descriptions.
"""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta


def _doc(description: str) -> Meta:
    return Meta(description=description)


class WordEffect(TypedDict):
    """How much one word moved a prediction."""

    text: str
    start: int
    end: int
    effect: float
    part: NotRequired[str]


class _Result(TypedDict, total=False):
    shortened: Annotated[bool, _doc("Only if true: the model did not read all of it.")]
    unknown: Annotated[bool, _doc("Only if true: the model knows none of its words.")]
    passed_on: Annotated[bool, _doc("Only if true: a cascade's students left it to the teacher.")]


class LabelResult(_Result):
    """A classifier's answer. It has `labels` in place of `label` if a text may have several."""

    label: NotRequired[
        Annotated[str | None, _doc("The likeliest class; null if unsure, or for no text.")]
    ]
    labels: NotRequired[Annotated[list[str], _doc("The labels that pass the model's threshold.")]]
    score: NotRequired[
        Annotated[float | None, _doc("Only if calibrated: what the threshold is on.")]
    ]
    probabilities: Annotated[dict[str, float], _doc("Each class's probability, by name.")]
    words: NotRequired[list[WordEffect]]


class ValueResult(_Result):
    """A regressor's answer."""

    value: Annotated[float | None, _doc("In the labels' own units, or null for an empty text.")]
    words: NotRequired[list[WordEffect]]


class ChoiceResult(_Result):
    """The answer to a multiple-choice question."""

    label: Annotated[int | None, _doc("The likeliest option, from 0; null below a threshold.")]
    probabilities: Annotated[list[float], _doc("Each option's probability, in order.")]


class Entity(TypedDict):
    """A span of a text."""

    start: Annotated[int, _doc("Its first character, in code points from 0.")]
    end: Annotated[int, _doc("The character after its last.")]
    text: Annotated[str, _doc("Those characters.")]
    label: Annotated[str, _doc("Its type.")]
    confidence: Annotated[float, _doc("The probability of its least certain tag.")]


class TagResult(_Result):
    """A tagger's answer."""

    tokens: Annotated[list[str], _doc("The words or characters.")]
    labels: Annotated[list[str | None], _doc("A label for each; null below a threshold.")]
    entities: NotRequired[Annotated[list[Entity], _doc("Only if the labels mark entities.")]]
