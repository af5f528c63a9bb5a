"""A model's answers for records, and how good they are."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from foretell.api.loaded import LESS_MEMORY, Loaded, PathName
from foretell.changes import recorded
from foretell.checks import check_choice, check_number, options_from, refuse_unused
from foretell.errors import InputError
from foretell.files.in_memory import with_class_names
from foretell.files.output import beside, rows_saved_to
from foretell.files.tables import Source, name_of, rereadable
from foretell.files.unused import warn_of_format_options
from foretell.inference.windows import require_causal
from foretell.nn.memory import memory_remedy
from foretell.options import Framing, Reading
from foretell.progress import notify, shown, warn
from foretell.tasks import TaskName, spec_of
from foretell.tasks.labelling import MISTAKES, Labelling
from foretell.tasks.spec import asked_of

if TYPE_CHECKING:
    from foretell.reports.attention import Attention
    from foretell.tasks.text.model import TextModel

FOR_LABELS = (
    "label_column multi_label label_separator label_base label_kind decimal skip_unlabelled".split()
)


class Predicting(Loaded):
    def evaluate(
        self,
        data: Source,
        *,
        task: TaskName | None = None,
        window: int | None = None,
        stride: int | None = None,
        group_by: str | None = None,
        report: PathName | None = None,
        progress: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Return the metrics on labelled data or text, as `foretell eval --json` prints them.

        With `task` "choose" or "classify", a language model answers zero-shot. `window` and
        `stride` are as in `score`. `group_by` names a column to split the figures by, and `report`
        a new .html file. `options` are the other flags, such as `label_column="answer"`.
        """
        from foretell.analysis.evaluation import evaluation
        from foretell.analysis.groups import language_by_group
        from foretell.reports.results import MOST_MISTAKES, check_report, write_evaluation

        path = None if report is None else check_report(report)
        column = None if group_by is None else str(group_by)
        with shown(progress), memory_remedy(LESS_MEMORY), recorded() as changes:
            framing, reading = self._options(task, options, data)
            groups, more_mistakes = None, {}
            if (task or self.task) == "lm":
                model, windowing = self._language_model(), {"window": window, "stride": stride}
                if column is None:
                    metrics = model.evaluate(data, reading, **windowing)
                else:
                    data = rereadable(data)
                    metrics, groups = language_by_group(model, data, reading, column, **windowing)
            else:
                if window or stride:
                    raise InputError("--context and --stride apply only to lm. Leave them out.")
                if 0 in (window, stride):
                    warn("--context and --stride have no effect: they apply only to lm.")
                labelling, examples = self._labelled(data, task, framing, reading)
                metrics = evaluation(labelling, examples, column, MOST_MISTAKES if path else None)
                if path:
                    more_mistakes = {"mistakes": metrics["mistakes"]}
                    metrics["mistakes"] = metrics["mistakes"][:MISTAKES]
            metrics |= changes.as_result()
            if groups:
                metrics |= {"group_by": column, "groups": groups}
            if path:
                title = spec_of(task or self.task).title
                names = {"title": title, "data": name_of(data), "model": self._name}
                write_evaluation(path, metrics | more_mistakes, **names)
                notify(f"The report is {path}.")
            return metrics

    def predict(
        self,
        data: Source,
        *,
        task: TaskName | None = None,
        out: PathName | None = None,
        threshold: float | None = None,
        explain: bool = False,
        progress: bool = False,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """Return a prediction for each record or string, in input order.

        `data` is as in `train`, so a bare string is a path: put a single text in a list.
        Each has `label` and `probabilities`; for "regress" `value`, and for "tag" `tokens`,
        `labels` and any `entities`.
        `out` names a new .csv, .tsv, .jsonl or .json file for the records with their predictions.
        A label less probable than `threshold` is None. `explain` adds `words`, with the `effect` of
        each on the answer.
        """
        options |= {"threshold": threshold, "explain": explain}
        with shown(progress):
            return list(self.predict_each(data, task=task, out=out, **options))

    def predict_each(
        self,
        data: Source,
        *,
        task: TaskName | None = None,
        out: PathName | None = None,
        threshold: float | None = None,
        explain: bool = False,
        **options: Any,
    ) -> Iterator[dict[str, Any]]:
        """As `predict`, but yield them. `out` is written after the last.

        The data is read twice. Memory stays constant, but for a generator, which has to be kept.
        """
        framing, reading = self._options(task, options, data)
        refuse_unused(reading, FOR_LABELS, "predict reads no labels")
        check_asking(task or self.task, threshold, explain)
        with rows_saved_to(out) as add_row, memory_remedy(LESS_MEMORY):
            labelling = self._labelling(task, framing)
            labelling.threshold = threshold
            if explain:
                from foretell.analysis.explain import explained

                predictions = explained(cast("TextModel", labelling), data, reading)
            else:
                predictions = labelling.predict(data, reading)
            for it in predictions:
                add_row(beside(it.cells, it.columns))
                yield it.result

    @memory_remedy("Give a shorter text")
    def attention(self, text: str, pair: str | None = None) -> "Attention":
        """Return where each token looks, in every layer and head that the model uses.

        A classifier reads the text as it does to predict; `pair` is its second text, if it has one.
        """
        from foretell.reports.attention import attention_in

        is_encoder = self._checkpoint.backbone.is_encoder
        found = attention_in(self._checkpoint if is_encoder else self._for_language, text, pair)
        return replace(found, model=self._name)

    def _labelled(
        self, data: Source, task: TaskName | None, framing: Framing, reading: Reading
    ) -> tuple[Labelling[Any, Any], list[Any]]:
        """Return the task's model, and the labelled records encoded for it."""
        classes = self._checkpoint.task_settings.get("labels", [])
        numbered = classes and all(str(name).isdigit() for name in classes)
        if spec_of(task or self.task).has_classes and not numbered:
            data = with_class_names(data)
        data = rereadable(data)
        labelling = self._labelling(task, framing, labelled=(data, reading))
        return labelling, labelling.encode_labelled(data, reading)

    def _options(
        self, task: TaskName | None, given: dict[str, Any], data: Source
    ) -> tuple[Framing, Reading]:
        framing, reading = options_from(Framing, given, last=False), options_from(Reading, given)
        check_choice("--task", task or self.task, TaskName)
        warn_of_format_options(reading, data)
        return framing, reading

    def _labelling(
        self,
        task: TaskName | None,
        framing: Framing,
        labelled: tuple[Source, Reading] | None = None,
    ) -> Labelling[Any, Any]:
        if (task or self.task) == "lm":
            require_causal(self._checkpoint.backbone.transformer.config)
            raise InputError(
                "A language model predicts no labels. Use score or generate, "
                "or have it answer zero-shot with --task choose or --task classify."
            )
        checkpoint = self._checkpoint if task in (None, self.task) else self._for_language
        return asked_of(checkpoint, task or self.task, framing, labelled)


def check_asking(task: str, threshold: float | None, explain: bool) -> None:
    check_number("threshold", threshold, least=0, most=1)
    if threshold is not None and task == "regress":
        raise InputError("--threshold needs probabilities, and regress has none. Leave it out.")
    if explain and task in ("choose", "tag"):
        raise InputError("--explain applies only to classify and regress. Leave it out.")
