"""A run that is ready to start, and its summary once it has ended."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from foretell.metrics.scores import Metrics
from foretell.runs.schema import Decisions, Json
from foretell.runs.validation import ValidatedOn, Validation
from foretell.training.history import History
from foretell.training.loop import Stage
from foretell.training.objective import Objective


@dataclass(frozen=True, kw_only=True)
class Job:
    stages: list[Stage]  # the last trains the model that is saved
    base: str | None
    base_revision: str | None = None
    decisions: Decisions
    checksums: dict[str, int]
    facts: Metrics  # about the data, for the summary
    sample_text: str  # a validation text, for the report
    validated_on: ValidatedOn
    rows: int | None = None  # that the main stage can learn from, unless it reads running text
    # Where validation reads only a sample, this measures the given share of the data at the end.
    evaluate: Callable[[float], Metrics] | None = None
    finish: Callable[[History], None] = lambda _: None  # changes the model after the last step

    @property
    def task(self) -> Objective[Any]:
        return self.stages[-1].task

    @property
    def main(self) -> int:
        """The stage that the summary describes."""
        return [stage.plan.stage for stage in self.stages].index("main")

    def summary(self, histories: Sequence[History], settings: Json) -> Metrics:
        """Return what `train --json` prints, given the history of each stage."""
        main = histories[self.main]
        before_training = self.decisions.probe or self.decisions.pseudo_labels
        seconds = sum(history.position.seconds for history in histories)
        if self.evaluate:
            valid = self.evaluate(main.final_fraction)
        else:
            valid = main.best or self._cross_validated(main)
        validation = self._validation(histories, valid.get("examples", 0))
        # Rows of one added class, say, tell nothing of how the model does on all of the others.
        present = sum(metrics["support"] > 0 for metrics in valid.get("classes", {}).values())
        if validation.new_only and 0 < 2 * present < len(self.facts.get("labels", ())):
            valid, validation = {}, validation._replace(rows="none")
        validation = validation.with_limits(valid, self.facts)
        is_last_kept = not (main.best or main.undone)
        return {
            **self.facts,
            **({} if self.rows is None else {"rows_used": self._rows_used(histories, self.rows)}),
            "steps": sum(history.position.steps for history in histories),
            "epochs": main.position.epochs,
            "seconds": seconds + (before_training.seconds if before_training else 0),
            "tokens_per_second": sum(history.tokens for history in histories) / (seconds or 1),
            "best_step": int(main.position.steps) if is_last_kept else main.best_step,
            "valid": valid,
            **validation.as_result(),
            "settings": {"base": self.base or "scratch", **settings},
            "choices": self._choices(),
        }

    def _cross_validated(self, main: History) -> Metrics:
        """Return the metrics that stand in for validation where no row was held out."""
        if not (probe := self.decisions.probe):
            return {}
        return probe.rehearsed if probe.rehearsed and not main.undone else probe.figures

    def _validation(self, histories: Sequence[History], count: int) -> Validation:
        main, *later = histories[self.main :]
        steps, probe = main.position.steps, self.decisions.probe
        is_probe = bool(probe and (main.undone or not steps or (main.best and not main.best_step)))
        # A student is compared with its teacher, which is fair even on the teacher's training rows.
        has_past = len(self.task.learned.inherited) > 0 and "teacher" not in self.checksums
        is_unrecorded = has_past and not self.task.learned.knows_training_rows(self.task.name)
        validation = Validation(
            "saved",
            self.validated_on,
            count,
            chose_weights=bool(main.best) and main.best_step < steps,
            undone=is_probe and steps > 0,
            copies_together=self.decisions.copies_together,
            new_only=self.validated_on != "valid" and has_past and not is_unrecorded,
            base_unrecorded=is_unrecorded,
            chose_mix=bool(self.decisions.count_order and self.task.transformer.counts),
        )
        if any(history.position.steps and not history.undone for history in later):
            return validation._replace(weights="earlier", undone=False)
        if probe and self.validated_on == "folds" and not is_probe:
            return validation._replace(weights="rehearsal" if probe.rehearsed else "probe")
        return validation

    def _rows_used(self, histories: Sequence[History], rows: int) -> int:
        """A short budget ends before every row has been seen."""
        main, *later = histories[self.main :]
        probe, pseudo_labels = self.decisions.probe, self.decisions.pseudo_labels
        epochs = max(main.position.epochs, pseudo_labels.epochs if pseudo_labels else 0)
        used = math.ceil(min(1, epochs) * rows - 1e-9)
        if probe:
            probed = rows if probe.rows is None else probe.rows
            used = probed if main.undone else max(used, probed)
        later_epochs = sum(
            min(1, history.position.epochs) for history in later if not history.undone
        )
        return used + round(later_epochs * len(self.stages[self.main].valid))

    def _choices(self) -> Json:
        decisions = self.decisions
        choices: Json = {
            "base_reason": decisions.base_reason,
            "base_revision": self.base_revision,
            "batch_records": decisions.batch_records,
        }
        if probe := decisions.probe:
            choices |= {"depth": self.task.backbone.depth, "class_names": probe.class_names}
            choices |= {"probe_seconds": probe.seconds}
        return {name: value for name, value in choices.items() if value is not None}
