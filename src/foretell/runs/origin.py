"""What a run was trained on and with, so that it goes on with nothing else."""

import json
import os
import zlib
from dataclasses import asdict
from typing import Any

from foretell.checks import flag
from foretell.files.columns import references
from foretell.options import Reading, Training
from foretell.training.job import Job

Origin = dict[str, dict[str, Any]]  # "flags", "checksums" and "defaults"

# These decide how the work is done, not what is learned. Of the files, the content is what counts.
_MAY_CHANGE = {"device", "precision", "compile", "micro_batch_tokens", "save_every", "unlabelled"}
_MAY_CHANGE |= {"resume", "overwrite"}


def of_flags(task: str, options: Training, reading: Reading) -> Origin:
    """Return the part that is known before any data is read."""
    given, usual = asdict(options) | asdict(reading), asdict(Training()) | asdict(Reading())
    given |= {"time": options.seconds, "base": options.base and os.path.normpath(options.base)}
    given |= {it: references(given[it]) or usual[it] for it in given if it.endswith("_column")}
    names = [name for name in given if given[name] != usual[name] and name not in _MAY_CHANGE]
    return _as_stored({"flags": {"the task": task} | {flag(name): given[name] for name in names}})


def of_job(job: Job) -> Origin:
    """Return the data's checksums, and the defaults, which another version might choose anew."""
    task, plan = job.task, job.stages[-1].plan
    checksums = job.checksums | {"tokenizer": zlib.crc32(task.tokenizer.backend.to_str().encode())}
    defaults = asdict(plan) | asdict(task.transformer.config)
    defaults |= {"depth": task.settings().get("depth"), "prompt": task.settings().get("prompt")}
    del defaults["micro_batch_tokens"]
    return _as_stored({"checksums": checksums, "defaults": defaults})


def differences(before: Origin, now: Origin) -> str:
    """Describe what differs in the first part of `now` that does, or return nothing."""
    for part, values in now.items():
        earlier = before.get(part, {})
        # A default that only one of two versions has is no difference.
        names = earlier.keys() & values if part == "defaults" else earlier | values
        if changed := sorted(name for name in names if earlier.get(name) != values.get(name)):
            if part == "checksums":
                # A tokenizer that was learned from changed data goes without saying.
                causes = [name for name in changed if name != "tokenizer"] or changed
                return " and ".join(f"the {name} has changed" for name in causes)
            return "; ".join(
                f"{it} was {earlier.get(it, 'not given')} and is now {values.get(it, 'not given')}"
                for it in changed
            )
    return ""


def _as_stored(origin: Origin) -> Origin:
    return json.loads(json.dumps(origin, default=str))
