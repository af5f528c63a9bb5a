"""Which weights and rows a run's figures are of."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from foretell.runs.schema import Json

Weights = Literal["saved", "probe", "rehearsal", "earlier"]
Rows = Literal["valid", "held_out", "folds", "none"]

_MOST_NAMED = 5  # classes in one sentence
_WEIGHTS = {
    "saved": "the saved model",
    "probe": "the linear probe that fine-tuning started from, not of the saved model",
    "rehearsal": "a rehearsal, which fine-tuned on half of the rows and was scored on the rest",
    "earlier": "the model before its last, short pass",
}
_ROWS = {
    "valid": "on the validation data ({rows}).",
    "held_out": "on data that was held out of training ({rows}).",
    "folds": "by cross-validation ({rows}).",
}


class Validation(NamedTuple):
    weights: Weights
    rows: Rows
    examples: int = 0
    chose_weights: bool = False  # whether those rows also chose the step to keep
    undone: bool = False  # whether fine-tuning did worse than the probe
    copies_together: bool = True
    new_only: bool = False  # whether rows that a base run had learned were passed over
    base_unrecorded: bool = False  # whether a base learned from rows that it kept no record of
    chose_mix: bool = False  # whether those rows also chose the weight of a language model's counts
    picked_rows: int = 0  # training rows that `suggest` or `label` picked
    limits: tuple[str, ...] = ()  # sentences on what the figures do not cover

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
        if self.rows == "none" and self.picked_rows:
            return (
                "How good this model is, is unknown: the only rows that could measure it were "
                "picked by suggest or label. Give eval some that were drawn at random."
            )
        if self.rows == "none":
            return "How good this model is, is unknown: " + (
                "its base run had learned from all rows of most classes. Measure it with eval."
                if self.new_only
                else "it has no labelled row that it has not seen."
            )
        rows = _ROWS[self.rows].format(
            rows=f"{self.examples:,} example{'s' * (self.examples != 1)}"
        )
        sentences = {
            f"These figures are of {_WEIGHTS[self.weights]}, {rows}": True,
            "Only rows that are new to the base run count.": self.new_only,
            "The base keeps no record of its rows. If it learned these, the figures flatter.": (
                self.base_unrecorded
            ),
            f"Rows that suggest or label picked ({self.picked_rows:,}) are not scored.": (
                self.picked_rows > 0 and self.rows != "valid"
            ),
            **dict.fromkeys(self.limits, True),
            "The same data chose the step to keep.": self.chose_weights,
            "That data also chose the weight of the n-gram counts in the mix.": self.chose_mix,
            "The saved model was fine-tuned on all of them.": self.weights == "rehearsal",
            "Each interval allows for what that may have gained.": self.weights == "rehearsal",
            "That pass then learned from the held-out data too.": self.weights == "earlier",
            "Fine-tuning did worse than the linear probe, so the probe is saved.": self.undone,
            "Copies of these texts may have been in training.": not self.copies_together,
        }
        return " ".join(sentence for sentence, holds in sentences.items() if holds)


def _limits(metrics: Json, facts: Json) -> Iterator[str]:
    if total := metrics.get("sampled_from"):
        yield f"Those are a random sample of {total:,}, since --time allowed no more."
    covered = [name for name, its in metrics.get("classes", {}).items() if its["support"]]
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
    shown = ", ".join(repr(name[:80]) for name in names[:_MOST_NAMED])
    return f"{shown} and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else shown
