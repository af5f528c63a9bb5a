"""Training a run and writing its report."""

from functools import partial
from pathlib import Path

from foretell.api.loaded import PathName
from foretell.files.tables import Source
from foretell.options import Reading, Training
from foretell.reports.run import write_report
from foretell.runs.folder import Checkpoint
from foretell.runs.origin import given_flags
from foretell.tasks import TaskName
from foretell.tasks.spec import prepare
from foretell.training.run import train_run


def trained(
    task: TaskName,
    data: Source,
    valid: Source | None,
    out: PathName,
    training: Training,
    reading: Reading,
) -> Checkpoint:
    """Frozen weights come back in their stored precision, so this takes no more memory."""
    job = partial(prepare, task, data, valid, training, reading)
    flags = given_flags(task, training, reading)
    return train_run(job, flags, Path(out).expanduser(), training, write_report)
