"""What `predict` gives for one row, and the server answers. Each is a plain dict."""

from typing import NotRequired, TypedDict


class WordEffect(TypedDict):
    """How much one word moved a prediction."""

    text: str
    start: int
    end: int
    effect: float
    part: NotRequired[str]


class _Result(TypedDict):
    shortened: NotRequired[bool]
    unknown: NotRequired[bool]


class LabelResult(_Result):
    """A classifier's answer. It has `labels` in place of `label` if a text may have several."""

    label: NotRequired[str | None]
    labels: NotRequired[list[str]]
    score: NotRequired[float | None]
    probabilities: dict[str, float]
    words: NotRequired[list[WordEffect]]


class ValueResult(_Result):
    """A regressor's answer."""

    value: float | None
    words: NotRequired[list[WordEffect]]


class ChoiceResult(_Result):
    """The answer to a multiple-choice question."""

    label: int | None
    probabilities: list[float]


class Entity(TypedDict):
    """A span of a text, in code points. `end` is the character after its last."""

    start: int
    end: int
    text: str
    label: str
    confidence: float


class TagResult(_Result):
    """A tagger's answer."""

    tokens: list[str]
    labels: list[str | None]
    entities: NotRequired[list[Entity]]
