"""A model's figures on labelled rows: on all, on those that it never learned from, and by group."""

from collections.abc import Sequence
from typing import Any

from foretell.analysis.groups import figures_of, groups_of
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
    outputs, learned = task.infer(examples), list(map(task.has_learned, examples))

    def figures(rows: Sequence[int]) -> Metrics:
        own = [examples[at] for at in rows], [outputs[at] for at in rows]
        return figures_of(task.metrics(*own, 0)) if rows else {"examples": 0}

    metrics = task.metrics(examples, outputs, *([] if mistakes is None else [mistakes]))
    metrics["learned_rows"], by_group = sum(learned), {it: figures(groups[it]) for it in groups}
    if any(learned):
        metrics["unseen"] = figures([at for at, is_so in enumerate(learned) if not is_so])
        for name, rows in groups.items():
            by_group[name]["learned_rows"] = sum(learned[at] for at in rows)
    return metrics | ({"group_by": group_by, "groups": by_group} if groups else {})
