"""A model's figures on labelled rows: on all, on those that it has not seen, and by group."""

from collections.abc import Sequence
from typing import Any

from foretell.analysis.groups import figures_of, groups_of
from foretell.runs.learned import seen_rows
from foretell.tasks.labelling import Labelling
from foretell.training.objective import Metrics


def evaluation(
    task: Labelling[Any, Any],
    examples: Sequence[Any],
    group_by: str | None = None,
    mistakes: int | None = None,
) -> Metrics:
    """Return the metrics, with so many of the worst mistakes, or else the task's usual number."""
    groups = {} if group_by is None else groups_of([it.record for it in examples], group_by)
    outputs, complete = task.infer(examples), task.learned.is_complete(task.name)
    trained = [task.has_learned(example) for example in examples]
    seen = [
        was_trained or task.was_calibrated_on(example)
        for was_trained, example in zip(trained, examples, strict=True)
    ]

    def figures(rows: Sequence[int]) -> Metrics:
        own = [examples[at] for at in rows], [outputs[at] for at in rows]
        return figures_of(task.metrics(*own, 0)) if rows else {"examples": 0}

    metrics = task.metrics(examples, outputs, *([] if mistakes is None else [mistakes]))
    rest = figures([at for at, is_seen in enumerate(seen) if not is_seen]) if any(seen) else None
    metrics |= seen_rows(sum(trained), rest, complete=complete, calibrated=sum(seen) - sum(trained))
    by_group = {name: figures(rows) for name, rows in groups.items()}
    if complete and any(seen):
        for name, rows in groups.items():
            by_group[name]["learned_rows"] = sum(seen[at] for at in rows)
    return metrics | ({"group_by": group_by, "groups": by_group} if groups else {})
