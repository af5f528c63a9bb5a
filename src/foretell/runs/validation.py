"""Which weights and rows a run's figures are of."""

from typing import Literal, NamedTuple

from foretell.runs.schema import Json

Weights = Literal["saved", "probe", "rehearsal", "earlier"]
Rows = Literal["valid", "held_out", "folds", "none"]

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

    def as_result(self) -> Json:
        return {"validation": str(self), "valid_of": {"weights": self.weights, "rows": self.rows}}

    def __str__(self) -> str:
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
            "The same data chose the step to keep.": self.chose_weights,
            "The saved model was fine-tuned on all of them.": self.weights == "rehearsal",
            "Each interval allows for what that may have gained.": self.weights == "rehearsal",
            "That pass then learned from the held-out data too.": self.weights == "earlier",
            "Fine-tuning did worse than the linear probe, so the probe is saved.": self.undone,
            "Copies of these texts may have been in training.": not self.copies_together,
        }
        return " ".join(sentence for sentence, holds in sentences.items() if holds)
