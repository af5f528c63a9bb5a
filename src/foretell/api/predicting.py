"""A model's answers for records, and how good they are."""

from collections.abc import Iterator
from typing import Any

from foretell.api.loaded import LESS_MEMORY, Loaded, PathName
from foretell.checks import check_choice, options_from, warn_unused
from foretell.errors import InputError
from foretell.files.in_memory import with_class_names
from foretell.files.output import beside, rows_saved_to
from foretell.files.tables import Source, rereadable
from foretell.files.unused import warn_of_format_options
from foretell.nn.memory import memory_remedy
from foretell.options import Framing, Reading
from foretell.progress import shown, warn
from foretell.reports.attention import Attention, attention_of
from foretell.tasks import TaskName, spec_of
from foretell.tasks.labelling import Labelling
from foretell.tasks.spec import asked_of, refuse_foreign

_FOR_LABELS = (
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
        progress: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Return the metrics on labelled data or text, as `foretell eval --json` prints them.

        With `task` "choose" or "classify", a language model answers zero-shot. `window` and
        `stride` are as in `score`. `options` are the other flags, such as `label_column="answer"`.
        """
        with shown(progress), memory_remedy(LESS_MEMORY):
            framing, reading = self._options(task, options, data)
            if (task or self.task) == "lm":
                return self._language_model().evaluate(data, reading, window=window, stride=stride)
            if window or stride:
                raise InputError("--context and --stride apply only to lm. Leave them out.")
            if 0 in (window, stride):
                warn("--context and --stride have no effect: they apply only to lm.")
            classes = self._checkpoint.task_settings.get("labels", [])
            numbered = classes and all(str(name).isdigit() for name in classes)
            if spec_of(task or self.task).has_classes and not numbered:
                data = with_class_names(data)
            data = rereadable(data)
            labelling = self._labelling(task, framing, labelled=(data, reading))
            return labelling.evaluate(data, reading)

    def predict(
        self,
        data: Source,
        *,
        task: TaskName | None = None,
        out: PathName | None = None,
        progress: bool = False,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """Return a prediction for each record or string, in input order.

        `data` is as in `train`, so a bare string is a path: put a single text in a list.
        Each has `label` and `probabilities`; for "regress" `value`, and for "tag" `tokens`,
        `labels` and any `entities`.
        `out` names a new .csv, .tsv, .jsonl or .json file for the records with their predictions.
        """
        with shown(progress):
            return list(self.predict_each(data, task=task, out=out, **options))

    def predict_each(
        self,
        data: Source,
        *,
        task: TaskName | None = None,
        out: PathName | None = None,
        **options: Any,
    ) -> Iterator[dict[str, Any]]:
        """As `predict`, but yield them. `out` is written after the last.

        The data is read twice. Memory stays constant, but for a generator, which has to be kept.
        """
        framing, reading = self._options(task, options, data)
        warn_unused(reading, _FOR_LABELS, "predict reads no labels")
        with rows_saved_to(out) as add_row, memory_remedy(LESS_MEMORY):
            for it in self._labelling(task, framing).predict(data, reading):
                add_row(beside(it.cells, it.columns))
                yield it.result

    @memory_remedy("Give a shorter text")
    def attention(self, text: str) -> Attention:
        """Return where each token of the text looks, in every layer and head."""
        checkpoint = self._checkpoint
        return attention_of(checkpoint.backbone, text, shorten=checkpoint.is_default_encoder)

    def _options(
        self, task: TaskName | None, given: dict[str, Any], data: Source
    ) -> tuple[Framing, Reading]:
        framing, reading = options_from(Framing, given, last=False), options_from(Reading, given)
        check_choice("--task", task or self.task, TaskName)
        refuse_foreign(task or self.task, framing, reading)
        warn_of_format_options(reading, data)
        return framing, reading

    def _labelling(
        self,
        task: TaskName | None,
        framing: Framing,
        labelled: tuple[Source, Reading] | None = None,
    ) -> Labelling[Any, Any]:
        if (task or self.task) == "lm":
            raise InputError(
                "A language model predicts no labels. Use score or generate, "
                "or have it answer zero-shot with --task choose or --task classify."
            )
        checkpoint = self._checkpoint if task in (None, self.task) else self._for_language
        return asked_of(checkpoint, task or self.task, framing, labelled)
