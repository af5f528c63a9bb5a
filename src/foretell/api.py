"""The Python interface: `train`, `load`, and the `Model` that both return."""

import os
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from foretell.checkpoints.files import fill
from foretell.checkpoints.loading import load_checkpoint
from foretell.checkpoints.runs import Checkpoint
from foretell.data.documents import Document, Documents
from foretell.data.output import beside, rows_saved_to
from foretell.data.tables import Source
from foretell.errors import InputError
from foretell.inference.sampling import Sampling, continuation
from foretell.inference.scoring import Score, Scorer
from foretell.options import Device, Reading, TaskName, Training, Unit, check_choice, take
from foretell.progress import shown
from foretell.tasks.choose import MultipleChoice
from foretell.tasks.lm import LanguageModelling
from foretell.training.devices import pick_device
from foretell.training.run import train_run

__all__ = ["Model", "Score", "load", "train"]

PathName = str | os.PathLike[str]


def train(
    task: TaskName,
    data: Source,
    *,
    out: PathName,
    valid: Source | None = None,
    progress: bool = False,
    **options: Any,
) -> "Model":
    """Train a model for "lm" or "choose", save it in the folder `out`, and return it.

    `data` and `valid` are each a path or an iterable of dicts (for "lm", of strings too). Without
    `valid`, a share of `data` is held out. `options` are the flags of `foretell train`, such as
    `time="10m"` or `batch_size=8`. With `progress`, notices and a bar go to stderr.
    """
    check_choice("The task", task, TaskName)
    training, reading = take(Training, options, last=False), take(Reading, options)
    with shown(progress):
        return Model(train_run(task, data, valid, Path(out).expanduser(), training, reading))


def load(model: PathName, *, device: Device = "auto", progress: bool = False) -> "Model":
    """Open a run folder, a Hugging Face folder, or a model on the hub by name."""
    place = pick_device(device)
    with shown(progress):
        checkpoint = load_checkpoint(model)
    checkpoint.transformer.to(place)
    return Model(checkpoint)


class Model:
    """A Transformer with its tokenizer and task. Get one from `train` or `load`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._parts = checkpoint.transformer.eval(), checkpoint.tokenizer

    @property
    def task(self) -> str:
        """What it was trained for. A pretrained model's task is "lm"."""
        return self._checkpoint.task

    @property
    def summary(self) -> dict[str, Any] | None:
        """What `foretell train --json` printed for it; None for a pretrained model."""
        return self._checkpoint.summary

    def evaluate(
        self,
        data: Source,
        *,
        task: TaskName | None = None,
        window: int | None = None,
        stride: int | None = None,
        progress: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Return the metrics on labelled data or text, as `foretell eval --json` prints them.

        `task="choose"` has a language model answer zero-shot. `window` and `stride` are as in
        `score`. `reading` takes the column and format flags, such as `label_column="answer"`.
        """
        check_choice("--task", task or self.task, TaskName)
        options = take(Reading, reading)
        with shown(progress):
            if (task or self.task) == "lm":
                return self._language_model().evaluate(data, options, window=window, stride=stride)
            if window or stride:
                raise InputError("--context and --stride apply only to lm. Leave them out.")
            return self._chooser().evaluate(data, options)

    def predict(
        self,
        data: Source,
        *,
        task: TaskName | None = None,
        out: PathName | None = None,
        progress: bool = False,
        **reading: Any,
    ) -> list[dict[str, Any]]:
        """Return a `label` and `probabilities` for each record, in input order.

        `out` names a new .csv, .tsv, .jsonl or .json file for the records with their predictions.
        """
        if (task or self.task) != "choose":
            raise InputError(
                "A language model predicts no labels. Use score or generate, "
                "or --task choose to have it answer multiple-choice questions."
            )
        with shown(progress), rows_saved_to(out) as rows:
            answers = self._chooser().predict(data, take(Reading, reading))
            rows += (beside(it.record.cells, answer.as_columns(it)) for it, answer in answers)
        return [answer._asdict() for _, answer in answers]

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
        documents = list(Document(text).lines()) if by == "line" else [Document(text)]
        scorer = Scorer(*self._parts, context=context, window=window, stride=stride)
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
        """As `score`, for a file, a folder or a table. Each file or row is scored on its own."""
        documents = self._language_model().documents(data, take(Reading, reading), by == "line")
        scorer = Scorer(*self._parts, context=context, window=window, stride=stride)
        with shown(progress):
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
        return continuation(*self._parts, prompt, sampling)

    def _language_model(self) -> LanguageModelling:
        settings = self._checkpoint.task_settings if self.task == "lm" else {}
        return LanguageModelling(*self._parts, **settings)

    def _chooser(self) -> MultipleChoice:
        if self.task != "choose":
            return MultipleChoice(*self._parts, readout="likelihood")
        task = MultipleChoice(*self._parts, **self._checkpoint.task_settings)
        fill(task.head, self._checkpoint.head, "The run's head")
        return task.to(task.transformer.device)


def _score(
    scorer: Scorer, documents: Documents | list[Document], by: Unit | None, out: PathName | None
) -> Score:
    if by is None and out is None:
        scorer.add(documents)
        return scorer.score
    check_choice("--by", by or "word", Unit)
    with rows_saved_to(out) as rows:
        itemised = scorer.itemise(documents, by or "word")
        # Items are counted within a table's row, and straight through plain text.
        for _, group in groupby(itemised, key=lambda pair: id(pair[0].cells)):
            placed = ((document.cells or {}, item) for document, items in group for item in items)
            rows += (beside(cells, it.as_columns(at)) for at, (cells, it) in enumerate(placed))
    return scorer.score
