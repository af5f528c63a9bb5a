"""Which weights and rows a run's metrics were measured with."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from foretell.runs.schema import Json

Weights = Literal["saved", "probe", "rehearsal", "earlier"]
ValidatedOn = Literal["valid", "held_out", "folds", "none"]

_MAX_NAMED = 5  # classes in one sentence
_MEASURED_ON = {
    "valid": "on {count:,} validation {examples}",
    "held_out": "on {count:,} held-out {examples}",
    "folds": "by cross-validation on {count:,} {examples}",
}


class Validation(NamedTuple):
    weights: Weights
    rows: ValidatedOn
    examples: int = 0
    chose_weights: bool = False  # whether those rows also chose the step to keep
    undone: bool = False  # whether fine-tuning did worse than the probe
    copies_together: bool = True
    new_only: bool = False  # whether rows that a base run had learned were passed over
    base_unrecorded: bool = False  # whether a base learned from rows that it kept no record of
    chose_mix: bool = False  # whether those rows also chose the weight of a language model's counts
    picked_rows: int = 0  # training rows that `suggest` or `label` picked
    limits: tuple[str, ...] = ()  # sentences on what the metrics do not cover

    def with_limits(self, metrics: Json, facts: Json) -> "Validation":
        """Add what these metrics do not cover, given the facts about the training data."""
        limits = tuple(_limits(metrics, facts))
        return self._replace(picked_rows=facts.get("picked_rows", 0), limits=limits)

    def as_result(self) -> Json:
        valid_of: Json = {"weights": self.weights, "rows": self.rows}
        if self.base_unrecorded:
            valid_of["base_unrecorded"] = True
        return {"validation": str(self), "valid_of": valid_of}

    def __str__(self) -> str:
        """One sentence on how the estimate was measured, and then any cautions."""
        if self.rows == "none":
            return f"The model's quality is unknown: {self._why_unmeasured()}"
        return " ".join([self._method(), *self._cautions()])

    def _why_unmeasured(self) -> str:
        if self.picked_rows and self.new_only:
            return (
                "too few rows were both new to its base run and drawn at random. "
                "Measure it with eval."
            )
        if self.picked_rows:
            return (
                "the only rows that could measure it were picked by suggest or label. "
                "Give eval some that were drawn at random."
            )
        if self.new_only:
            return "its base run had learned from all rows of most classes. Measure it with eval."
        return "it has no labelled row that it has not seen."

    def _method(self) -> str:
        is_trial = self.weights == "rehearsal"
        rows = _MEASURED_ON["held_out" if is_trial else self.rows].format(
            count=self.examples, examples="example" if self.examples == 1 else "examples"
        )
        if is_trial:
            return f"Measured {rows}, with a trial model that learned from only half of the data."
        if self.weights == "probe":
            return f"Measured {rows}, before fine-tuning."
        other_uses = []
        if self.chose_weights:
            other_uses.append("chose the checkpoint")
        if self.chose_mix:
            other_uses.append("chose the weight of the n-gram counts")
        if self.weights == "earlier":
            other_uses.append("were trained on afterwards")
        if other_uses:
            return f"Measured {rows}, which {' and '.join(other_uses)}."
        return f"Measured {rows}."

    def _cautions(self) -> Iterator[str]:
        yield from self.limits
        if self.new_only:
            yield "Only rows that are new to the base run count."
        if self.base_unrecorded:
            yield "The base keeps no record of its rows, so it may have learned these."
        if self.picked_rows and self.rows != "valid":
            yield f"Rows that suggest or label picked ({self.picked_rows:,}) are not scored."
        if self.undone:
            yield "Fine-tuning did worse than the linear probe, so the probe is saved."
        if not self.copies_together:
            yield "Copies of these texts may have been in training."


def _limits(metrics: Json, facts: Json) -> Iterator[str]:
    if total := metrics.get("sampled_from"):
        yield f"Those are a random sample of {total:,}, since --time allowed no more."
    covered = [name for name, scores in metrics.get("classes", {}).items() if scores["support"]]
    missing = [name for name in facts.get("labels", ()) if name not in covered]
    if covered and missing and "temperature" in metrics:  # a tagger's classes are only its tags
        if len(covered) < len(missing):
            yield f"They cover only {_some(covered)}, and say nothing of the other classes."
        else:
            yield f"They say nothing of {_some(missing)}, for which no row was scored."
    if untaught := facts.get("untaught_classes"):
        yield f"They say nothing of {_some(untaught)}, for which the student had almost no text."
    if metrics.get("calibrated") is False:
        yield "They have too few entities to calibrate on, so a confidence only ranks the entities."


def _some(names: list[str]) -> str:
    shown = ", ".join(repr(name[:80]) for name in names[:_MAX_NAMED])
    return f"{shown} and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else shown
