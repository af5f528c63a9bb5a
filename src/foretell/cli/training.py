"""The commands that fetch data and train on it."""

import os
from pathlib import Path
from typing import Literal

from foretell.cli.flags import (
    JsonFlag,
    ReadingFlags,
    TrainingFlags,
)
from foretell.cli.printing import print_text, print_training
from foretell.options import Reading, Training
from foretell.tasks import TaskName


def train(
    task: TaskName,
    data: Path,
    /,
    *,
    out: Path | None = None,
    valid: Path | None = None,
    json: JsonFlag = False,
    training: TrainingFlags = Training(),
    reading: ReadingFlags = Reading(),
) -> None:
    """Train a model from scratch, or fine-tune one.

    Args:
        task: lm predicts the next token, choose one of several options, classify a text's label,
            regress its number, and tag entities, or a label for each character or word.
        data: The training data: a table, or text for lm, class folders, or CoNLL columns.
        out: The folder for the run. By default runs/NAME, after the data's file or folder.
        valid: The validation data. Without it, a share of the training data is held out.
    """
    from foretell.api.training import trained

    out = out or Path("runs", data.resolve().name.partition(".")[0] or task)
    checkpoint = trained(task, data, valid, out, training, reading)
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
        print_training(checkpoint.summary or {}, task, out, as_json=json)


def public_data(
    name: Literal["text8", "wikitext-2", "wikitext-103", "imdb", "shakespeare"],
    /,
    *,
    out: Path | None = None,
) -> None:
    """Download a public data set, and print the files that it gives.

    Args:
        out: The folder for them. By default data/NAME.
    """
    from foretell.datasets.public import fetch
    from foretell.files.destinations import check_writable

    check_writable(folder := (out or Path("data", name)).expanduser())
    for path in fetch(name, folder):
        print_text(str(path))
