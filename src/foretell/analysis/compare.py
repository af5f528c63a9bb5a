"""Whether one model beats another on the same rows, by more than the choice of rows explains."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, compress
from typing import Any, NamedTuple

import numpy as np

from foretell.analysis.answers import Marks, Names, labelled_rows, predicted_marks
from foretell.data.tag.entities import span_types
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.metrics.intervals import Interval, Values, Z, t_quantile
from foretell.metrics.scores import COSTS, Ratio, with_interval
from foretell.predict.codec import Codec, quoted
from foretell.predict.labels import MultiLabel
from foretell.predict.predictor import Predictor
from foretell.predict.text import TextCodec
from foretell.runs.learned import seen_rows

_MAX_EXACT = 1000  # rows that differ; the test on more is normal
_STEPS = 32  # to which the exact test rounds a gain of average size
_WARM_UP = 4  # examples; the first pass also pages the weights in


class Answer(NamedTuple):
    item: Any  # the record as it was read
    wanted: Marks
    found: Marks


class Trial(NamedTuple):
    """All that is kept of a model once it has read the data."""

    ratio: Ratio
    rows: list[Any]  # what stands for each, to check that all models read the same
    learned: list[bool]  # whether the model was trained on each
    seconds: float
    parameters: int
    megabytes: float
    answers: Sequence[Answer] = ()  # a number or a text's probability is neither right nor wrong
    single: bool = False  # whether a row has at most one label
    calibrated: Sequence[bool] = ()  # whether each was used to find the model's threshold
    complete: bool = True  # whether the model has a record of every row that it has seen


def labelling_trial(model: Predictor[Any, Any], data: Source, names: Names) -> Trial:
    codec = model.codec
    items, wanted = labelled_rows(codec, data, names)
    model.answers(codec.inputs(items[:_WARM_UP]))
    began = time.perf_counter()
    outputs = model.outputs(items)
    seconds, rows = time.perf_counter() - began, [item.record.where for item in items]
    facts = list(map(model.has_learned, items)), seconds, *model.size()
    complete = model.learned.is_complete(codec.task)
    if codec.task == "regress":
        return Trial(codec.ratio(items, outputs), rows, *facts, complete=complete)
    single = codec.metric == "accuracy" and codec.task != "tag"
    threshold = _before_calibrating(codec) if names.reading.none_label is None else None
    results = codec.decode(codec.inputs(items), outputs, threshold).results()
    answers = [
        Answer(item, true, predicted_marks(item, result, names))
        for item, true, result in zip(items, wanted, results, strict=True)
    ]
    ratio = _ratio(codec.metric, answers, single, set())
    calibrated = list(map(model.was_calibrated_on, items))
    return Trial(ratio, [rows, wanted], *facts, answers, single, calibrated, complete)


def _before_calibrating(codec: Codec[Any, Any]) -> float:
    """Return the threshold for a model's best predictions, whatever it has stored."""
    if isinstance(codec, TextCodec) and isinstance(codec.label_type, MultiLabel):
        return float(codec.label_type.threshold)
    return 0


def require_alike(names: Sequence[str], trials: Sequence[Trial]) -> None:
    """Refuse the latest trial if it cannot be paired with the first."""
    first, last, both = trials[0], trials[-1], f"{names[0]} and {names[len(trials) - 1]}"
    if first.ratio.metric != last.ratio.metric:
        raise InputError(
            f"{both} are measured differently, by {first.ratio.metric} and "
            f"{last.ratio.metric}. Compare models of one kind."
        )
    if first.rows != last.rows:
        raise InputError(
            f"{both} read different rows or labels of the data. "
            "Name the columns, as with --text-column and --label-column."
        )
    if len(first.learned) < 2:
        raise InputError("One row cannot tell models apart. Give more, on lines of their own.")


def comparison(
    names: Sequence[str], trials: Sequence[Trial], classes: Sequence[set[str] | None]
) -> dict[str, Any]:
    """A row that any model has seen counts in no difference. Each model has its `classes`."""
    metric, count, single = trials[0].ratio.metric, len(trials[0].learned), trials[0].single
    trained = np.any([trial.learned for trial in trials], axis=0)  # [N]
    kept = ~np.any([trained, *(trial.calibrated for trial in trials if trial.calibrated)], axis=0)
    complete = all(trial.complete for trial in trials)
    unseen = [Ratio(metric, *(side[kept] for side in trial.ratio.arrays)) for trial in trials]
    answers = [list(compress(trial.answers, kept.tolist())) for trial in trials]
    labels = [_labels(answer.wanted) for answer in answers[0]]
    lacking = [set() if known is None else set().union(*labels) - known for known in classes]
    left, models, differences = int(kept.sum()), [], []
    for name, trial, own, rows, lacks in zip(names, trials, unseen, answers, lacking, strict=True):
        entry = {"model": name, **with_interval(trial.ratio)}
        if left < count:
            rest = {"examples": left} | (with_interval(own) if left else {})
            entry["unseen" if complete else "rest"] = rest
        if lacked := sum(not lacks.isdisjoint(names) for names in labels):
            entry["lacks"] = {"classes": sorted(lacks), "rows": lacked}
        silent = sum(bool(answer.wanted and not answer.found) for answer in rows) if single else 0
        if silent:
            entry["unanswered"] = silent
        size = {"parameters": trial.parameters, "megabytes": trial.megabytes}
        models.append(entry | size | {"examples_per_second": count / trial.seconds})
    shared = [_ratio(metric, own, single, set().union(*lacking)) for own in answers]
    for old, new in combinations(range(len(names)), 2):
        pair = {"model": names[new], "baseline": names[old]}
        found: dict[str, Any] = pair | _difference(unseen[new], unseen[old], **pair)
        if any(lacking):
            found["shared"] = _difference(shared[new], shared[old], **pair)
            found["shared"]["examples"] = len(shared[old].parts)
        if trials[0].answers:
            found |= _changes(answers[old], answers[new], single, any(classes))
        differences.append(found)
    taught, others = int(trained.sum()), None if complete or left == count else {"examples": left}
    seen = seen_rows(taught, others, complete=complete, calibrated=count - left - taught)
    counts = {"examples": count, **seen, "unseen_examples": left if complete else None}
    return {"metric": metric, **counts, "models": models, "differences": differences}


def _labels(marks: Marks) -> set[str]:
    return {label for *_, label in marks}


def _ratio(metric: str, answers: list[Answer], single: bool, without: set[str]) -> Ratio:
    """Return the accuracy or the micro F1, as if the data had none of the classes `without`."""
    if single:
        kept = (answer for answer in answers if without.isdisjoint(_labels(answer.wanted)))
        right = [answer.wanted == answer.found for answer in kept]
        return Ratio(metric, np.array(right), np.ones(len(right)))

    def counted(marks: Marks) -> Marks:
        return {(start, end, label) for start, end, label in marks if label not in without}

    sides = [(counted(answer.wanted), counted(answer.found)) for answer in answers]
    parts = np.array([2 * len(true & found) for true, found in sides])
    return Ratio(metric, parts, np.array([len(true) + len(found) for true, found in sides]))


def _difference(new: Ratio, old: Ratio, model: str, baseline: str) -> dict[str, Any]:
    interval = paired_interval(new, old)
    low, high = interval or (0, 0)
    higher, lower = (baseline, model) if new.metric in COSTS else (model, baseline)
    return {
        "difference": new.value - old.value if len(new.parts) else None,
        "interval": interval,
        "better": higher if low > 0 else lower if high < 0 else None,
    }


def _changes(olds: list[Answer], news: list[Answer], single: bool, named: bool) -> dict[str, Any]:
    """Return the rows whose answer changed and, if classes are `named`, the change of each."""
    rows: dict[str, Any] = {"broken": [], "mended": [], "still_wrong": []}
    for (item, true, old), (_, _, new) in zip(olds, news, strict=True):
        if old != new:
            gain, raw = _f1(true, new) - _f1(true, old), getattr(item, "raw", None)
            row = quoted(item.record, *getattr(item, "parts", [item.text]))
            for key, marks in ("label", true), ("baseline", old), ("model", new):
                shown = sorted(marks - (true & old & new) if raw else marks)
                names = [
                    f"[{raw[start:end]}]({label})" if raw else label for start, end, label in shown
                ]
                row[key] = next(iter(names), None) if single else names
            row["classes"] = sorted(_labels(old ^ new)) if named else []
            rows["mended" if gain > 0 else "broken" if gain < 0 else "still_wrong"].append(row)
    counts = Counter((name, kind) for kind in rows for row in rows[kind] for name in row["classes"])
    wanted, classes = [answer.wanted for answer in olds], []
    before = span_types(wanted, [answer.found for answer in olds])
    after = span_types(wanted, [answer.found for answer in news])
    for name, scores in (before | after).items() if named else ():
        was, now = (side[name]["f1"] if name in side else 0.0 for side in (before, after))
        metrics = {
            "support": scores["support"],
            "baseline": was,
            "model": now,
            "difference": now - was,
        }
        classes.append({"label": name} | metrics | {kind: counts[name, kind] for kind in rows})
    return {"classes": sorted(classes, key=lambda scores: scores["difference"])} | rows


def _f1(true: Marks, found: Marks) -> float:
    return 1 if true == found else 2 * len(true & found) / (len(true) + len(found))


def paired_interval(new: Ratio, old: Ratio) -> Interval:
    """Return the 95% interval of a difference. It holds 0 unless a permutation test rules 0 out."""
    count = len(new.parts)
    if count < 2:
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


def _influence(ratio: Ratio) -> Values:
    """Return how far each row pulls the metric: the delta method for a ratio."""
    parts, wholes = ratio.arrays
    return (parts - ratio.value * wholes) / (float(wholes.mean()) or 1)


def _sign_flip_p(gains: Values) -> float:
    """Return how often random signs give a sum as far from 0. For ±1, this is the sign test."""
    gains = gains[np.abs(gains) > 0]
    if not len(gains):
        return 1
    sizes = np.abs(gains)
    if len(gains) > _MAX_EXACT:
        return math.erfc((abs(gains.sum()) - sizes.min()) / math.sqrt(2 * gains @ gains))
    steps, chances = np.ceil(_STEPS * sizes / sizes.mean()).astype(int), np.ones(1)
    for step in steps:  # chances[k] is that of the positive steps adding up to k
        chances = (np.pad(chances, (0, step)) + np.pad(chances, (step, 0))) / 2
    return 2 * float(chances[: min(steps[gains > 0].sum(), steps[gains < 0].sum()) + 1].sum())
