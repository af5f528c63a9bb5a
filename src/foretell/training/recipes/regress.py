"""Regression: standardised labels, and pairs read in both orders, as GPT-1 read similarities."""

import numpy as np

from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.options import Reading, Training
from foretell.tasks import fine_tuning
from foretell.tasks.regress import Regression
from foretell.tasks.text import recipe as whole_text
from foretell.tasks.text.numbers import read_numbers
from foretell.training.job import Job, chosen_base


def prepare(train: Source, valid: Source | None, options: Training, reading: Reading) -> Job:
    base = chosen_base(options, fine_tuning.DEFAULT_BASE)
    files = whole_text.read_files(train, valid, options, reading)
    split = files.split(lambda texts: read_numbers(texts, reading), options.seed)
    values = np.array([text.target for text in split.train])
    if not np.ptp(values):
        raise InputError(f"Every label to train on is {values[0]:g}. Add texts with other values.")

    begun = whole_text.start(base, split, options)
    prompt = "Similarity:" if files.train[0].paired else "Score:"
    task = Regression(
        begun.transformer,
        begun.tokenizer,
        mean=float(values.mean()),
        deviation=float(values.std()),
        decimal=reading.decimal,
        depth=fine_tuning.reading_depth(begun, options),
        **whole_text.task_settings(files, options, reading, prompt=prompt, pair_order="both"),
    )
    return whole_text.job(task, begun, files, split, options)
