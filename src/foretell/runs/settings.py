"""How each task's model reads a row. A run stores these in `task_settings`."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, convert

from foretell.checks import refuse
from foretell.files.columns import Columns
from foretell.options import Framing, Long
from foretell.runs.schema import Json

# How an option gets its score:
#   likelihood  its log-probability after the context; there is no head
#   pooled      a linear head on the mean of its hidden states, and on the last of them
#   gpt1        a linear head on a classify token after it, with start and delimiter tokens
#   paired      a linear head on an encoder's mean state, over the context and the option
Readout = Literal["likelihood", "pooled", "gpt1", "paired"]

_FIXED_BY_TRAINING = "prompt", "label_words", "classes", "pair_order"  # of the `Framing` options
UNCHANGED = 1.0, 0.0  # the slope and the shift that leave a confidence as it is


DecimalMark = Literal["point", "comma"]


class NumberFormat(Struct, frozen=True):
    """How a column's numbers were written in the training data."""

    decimal: DecimalMark | None  # None if they did not show it
    unit: str  # such as "$" or "%"


class NumberColumn(Struct, frozen=True, tag="number", tag_field="kind"):
    name: str
    written: NumberFormat
    knots: tuple[float, ...]  # rising, from the least value in training to the greatest
    median: float  # which stands in for a missing value

    @property
    def width(self) -> int:
        """Its features: one between each two knots, and one that marks a missing value."""
        return len(self.knots)


class CategoryColumn(Struct, frozen=True, tag="category", tag_field="kind"):
    name: str
    categories: tuple[str, ...]  # in lower case; "" is a missing value

    @property
    def width(self) -> int:
        return len(self.categories)


FeatureColumn = NumberColumn | CategoryColumn


class TextSettings(Struct, kw_only=True, frozen=True, omit_defaults=True):
    prompt: str
    paired: bool | None  # None where the data decides
    pair_order: Literal["fixed", "both"]
    max_tokens: int
    long: Long
    columns: Columns | None
    features: tuple[FeatureColumn, ...] = ()  # a table's other columns, which the head reads too


class TagSettings(Struct, kw_only=True, frozen=True):
    labels: list[str]
    per: Literal["character", "word"]
    window: int
    look_ahead: bool = False  # the head also reads the next unit, unseen by a causal model
    overlap: int = 0  # tokens of context on each side of the units that a window tags
    from_spans: bool = False
    grain: Literal["words", "parts", "characters"] = "words"
    iob1: bool = False
    factored: bool = False
    max_span: int = 0  # in units; above 0, the head scores spans, which may overlap, and not tags
    columns: Columns | None = None
    balance: float = 0.0  # taken off the logit of "no entity", except in training
    min_probability: float = 0.0  # an entity in the likeliest tags is left out below this
    curve: tuple[float, float] = UNCHANGED  # from an entity's score to its confidence

    @property
    def span_types(self) -> list[str]:
        """The types that spans are scored for. Such a model's labels are BIO tags."""
        return [label.removeprefix("B-") for label in self.labels if label.startswith("B-")]

    @property
    def outputs(self) -> list[str]:
        """What the head gives for a unit: its tags, or each type's start, end and inside."""
        if not self.max_span:
            return self.labels
        return [f"{role}-{kind}" for role in "BEI" for kind in self.span_types]


class ChoiceSettings(Struct, kw_only=True, frozen=True):
    readout: Readout
    window: int
    columns: Columns | None
    fills_blanks: bool


class CascadeSettings(Struct, kw_only=True, frozen=True):
    """What `distill --agreement` found. It is stored under "cascade"."""

    margins: tuple[float, ...] = ()  # for each student before the last stage, the least it answers
    agreement: float | None = None  # with the teacher, if that is promised
    passed_on: float = 0.0  # the share of traffic that reached the last stage
    texts: int = 1  # the different texts that measured it


def changed_settings(framing: Framing, trained_with: Callable[[str], object]) -> Json:
    """Return the settings that a call replaces. Refuse a new value for one that training fixed."""
    given = framing.given()
    fixed = {name: given.pop(name) for name in _FIXED_BY_TRAINING if name in given}
    changed = [name for name, value in fixed.items() if value != trained_with(name)]
    refuse(framing, changed, "was fixed when this model was trained. Train anew")
    return given


def cascade_of(task_settings: Json) -> CascadeSettings:
    return convert(task_settings.get("cascade", {}), CascadeSettings)


def without_promise(task_settings: Json) -> Json:
    """Return the settings of the same stages, once their answers may differ from those tested."""
    if "cascade" not in task_settings:
        return task_settings
    return task_settings | {"cascade": task_settings["cascade"] | {"agreement": None}}
