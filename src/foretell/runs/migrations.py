"""How the run folders of earlier formats become this one.

An unfinished run must also resume on the rows that it began with, which is `tasks/resuming.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from foretell.runs import schema
from foretell.runs.learned import Fingerprints, Learned, unrecorded, without_punctuation
from foretell.runs.schema import Description, Json
from foretell.runs.validation import Validation

Tensor = TypeVar("Tensor")


def migrated(description: Json) -> Json:
    """Return a description of any released version as this version would have written it."""
    for version in range(description["format_version"], schema.FORMAT_VERSION):
        description = _MIGRATIONS[version](description)
    return description


def weight_name(stored: str) -> str:
    return {"head.temperature": "head.target.temperature"}.get(stored, stored)  # from format 1


def learned(stored: Mapping[str, Fingerprints], description: Description) -> Learned:
    """Return a run's record of its rows, given the arrays that it `stored`, if any."""
    if "calibration" in stored:
        return Learned(**stored)
    task, origin = description["task"], description["origin"]
    # Format 3's fingerprints ignore punctuation. Formats 1 and 2 have none.
    record = Learned(
        **{name: np.unique(without_punctuation(keys)) for name, keys in stored.items()}
    )
    if not stored or not (len(record.own) or origin.decisions.copies_together):
        # Resuming recovers its own rows, but never those of a base.
        record = Learned.unknown(task) if origin.base else Learned().with_own([unrecorded(task)])
    if description["task_settings"].get("calibration"):
        record = record.with_calibration([unrecorded(task)])
    return record


def named_state(
    tensors: Mapping[str, Tensor], changing: Sequence[str], optimised: Sequence[Sequence[str]]
) -> dict[str, Tensor]:
    """Format 1's resume state knew a weight by its place in these lists. Give each its name."""
    names = {f"best.{index}": f"best.{name}" for index, name in enumerate(changing)}
    for which, weights in enumerate(optimised):
        for index, name in enumerate(weights):
            names[f"optimiser.{which}.{index}"] = f"optimiser.{name}"

    def named(key: str) -> str:
        weight, _, moment = key.rpartition(".")
        return f"{names[weight]}.{moment}" if weight in names else names.get(key, key)

    return {named(key): tensor for key, tensor in tensors.items()}


def held_out_documents(candidates: NDArray[np.int64], count: int, seed: int) -> NDArray[np.int64]:
    """Return the documents that a language model of format 1 or 2 held out."""
    return np.sort(np.random.default_rng(seed).choice(candidates, count, replace=False))


def _from_version_1(old: Json) -> Json:
    settings, origin = dict(old["task_settings"]), dict(old.get("origin", {}))
    depth = settings.pop("depth", None) or old["transformer"]["layers"]
    if defaults := origin.pop("defaults", None):
        origin |= _origin_from_version_1(old, defaults)
    added = {"template": None, "family": None, "depth": depth}
    return old | added | {"task_settings": settings, "origin": origin}


def _origin_from_version_1(old: Json, defaults: Json) -> Json:
    """It stored only the last stage's plan. The rest follows from the rules that it had."""
    flags, context = old["origin"]["flags"], old["transformer"]["context"]
    by_default = old["task"] != "lm" and old["task_settings"].get("per") != "character"
    base = flags.get("--base", "HuggingFaceTB/SmolLM2-135M" if by_default else "scratch")
    plan = {name: defaults[name] for name in schema.PLAN.attributes if name in defaults}
    plan["micro_batch_tokens"] = 1024 if base != "scratch" else 4096
    if flags.get("--recipe") == "gpt1":
        plan["micro_batch_tokens"] = 3072
    if old["task"] == "lm":
        plan["window"] = context if base == "scratch" else flags.get("--context", min(context, 256))
    plans = [plan]
    implied = flags.get("--recipe") == "ulmfit" or "unlabelled text" in old["origin"]["checksums"]
    if epochs := flags.get("--lm-epochs", float(implied)):
        seconds = plan["budget"]["seconds"]
        budget = plan["budget"] | {"epochs": epochs, "seconds": seconds and seconds / 2}
        first = {"budget": budget, "unfreeze": False, "checks": 1, "window": min(context, 256)}
        plans.insert(0, plan | first)
    return {"base": None if base == "scratch" else base, "plans": plans}


def _from_version_2(old: Json) -> Json:
    origin, settings = dict(old["origin"]), dict(old["task_settings"])
    settings.pop("finds_entities", None)
    if old["task"] == "choose":
        settings["fills_blanks"] = False
    choices, plans = origin.pop("choices", {}), origin.get("plans", [])
    # Of a task with a head, only the language-model stage has a window.
    has_lm_stage = old["task"] != "lm" and any(plan.get("window") for plan in plans)
    stages = ["lm", "main", "all rows"] if has_lm_stage else ["main", "all rows"]
    origin["plans"] = [plan | {"stage": stage} for plan, stage in zip(plans, stages, strict=False)]
    origin["decisions"] = {
        "base_reason": choices.get("base_reason"),
        "probe": _probe_from_version_2(choices) if "by_folds" in choices else None,
        "batch_records": choices.get("batch_records"),
        "copies_together": False,
    }
    if source := origin.get("upper_layers"):
        origin["upper_layers"] = {"source": source, "checksum": None}
    if summary := old["summary"]:
        summary = summary | _validation_of_version_2(summary, origin).as_result()
    return old | {"task_settings": settings, "origin": origin, "summary": summary}


def _probe_from_version_2(choices: Json) -> Json:
    metrics = choices.get("figures", {})
    return {
        "by_folds": choices["by_folds"],
        "class_names": choices["class_names"],
        "rows": None if choices["read_all"] else metrics.get("examples", 0),
        "seconds": choices["probe_seconds"],
        "figures": metrics,
        "sharpness": choices.get("sharpness", 0),
    }


def _validation_of_version_2(summary: Json, origin: Json) -> Validation:
    count, probe = summary["valid"].get("examples", 0), origin["decisions"]["probe"]
    if probe and probe["by_folds"]:
        return Validation("probe", "folds", count, copies_together=False)
    is_continued = any(plan["stage"] == "all rows" for plan in origin["plans"])
    return Validation(
        "earlier" if is_continued else "saved",
        "valid" if "validation data" in origin.get("checksums", {}) else "held_out",
        count,
        chose_weights=True,
        copies_together=False,
    )


def _from_version_3(old: Json) -> Json:
    decisions = old["origin"].get("decisions", {})
    decisions = decisions | {"punctuation_counts": False, "scores_picked": True}
    return old | {"origin": old["origin"] | {"decisions": decisions}}


_MIGRATIONS: dict[int, Callable[[Json], Json]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
}
