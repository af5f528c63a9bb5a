"""Whether one model beats another on the same rows, by more than the choice of rows explains."""

import math
import time
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from foretell.errors import InputError
from foretell.files.documents import Documents
from foretell.inference.scoring import Scorer
from foretell.tasks.labelling import Labelling, Shares
from foretell.tasks.lm.model import LanguageModelling

_LOWER_IS_BETTER = "mae", "bits_per_byte"
_WARM_UP = 4  # examples; the first pass also pages the weights in


class Trial(NamedTuple):
    """All that is kept of a model once it has read the data."""

    shares: Shares
    rows: list[str]  # what stands for each, to check that all models read the same
    seconds: float
    parameters: int
    megabytes: float


def labelling_trial(task: Labelling[Any, Any], examples: Sequence[Any]) -> Trial:
    task.infer_quietly(examples[:_WARM_UP])
    began = time.perf_counter()
    outputs = task.infer(examples)
    seconds, rows = time.perf_counter() - began, [it.record.where for it in examples]
    return Trial(task.shares(examples, outputs), rows, seconds, *_size(task))


def language_trial(task: LanguageModelling, lines: Documents) -> Trial:
    """Bits per byte compare across tokenizers."""
    scorer, documents = Scorer(task.transformer, task.backbone.tokenizer), list(lines)
    scorer.add(documents[:1])
    began = time.perf_counter()
    items = [item for _, items in scorer.itemise(documents, "line") for item in items]
    seconds = time.perf_counter() - began
    bits = torch.tensor([item.surprisal_bits for item in items], dtype=torch.float64)
    shares = Shares("bits_per_byte", bits, torch.tensor([len(it.text.encode()) for it in items]))
    return Trial(shares, [item.text for item in items], seconds, *_size(task))


def require_alike(names: Sequence[str], trials: Sequence[Trial]) -> None:
    """Refuse the latest trial if it cannot be paired with the first."""
    first, last, both = trials[0], trials[-1], f"{names[0]} and {names[len(trials) - 1]}"
    if first.shares.metric != last.shares.metric:
        raise InputError(
            f"{both} are measured differently, by {first.shares.metric} and "
            f"{last.shares.metric}. Compare models of one kind."
        )
    if first.rows != last.rows:
        raise InputError(
            f"{both} read different rows of the data. "
            "Name the columns, as with --text-column and --label-column."
        )
    if len(first.rows) < 2:
        raise InputError("One row cannot tell models apart. Give more, on lines of their own.")


def comparison(names: Sequence[str], trials: Sequence[Trial]) -> dict[str, Any]:
    metric, count = trials[0].shares.metric, len(trials[0].rows)
    models = [
        {
            "model": name,
            metric: _linearised(trial.shares)[0],
            "parameters": trial.parameters,
            "megabytes": trial.megabytes,
            "examples_per_second": count / trial.seconds,
        }
        for name, trial in zip(names, trials, strict=True)
    ]
    differences = []
    for (baseline, old), (model, new) in combinations(zip(names, trials, strict=True), 2):
        difference, (low, high) = paired_difference(new.shares, old.shares)
        higher, lower = (baseline, model) if metric in _LOWER_IS_BETTER else (model, baseline)
        differences.append(
            {
                "model": model,
                "baseline": baseline,
                "difference": difference,
                "interval": [low, high],
                "better": higher if low > 0 else lower if high < 0 else None,
            }
        )
    return {"metric": metric, "examples": count, "models": models, "differences": differences}


def paired_difference(new: Shares, old: Shares) -> tuple[float, tuple[float, float]]:
    """Return the difference of two metrics on the same rows, and its 95% paired t interval."""
    (new_value, new_rows), (old_value, old_rows) = _linearised(new), _linearised(old)
    difference, count = new_value - old_value, len(new_rows)
    margin = _t_quantile(count - 1) * float((new_rows - old_rows).std()) / math.sqrt(count)
    return difference, (difference - margin, difference + margin)


def _linearised(shares: Shares) -> tuple[float, Tensor]:
    """Return the metric, and how far each row pulls it: the delta method for a ratio.

    For a plain mean such as accuracy, that is just each row's distance from it.
    """
    parts, wholes = shares.parts.double(), shares.wholes.double()
    scale = float(wholes.mean()) or 1  # an F1 with nothing wanted or found is 0
    value = float(parts.mean()) / scale
    return value, (parts - value * wholes) / scale


def _t_quantile(degrees: int) -> float:
    """Return the 97.5% point of Student's t. With t = √ν tan θ, θ has the density cos^(ν-1) θ."""
    angles = np.linspace(0, min(np.pi / 2, 10 / math.sqrt(degrees)), 100_001)
    density = np.cos(angles) ** (degrees - 1)
    mass = np.append(0, np.cumsum(density[1:] + density[:-1]))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, angles))


def _size(task: nn.Module) -> tuple[int, float]:
    """Return its parameters, and their megabytes in memory."""
    weights = list(task.parameters())
    return sum(it.numel() for it in weights), sum(it.nbytes for it in weights) / 1e6
