"""One training run, from the user's data to a saved folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from foretell.checkpoints import runs
from foretell.data.tables import Source
from foretell.options import Reading, TaskName, Training
from foretell.progress import notify
from foretell.training.devices import pick_device
from foretell.training.loop import fit
from foretell.training.recipes import choose, lm
from foretell.training.recipes.job import Job


def train_run(
    task: TaskName,
    train: Source,
    valid: Source | None,
    out: Path,
    options: Training,
    reading: Reading,
) -> runs.Checkpoint:
    runs.check_destination(out, overwrite=options.overwrite)
    device = pick_device(options.device)
    prepare = lm.prepare if task == "lm" else choose.prepare
    with torch.random.fork_rng():  # the caller's random state is not ours to change
        torch.manual_seed(options.seed)
        job: Job[Any] = prepare(train, valid, options, reading)
        config = job.task.transformer.config
        weights = sum(weight.numel() for weight in job.task.parameters())
        notify(
            f"The model has {weights:,} weights: {config.layers} layers of width {config.width}. "
            f"Training on {device.type} for {job.plan.budget}."
        )
        history = fit(job.task.to(device), job.draw, job.valid, job.plan)

    summary = {
        "examples": job.records,
        **history.position._asdict(),
        "tokens_per_second": history.tokens_per_second,
        "best_step": history.best_step,
        "valid": job.evaluate() if job.evaluate else history.best,
        "settings": {"base": job.base or "scratch", **asdict(job.plan)},
    }
    checkpoint = job.task.checkpoint(summary)
    runs.check_destination(out, overwrite=options.overwrite)  # another run may have got there first
    runs.save(out, checkpoint, history.log)
    notify(f"Saved the weights of step {history.best_step:,} in {out}.")
    return checkpoint
