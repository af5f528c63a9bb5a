"""A model's metrics on labelled rows: on all, on those that it has not seen, and by group."""

from collections.abc import Sequence
from typing import Any

from foretell.analysis.groups import groups_of, scalar_metrics
from foretell.metrics.scores import Metrics
from foretell.predict.cascade import PassedOn
from foretell.predict.predictor import Predictor
from foretell.runs.learned import seen_rows


def evaluation(
    model: Predictor[Any, Any],
    items: Sequence[Any],
    group_by: str | None = None,
    mistakes: int | None = None,
) -> Metrics:
    """Return the metrics, with so many of the worst mistakes, or else the task's usual number."""
    groups = {} if group_by is None else groups_of([item.record for item in items], group_by)
    codec, passed_on = model.codec, PassedOn(model.cascade)
    outputs = model.outputs(items, passed_on)
    passed_on.report()
    complete, trained = model.learned.is_complete(codec.task), list(map(model.has_learned, items))
    seen = [
        was_trained or model.was_calibrated_on(item)
        for was_trained, item in zip(trained, items, strict=True)
    ]

    def metrics_of(rows: Sequence[int]) -> Metrics:
        own = [items[index] for index in rows], [outputs[index] for index in rows]
        return scalar_metrics(codec.metrics(*own, 0)) if rows else {"examples": 0}

    metrics = codec.metrics(items, outputs, mistakes or codec.usual_mistakes)
    metrics |= passed_on.as_result()
    unseen = [index for index, is_seen in enumerate(seen) if not is_seen]
    rest = metrics_of(unseen) if any(seen) else None
    metrics |= seen_rows(sum(trained), rest, complete=complete, calibrated=sum(seen) - sum(trained))
    by_group = {name: metrics_of(rows) for name, rows in groups.items()}
    if complete and any(seen):
        for name, rows in groups.items():
            by_group[name]["learned_rows"] = sum(seen[index] for index in rows)
    return metrics | ({"group_by": group_by, "groups": by_group} if groups else {})
