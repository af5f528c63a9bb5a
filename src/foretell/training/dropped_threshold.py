"""A threshold fits only the model that it was calibrated on, so a new run says that it has none."""

from contextlib import suppress
from dataclasses import replace

from foretell.checkpoints.loading import StoredModel
from foretell.errors import InputError
from foretell.options.group import PathName
from foretell.progress import warn
from foretell.runs.schema import Json
from foretell.training.job import Job


def stored_settings(model: PathName | None) -> Json:
    """Return the task's settings in a run or an export, and nothing for any other model."""
    with suppress(InputError):  # a damaged run can be overwritten, and resuming needs no base
        if model not in (None, "scratch") and (description := StoredModel(model).description):
            return description["task_settings"]
    return {}


def noting_dropped_threshold(job: Job, **earlier: Json) -> Job:
    dropped = dropped_threshold(job.task.name, **earlier)
    return replace(job, facts=job.facts | dropped)


def dropped_threshold(task: str, **earlier: Json) -> Json:
    """Warn if one of the `earlier` task settings holds a threshold. Return what the summary gains.

    Each keyword says whose settings those are, such as `base`.
    """
    for role, settings in earlier.items():
        earlier_task = "tag" if "per" in settings else "classify"  # no other has a threshold
        if task == earlier_task and (calibration := settings.get("calibration")):
            dropped = {"of": role.replace("_", " "), "target": calibration["target"]}
            warn(
                f"The new model has no threshold, so it holds no answer back. That of the "
                f"{dropped['of']} does not carry over. To get one, calibrate the new model on "
                f"labelled rows that it has not learned, with --target {dropped['target']}."
            )
            return {"dropped_threshold": dropped}
    return {}
