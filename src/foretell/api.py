"""The Python interface: `train`, `load`, and the `Model` that both return."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from foretell.checks import check_choice, options_from, warn_unused
from foretell.errors import InputError
from foretell.export.transformers import export
from foretell.files.documents import Document, Documents
from foretell.files.in_memory import with_class_names
from foretell.files.output import beside, rows_saved_to
from foretell.files.tables import Source, rereadable
from foretell.files.unused import FORMAT_OPTIONS, warn_of_format_options
from foretell.inference.sampling import Sampling, continuation
from foretell.inference.scoring import Score, Scorer
from foretell.nn.kernels import store_by_columns
from foretell.nn.memory import memory_remedy
from foretell.nn.transformer import Transformer
from foretell.options import Device, Framing, Reading, Training, Unit
from foretell.progress import shown, warn
from foretell.reports.attention import Attention, attention_of
from foretell.reports.run import write_report
from foretell.runs.folder import Checkpoint
from foretell.runs.loading import load_for_use
from foretell.runs.origin import given_flags
from foretell.tasks import TaskName, spec_of
from foretell.tasks.bases import stand_in
from foretell.tasks.labelling import Labelling
from foretell.tasks.lm.model import LanguageModelling
from foretell.tasks.spec import asked_of, prepare, refuse_foreign
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.devices import pick_device
from foretell.training.run import train_run

__all__ = ["Attention", "Model", "Score", "load", "train"]

PathName = str | os.PathLike[str]

_LESS_MEMORY = "Lower --max-tokens or --context, or use --device cpu"
_FOR_LABELS = (
    "label_column multi_label label_separator label_base label_kind decimal skip_unlabelled".split()
)
_FOR_SCORING = "text_column", "context_column", *FORMAT_OPTIONS


def train(
    task: TaskName,
    data: Source,
    *,
    out: PathName,
    valid: Source | None = None,
    progress: bool = False,
    **options: Any,
) -> "Model":
    """Train a model, save it in the folder `out`, and return it.

    `task` is "lm", "choose", "classify", "regress" or "tag".
    `data` and `valid` are each a path, a pandas frame, a Hugging Face dataset, or an iterable of
    dicts (for "lm", of strings too). Without `valid`, a share of `data` is held out. `options` are
    the flags of `foretell train`, such as `time="10m"` or `batch_size=8`. With `progress`, notices
    and a bar go to stderr.
    """
    check_choice("The task", task, TaskName)
    training, reading = options_from(Training, options, last=False), options_from(Reading, options)
    with shown(progress):
        job = partial(prepare, task, data, valid, training, reading)
        flags, folder = given_flags(task, training, reading), Path(out).expanduser()
        checkpoint = train_run(job, flags, folder, training, write_report)
    if task == "lm":
        with suppress(MemoryError):  # the run is saved, and this only makes sampling quicker
            store_by_columns(checkpoint.backbone.transformer)
    return Model(checkpoint)


def load(model: PathName, *, device: Device = "auto", progress: bool = False) -> "Model":
    """Open a run folder, a Hugging Face folder, or a model on the hub by name."""
    with shown(progress):
        return Model(load_for_use(model, pick_device(device)))


class Model:
    """A Transformer with its tokenizer and task. Get one from `train` or `load`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        checkpoint.backbone.transformer.eval()

    @property
    def task(self) -> str:
        """What it was trained for. A pretrained model's task is "lm"."""
        return self._checkpoint.task

    @property
    def summary(self) -> dict[str, Any] | None:
        """What `foretell train --json` printed for it; None if pretrained or unfinished."""
        return self._checkpoint.summary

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
        with shown(progress), memory_remedy(_LESS_MEMORY):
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
        with rows_saved_to(out) as add_row, memory_remedy(_LESS_MEMORY):
            for it in self._labelling(task, framing).predict(data, reading):
                add_row(beside(it.cells, it.columns))
                yield it.result

    @memory_remedy("Give a shorter text")
    def attention(self, text: str) -> Attention:
        """Return where each token of the text looks, in every layer and head."""
        checkpoint = self._checkpoint
        return attention_of(checkpoint.backbone, text, shorten=checkpoint.is_default_encoder)

    def export(self, folder: PathName) -> None:
        """Write the model to a new folder that transformers can load."""
        export(self._checkpoint, Path(folder).expanduser())

    def score(
        self,
        text: str,
        context: str = "",
        *,
        by: Unit | None = None,
        window: int | None = None,
        stride: int | None = None,
        out: PathName | None = None,
    ) -> Score:
        """Return the log-probability of `text` after `context`, and `by` line, word or token.

        Long text is read in windows of `window` tokens that start `stride` apart. `out` names a
        new .csv, .tsv, .jsonl or .json file for the items.
        """
        if not isinstance(text, str):
            raise InputError("score takes one string. For several texts or a file, use score_file.")
        documents = list(Document(text).lines()) if by == "line" else [Document(text)]
        scorer = Scorer(*self._decoder(), context=context, window=window, stride=stride)
        return _score(scorer, documents, by, out)

    def score_file(
        self,
        data: Source,
        context: str = "",
        *,
        by: Unit | None = None,
        window: int | None = None,
        stride: int | None = None,
        out: PathName | None = None,
        progress: bool = False,
        **reading: Any,
    ) -> Score:
        """As `score`, for a file, a folder or a table. Each file or row is scored on its own.

        With `context_column`, each row's text follows `context` and then the row's own context.
        """
        options = options_from(Reading, reading)
        with shown(progress):
            others = (field.name for field in fields(Reading) if field.name not in _FOR_SCORING)
            warn_unused(options, others, "score reads only a text and its context")
            warn_of_format_options(options, data)
            documents = self._language_model().documents(data, options, by == "line")
            scorer = Scorer(*self._decoder(), context=context, window=window, stride=stride)
            return _score(scorer, documents, by, out)

    def generate(
        self,
        prompt: str = "",
        *,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> str:
        """Return the prompt and its continuation, up to end-of-text. Temperature 0 is greedy."""
        pieces = self.stream(
            prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
        )
        return prompt + "".join(pieces)

    def stream(
        self,
        prompt: str = "",
        *,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """As `generate`, but yield the continuation alone, piece by piece as it is drawn."""
        sampling = Sampling(
            max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
        )
        if temperature == 0:
            warn_unused(sampling, ["top_k", "top_p"], "--temperature 0 takes the likeliest token")
        return continuation(*self._decoder(), prompt, sampling)

    def _options(
        self, task: TaskName | None, given: dict[str, Any], data: Source
    ) -> tuple[Framing, Reading]:
        framing, reading = options_from(Framing, given, last=False), options_from(Reading, given)
        check_choice("--task", task or self.task, TaskName)
        refuse_foreign(task or self.task, framing, reading)
        warn_of_format_options(reading, data)
        return framing, reading

    def _language_model(self) -> LanguageModelling:
        settings = self._checkpoint.task_settings if self.task == "lm" else {}
        return LanguageModelling.restore(self._for_language.backbone, settings)

    @cached_property
    def _for_language(self) -> Checkpoint:
        checkpoint = self._checkpoint
        if not checkpoint.is_default_encoder:
            return checkpoint
        return load_for_use(stand_in(), checkpoint.backbone.transformer.device)

    def _decoder(self) -> tuple[Transformer, Tokenizer]:
        backbone = self._language_model().backbone
        return backbone.transformer, backbone.tokenizer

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


@memory_remedy(_LESS_MEMORY)
def _score(
    scorer: Scorer, documents: Documents | list[Document], by: Unit | None, out: PathName | None
) -> Score:
    if by is None and out is None:
        scorer.add(documents)
        return scorer.score
    check_choice("--by", by or "word", Unit)
    with rows_saved_to(out) as add_row:
        itemised = scorer.itemise(documents, by or "word")
        # Items are counted within a table's row, and straight through plain text.
        for _, group in groupby(itemised, key=lambda pair: id(pair[0].cells)):
            placed = ((document.cells or {}, item) for document, items in group for item in items)
            for index, (cells, item) in enumerate(placed):
                add_row(beside(cells, item.as_columns(index)))
    return scorer.score
