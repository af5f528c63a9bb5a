"""Telling whether a command is the one that a run was started with."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from foretell.checks import flag
from foretell.errors import InputError
from foretell.files.columns import references
from foretell.options import Reading, Training
from foretell.runs.schema import Json

# These decide how the work is done, not what is learned. Of the files, the content is what counts.
_MAY_CHANGE = {"device", "precision", "compile", "micro_batch_tokens", "save_every", "unlabelled"}
_MAY_CHANGE |= {"classes", "resume", "overwrite"}


def given_flags(task: str, options: Training, reading: Reading) -> Json:
    """Return the flags that decide what is learned, as they are stored."""
    given, defaults = asdict(options) | asdict(reading), asdict(Training()) | asdict(Reading())
    given |= {"time": options.seconds, "base": options.base and os.path.normpath(options.base)}
    for name in given:
        if name.endswith("_column"):
            given[name] = references(given[name]) or defaults[name]
    names = [name for name in given if given[name] != defaults[name] and name not in _MAY_CHANGE]
    return as_stored({"the task": task} | {flag(name): given[name] for name in names})


def changed_flags(before: Json, now: Json) -> str:
    return "; ".join(
        f"{name} was {before.get(name, 'not given')} and is now {now.get(name, 'not given')}"
        for name in _changed(before, now)
    )


def changed_data(before: Mapping[str, int], now: Mapping[str, int]) -> str:
    # A tokenizer that was learned from changed data goes without saying.
    changed = _changed(before, now)
    causes = [name for name in changed if name != "tokenizer"] or changed
    return " and ".join(f"the {name} has changed" for name in causes)


def refuse_to_resume(out: Path, changes: str, hint: str = "") -> None:
    if changes:
        raise InputError(
            f"Cannot resume {out}: {changes}. "
            f"Use what the run was started with, or start anew with --overwrite.{hint}"
        )


def as_stored(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def _changed(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))
