"""How good a fine-tuned model is, where no row can be spared to measure it.

The same fine-tuning is run on half of the rows, measured on the other half, and undone. To make up
for the rows that it lacked, its head is then fitted again, by cross-validation on all of them.

Shapes: N texts, W width, C outputs.
"""

from collections.abc import Sequence
from itertools import compress

import torch

from foretell.data.splits import folds
from foretell.metrics.scores import ALL_MISTAKES, COSTS
from foretell.progress import notify
from foretell.runs.schema import Json
from foretell.tasks.text.data import Encoded, Texts
from foretell.tasks.text.features import head_inputs
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.probe import TextStates, cross_validated
from foretell.tasks.text.probing import Found, as_head, fitting, scorable
from foretell.training import loop
from foretell.training.optimisers import State
from foretell.training.plan import Plan

_MIN_ROWS = 200  # half of fewer would say less about the model than the probe's metrics do


def hold_out_estimate(
    task: TextModel, data: Texts, encoded: Encoded, plan: Plan, probed: Found
) -> Json:
    """Return the metrics, if there are enough rows for any, and leave the task as it was."""
    rows, target = [example.item for example in encoded.train], task.target
    scored = scorable(data, rows)
    if len(scored) < _MIN_ROWS:
        return {}
    fold_of = folds(data.keys(rows), [row.target for row in rows], plan.seed)
    is_held = [fold_of[index] % 2 == 1 for index in scored]
    held = [encoded.train[index] for index in compress(scored, is_held)]
    texts = [example.item for example in held]
    of_probe = target.metrics(probed.outputs[is_held].numpy(), texts, 0)
    learned = [
        example for example, fold in zip(encoded.train, fold_of, strict=True) if not fold % 2
    ]
    notify(f"Training a trial model on {len(learned):,} rows, to measure it on the others.")

    loop.set_up(task, plan)
    state, must_name = State(task, plan), bool(data.classes)
    before = {name: weight.detach().clone() for name, weight in state.changing.items()}
    untuned = _read(task, learned, encoded.names)
    start, _, fit_loosely = fitting(*untuned, target, must_name, probed.table)
    task.head.load_state_dict(as_head(task, fit_loosely(start)))
    examples = learned + encoded.names if len(start.texts) > len(learned) else learned
    loop.fit(loop.Stage(task, lambda _: examples, [], plan, encoded.all), state)

    read = _read(task, held + learned, encoded.names)
    tuned, fit, _ = fitting(*read, target, must_name, probed.table)
    outputs = cross_validated(fit, tuned, target, len(held), plan.seed)
    target.calibrate(outputs, texts)
    metrics = target.metrics(outputs.numpy(), texts, ALL_MISTAKES)
    for name, weight in before.items():
        state.changing[name].data.copy_(weight)
    return {"examples": len(held), **metrics, **widened(metrics, of_probe)}


def widened(metrics: Json, of_probe: Json) -> Json:
    """Return intervals that also cover the saved model, which is fine-tuned on twice the rows.

    Fine-tuning on half of the rows cut the probe's error by some factor. The other half is assumed
    to cut it by at most that factor again.
    """
    intervals = {}
    for name, value in metrics.items():
        if (ends := metrics.get(f"{name}_interval")) and of_probe[name] is not None:
            perfect = 0 if name in (*COSTS, "rmse") else 1
            error, before = abs(perfect - value), abs(perfect - of_probe[name])
            factor = error / before if error < before else 1
            reach = [*ends, *(perfect + (end - perfect) * factor for end in ends if factor < 1)]
            intervals[f"{name}_interval"] = [min(reach), max(reach)]
    return intervals


def _read(
    task: TextModel, rows: Sequence[EncodedText], names: Sequence[EncodedText]
) -> tuple[TextStates, TextStates]:
    examples = [*rows, *names]
    states = torch.empty(len(examples), task.head.matrix.size(1))
    for batch, inputs in head_inputs(task, examples):
        states[batch] = inputs.cpu()
    both = TextStates(states, [example.item for example in examples])
    return both.take([*range(len(rows))]), both.take([*range(len(rows), len(examples))])
