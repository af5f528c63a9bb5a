"""A model's answers for records, and how good they are."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from foretell.analysis.answers import require_known_names
from foretell.analysis.evaluation import evaluation
from foretell.analysis.explain import explained
from foretell.analysis.groups import language_by_group
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.loaded import LESS_MEMORY, Loaded
from foretell.changes import recorded
from foretell.checks import refuse_unused
from foretell.data.choose.records import read_questions
from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.by_column import NoRecords
from foretell.files.in_memory import with_class_names
from foretell.files.output import Row, beside, cells_by_column, columns_saved_to
from foretell.files.output_parquet import types_in
from foretell.files.picked import was_picked
from foretell.files.tables import Source, as_path, name_of, rereadable
from foretell.limits import memory_remedy
from foretell.metrics.intervals import Values
from foretell.metrics.scores import ALL_MISTAKES, MISTAKES
from foretell.options import Framing, Reading
from foretell.options.tasks import (
    EVALUATE,
    PREDICT,
    TITLES,
    WITH_CLASSES,
    AnyArray,
    AnyEvaluate,
    AnyPredict,
    require_honoured,
)
from foretell.options.wording import in_python
from foretell.predict.answers import FLAGS, Answers, ClassAnswers
from foretell.predict.choice import ChoiceAnswers
from foretell.predict.gate import stored_gate
from foretell.predict.predictor import Predictor
from foretell.predict.tagging import TagCodec
from foretell.predict.text import TextCodec
from foretell.progress import notify, shown, warn
from foretell.runs.description import is_run
from foretell.runs.schema import Json
from foretell.runs.settings import cascade_of, without_promise

_ZERO_SHOT = "classify", "choose"  # the tasks that a language model can answer untrained


class Predicting(Loaded):
    _kept: tuple[Json, Predictor[Any, Any]] | None = None  # with the settings that it was made for

    @takes(AnyEvaluate)
    def evaluate(self, options: AnyEvaluate) -> dict[str, Any]:
        """Return the metrics on labelled data or text, as `foretell eval --json` prints them."""
        from foretell.reports.results import check_report, write_evaluation  # Jinja loads slowly

        path = None if options.report is None else check_report(options.report)
        column = None if options.group_by is None else str(options.group_by)
        data, framing, reading = options.data, options.part(Framing), options.part(Reading)
        with shown(options.progress), memory_remedy(LESS_MEMORY), recorded() as changes:
            task = self._checked(options)
            if task == "lm":
                model, settings = self._language_model(), self._task_settings
                windowing = {"window": options.window, "stride": options.stride}
                if column is None:
                    metrics = model.evaluate(data, reading, **windowing)
                else:
                    data = rereadable(data)
                    metrics, groups = language_by_group(model, data, reading, column, **windowing)
                    metrics |= {"group_by": column, "groups": groups}
            else:
                if options.threshold is None:
                    self._require_as_calibrated(framing)
                predictor, items = self._labelled(data, task, framing, reading)
                settings = predictor.codec.stored()
                if task == "classify":
                    codec = cast(TextCodec, predictor.codec)
                    self._require_known_names(codec, items, reading)
                    if options.threshold is not None:
                        codec.label_type.use_threshold(options.threshold)
                elif task == "tag" and options.threshold is not None:
                    cast(TagCodec, predictor.codec).use_threshold(options.threshold)
                predictor = self._at_threshold(predictor, options.threshold)
                _warn_of_picks(predictor, items)
                metrics = evaluation(predictor, items, column, ALL_MISTAKES if path else None)
            metrics |= changes.as_result()
            if path:
                names = {"title": TITLES[task], "data": name_of(data), "model": self._name}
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
        return list(self._results(self._checked(options), options))

    @takes(AnyPredict)
    def predict_each(self, options: AnyPredict) -> Iterator[dict[str, Any]]:
        """As `predict`, but yield them. `out` is written after the last.

        Memory stays constant, but for a generator, which has to be kept.
        """
        return self._results(self._checked(options), options)

    @takes(AnyArray)
    def predict_labels(self, options: AnyArray) -> NDArray[Any]:
        """Return the answers alone, as an array [N] in input order. It is the quickest call.

        A class is a string, or None below a threshold and for an empty text. Several labels, or a
        text's tags, are a list. A regressor gives floats, with NaN for an empty text.
        """
        asked = options.part(AnyPredict, options.data)
        task = self._checked(asked)
        labels = [answers.labels for answers in self._answers(task, asked)]
        return np.concatenate([np.empty(0, float if task == "regress" else object), *labels])

    @takes(AnyArray)
    def predict_proba(self, options: AnyArray) -> Values:
        """Return the probabilities as an array [N, C], with a column for each of `labels`.

        An empty text has NaN. For "choose", an option that a question lacks has 0.
        """
        refuse_unused(options, ["threshold"], "it changes no probability")
        asked = options.part(AnyPredict, options.data)
        task = self._checked(asked)
        if task not in ("classify", "choose"):
            raise InputError(
                f"A model for {task} gives no probability for each class. Use predict."
            )
        found = cast(
            Iterator[ClassAnswers | ChoiceAnswers], self._answers(task, asked, gives_labels=False)
        )
        parts = [answers.probabilities for answers in found]
        width = max((part.shape[1] for part in parts), default=len(self.labels))
        joined, row = np.zeros((sum(map(len, parts)), width)), 0
        for part in parts:
            joined[row : row + len(part), : part.shape[1]] = part
            row += len(part)
        return joined

    @property
    @in_python()
    def labels(self) -> list[str]:
        """A classifier's classes, in the order of `predict_proba`'s columns, or a tagger's tags."""
        return list(self._task_settings.get("labels", []))

    @takes(AnyPredict)
    def _write_predictions(self, options: AnyPredict) -> None:
        """Only write `out`, which needs no dict for each row."""
        deque(self._answers(self._checked(options), options), maxlen=0)

    def _results(self, task: str, options: AnyPredict) -> Iterator[dict[str, Any]]:
        for answers in self._answers(task, options):
            yield from answers.results(options.top_k)

    def _answers(
        self, task: str, options: AnyPredict, *, gives_labels: bool = True
    ) -> Iterator[Answers]:
        """Yield the answers a chunk at a time, and write any `out` after the last."""
        data, reading, threshold = options.data, options.part(Reading), options.threshold
        saving = columns_saved_to(options.out)
        with shown(options.progress), saving as add, memory_remedy(LESS_MEMORY):
            framing = options.part(Framing)
            if threshold is None and gives_labels:
                self._require_as_calibrated(framing)
            predictor = self._at_threshold(self._kept_predictor(task, framing), threshold)
            if options.explain:
                chunks = explained(predictor, data, reading, threshold)
            else:
                chunks = predictor.predict(data, reading, threshold)
            for chunk, answers in chunks:
                if options.out is not None:
                    added = answers.columns(options.top_k)
                    columns = beside(cells_by_column(chunk.tables), added, FLAGS)
                    add(columns, len(chunk.inputs), partial(_types, data, answers, added))
                yield answers

    def _kept_predictor(self, task: str, framing: Framing) -> Predictor[Any, Any]:
        """Making one takes as long as a small model takes for a text, so the usual one is kept."""
        if task != self.task or framing.given():
            return self._predictor(task, framing)
        if self._kept is None or self._kept[0] is not self._task_settings:
            predictor = self._predictor(task, framing)
            self._kept = self._task_settings, predictor
        return self._kept[1]

    def _at_threshold(
        self, predictor: Predictor[Any, Any], threshold: float | None
    ) -> Predictor[Any, Any]:
        """A threshold decides which labels or entities an answer holds, so it changes agreement."""
        agreement, settings = predictor.cascade.agreement, self._task_settings
        if agreement is None:
            return predictor
        gate = stored_gate(settings)
        in_use = gate.threshold if gate and threshold is None else threshold
        if in_use is None or not (settings.get("multi_label") or (self.task == "tag" and in_use)):
            return predictor
        if threshold is not None:  # of a stored one, calibrate has said so
            warn(
                f"The agreement of {agreement} with the teacher was not tested with --threshold "
                f"{threshold}, which changes some answers. So it is not promised here."
            )
        return replace(predictor, cascade=cascade_of(without_promise(settings)))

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
        if options.decimal and not (labels and task == "regress"):
            if not self._task_settings.get("features"):
                refuse_unused(options, ["decimal"], "this model reads no column of numbers")
        at_hand = self._held or self._export or is_run(Path(self._name).expanduser())
        if options.task == "choose" and as_path(options.data) and not at_hand:
            with suppress(*([] if labels else [NoRecords])):
                deque(read_questions(options.data, options.part(Reading), labels=labels), maxlen=0)
        if self.task == "lm" and task == "classify":  # a sentence encoder can do this too
            return task
        if task == "lm" or self.task == "lm" or (task != self.task and task in _ZERO_SHOT):
            self._require_decoder()
        return task

    def _require_known_names(self, codec: TextCodec, texts: list[Text], reading: Reading) -> None:
        """The --none-label that the model was calibrated with is known, even if no row has it."""
        calibration = self._task_settings.get("calibration") or {}
        if reading.none_label == calibration.get("none_label"):
            reading = replace(reading, none_label=None)
        require_known_names(codec, texts, reading)

    def _labelled(
        self, data: Source, task: str, framing: Framing, reading: Reading
    ) -> tuple[Predictor[Any, Any], list[Any]]:
        """Return the task's model, and the labelled records."""
        data = self._with_class_names(data, task)
        predictor = self._predictor(task, framing, labelled=(data, reading))
        return predictor, predictor.codec.labelled(data, reading)

    def _with_class_names(self, data: Source, task: str) -> Source:
        classes = self._task_settings.get("labels", [])
        numbered = classes and all(str(name).isdigit() for name in classes)
        if task in WITH_CLASSES and not numbered:
            data = with_class_names(data)
        return rereadable(data)


def _warn_of_picks(predictor: Predictor[Any, Any], items: list[Any]) -> None:
    """The result itself speaks of those that the model has learned."""
    picks = (item for item in items if was_picked(item.record.cells))
    if count := sum(not predictor.has_learned(item) for item in picks):
        warn(
            f"suggest or label picked {count:,} of these rows, so the metrics do not describe "
            "your other texts. For those, give rows that were drawn at random."
        )


def _types(data: Source, answers: Answers, added: Iterable[str]) -> Row:
    """Return the type of each of the user's columns, and an example for each of ours."""
    return beside(types_in(data), {name: answers.example(name) for name in added}, FLAGS)
