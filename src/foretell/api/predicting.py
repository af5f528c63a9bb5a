"""A model's answers for records, and how good they are."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from foretell.analysis.answers import require_known_names
from foretell.analysis.evaluation import evaluation
from foretell.analysis.explain import explained
from foretell.analysis.groups import language_by_group
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.loaded import LESS_MEMORY, Loaded
from foretell.changes import recorded
from foretell.checkpoints.folder import is_run
from foretell.checks import flag
from foretell.data.choose.records import read_questions
from foretell.errors import InputError
from foretell.files.in_memory import with_class_names
from foretell.files.output import beside, rows_saved_to
from foretell.files.tables import Source, as_path, name_of, rereadable
from foretell.nn.memory import memory_remedy
from foretell.options import Framing, Reading
from foretell.options.tasks import EVALUATE, PREDICT, AnyEvaluate, AnyPredict, require_honoured
from foretell.progress import notify, shown
from foretell.reports.results import check_report, write_evaluation
from foretell.tasks import spec_of
from foretell.tasks.labelling import Labelling
from foretell.tasks.spec import asked_of
from foretell.training.objective import ALL_MISTAKES, MISTAKES

if TYPE_CHECKING:
    from foretell.tasks.text.model import TextModel


class Predicting(Loaded):
    @takes(AnyEvaluate)
    def evaluate(self, options: AnyEvaluate) -> dict[str, Any]:
        """Return the metrics on labelled data or text, as `foretell eval --json` prints them."""
        path = None if options.report is None else check_report(options.report)
        column = None if options.group_by is None else str(options.group_by)
        data, framing, reading = options.data, options.part(Framing), options.part(Reading)
        with shown(options.progress), memory_remedy(LESS_MEMORY), recorded() as changes:
            if (task := self._checked(options)) == "lm":
                model, settings = self._language_model(), self._checkpoint.task_settings
                windowing = {"window": options.window, "stride": options.stride}
                if column is None:
                    metrics = model.evaluate(data, reading, **windowing)
                else:
                    data = rereadable(data)
                    metrics, groups = language_by_group(model, data, reading, column, **windowing)
                    metrics |= {"group_by": column, "groups": groups}
            else:
                if options.threshold is None:
                    self._require_calibrated_framing(framing)
                labelling, examples = self._labelled(data, task, framing, reading)
                if task == "classify":
                    self._require_known_names(cast("TextModel", labelling), examples, reading)
                settings = labelling.settings()
                if options.threshold is not None:
                    cast("TextModel", labelling).target.use_threshold(options.threshold)
                metrics = evaluation(labelling, examples, column, ALL_MISTAKES if path else None)
            metrics |= changes.as_result()
            if path:
                names = {"title": spec_of(task).title, "data": name_of(data), "model": self._name}
                write_evaluation(path, metrics, task=task, settings=settings, **names)
                notify(f"The report is {path}.")
                del metrics.get("mistakes", [])[20 if task == "tag" else MISTAKES :]
            return metrics

    @takes(AnyPredict)
    def predict(self, options: AnyPredict) -> list[dict[str, Any]]:
        """Return a prediction for each record or string, in input order.

        `data` is as in `train`, so a bare string is a path: put a single text in a list.
        Each has `label` and `probabilities`; for "regress" `value`, and for "tag" `tokens`,
        `labels` and any `entities`. `explain` adds `words`, with the `effect` of each.
        """
        return list(self._predictions(self._checked(options), options))

    @takes(AnyPredict)
    def predict_each(self, options: AnyPredict) -> Iterator[dict[str, Any]]:
        """As `predict`, but yield them. `out` is written after the last.

        The data is read twice. Memory stays constant, but for a generator, which has to be kept.
        """
        return self._predictions(self._checked(options), options)

    def _predictions(self, task: str, options: AnyPredict) -> Iterator[dict[str, Any]]:
        data, reading = options.data, options.part(Reading)
        with shown(options.progress), rows_saved_to(options.out) as add, memory_remedy(LESS_MEMORY):
            if options.threshold is None:
                self._require_calibrated_framing(options.part(Framing))
            labelling = self._labelling(task, options.part(Framing))
            labelling.threshold = options.threshold
            if options.explain:
                predictions = explained(cast("TextModel", labelling), data, reading)
            else:
                predictions = labelling.predict(data, reading)
            for it in predictions:
                if options.out is not None:
                    add(beside(it.cells, it.columns))
                yield it.result

    def _checked(self, options: AnyEvaluate | AnyPredict) -> str:
        """Refuse all that can be refused before any weights are fetched, and return the task."""
        check_data(options, options.data)
        task, labels = options.task or self._TASK or self.task, isinstance(options, AnyEvaluate)
        if task == "lm" and not labels:
            self._require_decoder()
            raise InputError(
                "A language model predicts no labels. Use score or generate, "
                "or have it answer zero-shot with --task choose or --task classify."
            )
        require_honoured(options, task, EVALUATE if labels else PREDICT)
        at_hand = self._held or is_run(Path(self._name).expanduser())
        if options.task == "choose" and as_path(options.data) and not at_hand:
            deque(read_questions(options.data, options.part(Reading), labels=labels), maxlen=0)
        if self.task == "lm" and task == "classify":  # a sentence encoder can do this too
            return task
        if task == "lm" or self.task == "lm" or (task != self.task and spec_of(task).zero_shot):
            self._require_decoder()
        return task

    def _require_calibrated_framing(
        self, framing: Framing, remedy: str = "set the stored threshold aside with --threshold 0"
    ) -> None:
        """A stored threshold keeps its promise only for texts that are read as they were then."""
        stored = self._checkpoint.task_settings
        for name in ("max_tokens", "long") if stored.get("calibration") else ():
            if (asked := getattr(framing, name)) not in (None, stored[name]):
                raise InputError(
                    f"{self._name or 'This model'} was calibrated with {flag(name)} {stored[name]}"
                    f", so its promise does not hold with {asked}. Leave that out, or {remedy}."
                )

    def _require_known_names(
        self, task: "TextModel", examples: list[Any], reading: Reading
    ) -> None:
        """The --none-label that the model was calibrated with is known, even if no row has it."""
        calibration = self._checkpoint.task_settings.get("calibration") or {}
        if reading.none_label == calibration.get("none_label"):
            reading = replace(reading, none_label=None)
        require_known_names(task, examples, reading)

    def _labelled(
        self, data: Source, task: str, framing: Framing, reading: Reading
    ) -> tuple[Labelling[Any, Any], list[Any]]:
        """Return the task's model, and the labelled records encoded for it."""
        data = self._with_class_names(data, task)
        labelling = self._labelling(task, framing, labelled=(data, reading))
        return labelling, labelling.encode_labelled(data, reading)

    def _with_class_names(self, data: Source, task: str) -> Source:
        classes = self._checkpoint.task_settings.get("labels", [])
        numbered = classes and all(str(name).isdigit() for name in classes)
        if spec_of(task).has_classes and not numbered:
            data = with_class_names(data)
        return rereadable(data)

    def _labelling(
        self, task: str, framing: Framing, labelled: tuple[Source, Reading] | None = None
    ) -> Labelling[Any, Any]:
        checkpoint = self._checkpoint if task == self.task else self._with_all_layers
        return asked_of(checkpoint, task, framing, labelled)
