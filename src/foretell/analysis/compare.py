"""Whether one model beats another on the same rows, by more than the choice of rows explains."""

import math
import time
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from foretell.errors import InputError
from foretell.files.documents import Documents
from foretell.inference.scoring import Scorer
from foretell.inference.windows import Window, score_windows
from foretell.tasks.intervals import Interval, Values, Z, t_quantile
from foretell.tasks.labelling import Labelling
from foretell.tasks.lm.model import LanguageModelling
from foretell.tasks.metrics import COSTS, Shares, with_interval

_MOST_EXACT = 1000  # rows that differ; the test on more is normal
_STEPS = 32  # to which the exact test rounds a gain of average size
_WARM_UP = 4  # examples; the first pass also pages the weights in


class Trial(NamedTuple):
    """All that is kept of a model once it has read the data."""

    shares: Shares
    rows: list[str]  # what stands for each, to check that all models read the same
    learned: list[bool]  # whether the model was trained on each
    seconds: float
    parameters: int
    megabytes: float


def labelling_trial(task: Labelling[Any, Any], examples: Sequence[Any]) -> Trial:
    task.infer_quietly(examples[:_WARM_UP])
    began = time.perf_counter()
    outputs = task.infer(examples)
    seconds, rows = time.perf_counter() - began, [it.record.where for it in examples]
    learned = list(map(task.has_learned, examples))
    return Trial(task.shares(examples, outputs), rows, learned, seconds, *_size(task))


def language_trial(task: LanguageModelling, lines: Documents) -> Trial:
    """Bits per byte compare across tokenizers."""
    scorer, documents = Scorer(task.transformer, task.backbone.tokenizer), list(lines)
    list(score_windows(task.transformer, [(0, Window(np.zeros(2, dtype=np.int64)))]))  # a warm-up
    began = time.perf_counter()
    items = [item for _, items in scorer.itemise(documents, "line") for item in items]
    seconds = time.perf_counter() - began
    bits = torch.tensor([item.surprisal_bits for item in items], dtype=torch.float64)
    shares = Shares("bits_per_byte", bits, torch.tensor([len(it.text.encode()) for it in items]))
    return Trial(shares, [item.text for item in items], [False] * len(items), seconds, *_size(task))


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
    """A row that any of the models learned from counts in no difference."""
    metric, count = trials[0].shares.metric, len(trials[0].rows)
    kept = ~torch.tensor([trial.learned for trial in trials]).any(dim=0)  # [N]
    unseen = [Shares(metric, it.shares.parts[kept], it.shares.wholes[kept]) for it in trials]
    left, models = int(kept.sum()), []
    for name, trial, own in zip(names, trials, unseen, strict=True):
        figures = {"model": name, **with_interval(trial.shares)}
        if left < count:
            figures["unseen"] = {"examples": left} | (with_interval(own) if left else {})
        size = {"parameters": trial.parameters, "megabytes": trial.megabytes}
        models.append(figures | size | {"examples_per_second": count / trial.seconds})
    differences = []
    for (baseline, old), (model, new) in combinations(zip(names, unseen, strict=True), 2):
        low, high = (interval := paired_interval(new, old)) or (0, 0)
        higher, lower = (baseline, model) if metric in COSTS else (model, baseline)
        differences.append(
            {
                "model": model,
                "baseline": baseline,
                "difference": new.value - old.value if left else None,
                "interval": interval,
                "better": higher if low > 0 else lower if high < 0 else None,
            }
        )
    counts = {"examples": count, "learned_rows": count - left, "unseen_examples": left}
    return {"metric": metric, **counts, "models": models, "differences": differences}


def paired_interval(new: Shares, old: Shares) -> Interval:
    """Return the 95% interval of a difference. It holds 0 unless a permutation test rules 0 out."""
    if (count := len(new.parts)) < 2:
        return None
    rows = new.value - old.value + _influence(new) - _influence(old)
    if new.metric in COSTS:  # paired t
        margin, bound = t_quantile(count - 1) * rows.std() / math.sqrt(count - 1), math.inf
    else:  # Bonett and Price (2012) add a row that each model wins
        rows = np.append(rows, [-1, 1])
        margin, bound = Z * rows.std() / math.sqrt(count + 2), 1
    low, high = np.clip(rows.mean() + np.array([-margin, margin]), -bound, bound).tolist()
    parts, wholes = np.subtract(new.arrays, old.arrays)
    # These sum to a multiple of the difference, and swapping a row's two answers flips its sign.
    gains = parts - (new.value + old.value) / 2 * wholes
    return [low, high] if _sign_flip_p(gains) <= 0.05 else [min(low, 0.0), max(high, 0.0)]


def _influence(shares: Shares) -> Values:
    """Return how far each row pulls the metric: the delta method for a ratio."""
    parts, wholes = shares.arrays
    return (parts - shares.value * wholes) / (float(wholes.mean()) or 1)


def _sign_flip_p(gains: Values) -> float:
    """Return how often random signs give a sum as far from 0. For ±1, this is the sign test."""
    if not len(gains := gains[np.abs(gains) > 0]):
        return 1
    sizes = np.abs(gains)
    if len(gains) > _MOST_EXACT:
        return math.erfc((abs(gains.sum()) - sizes.min()) / math.sqrt(2 * gains @ gains))
    steps, chances = np.ceil(_STEPS * sizes / sizes.mean()).astype(int), np.ones(1)
    for step in steps:  # chances[k] is that of the positive steps adding up to k
        chances = (np.pad(chances, (0, step)) + np.pad(chances, (step, 0))) / 2
    return 2 * float(chances[: min(steps[gains > 0].sum(), steps[gains < 0].sum()) + 1].sum())


def _size(task: nn.Module) -> tuple[int, float]:
    """Return its parameters, and their megabytes in memory."""
    weights = list(task.parameters())
    return sum(it.numel() for it in weights), sum(it.nbytes for it in weights) / 1e6
