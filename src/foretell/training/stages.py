"""Taking a job through its stages, with checkpoints on the way."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from foretell.models.files import Weights, fill, intact
from foretell.options import Training
from foretell.progress import notify
from foretell.runs import folder as runs
from foretell.runs.origin import Origin
from foretell.training import ranks
from foretell.training.devices import compiled, fitted_to
from foretell.training.history import History
from foretell.training.job import Job
from foretell.training.loop import Stage, fit, set_up
from foretell.training.saving import Saver
from foretell.training.state import State

Log = list[dict[str, Any]]


class Stages:
    def __init__(
        self, job: Job, options: Training, device: torch.device, out: Path, origin: Origin
    ) -> None:
        self._job, self._options, self._out, self._origin = job, options, out, origin
        self._task = job.task.to(device)
        self._stages = [it._replace(plan=fitted_to(device, it.plan, options)) for it in job.stages]
        self._histories: list[History] = []  # of the stages that have begun

    def train(self, *, resume: bool) -> runs.Checkpoint:
        """Train and save the finished run, from the start or from the folder's checkpoint."""
        transformer = self._task.transformer
        weights = sum(weight.numel() for weight in self._task.parameters())
        notify(f"The model has {weights:,} weights in {transformer.config.layers} layers.")
        histories, tensors = self._load() if resume else ([], {})
        self._histories = histories[:-1]
        saver = Saver(self._save, size=8 * weights, every=self._options.save_every)
        with saver.catching_signals(), compiled(transformer.blocks, self._options.compile):
            for number in range(len(self._histories), len(self._stages)):
                self._fit(self._stages[number], saver, histories[number:], tensors)

        plan = asdict(self._stages[-1].plan)
        summary = ranks.on_leader(lambda: self._job.summary(self._histories, plan))
        checkpoint = replace(self._task.checkpoint(summary), origin=self._origin)
        ranks.on_leader(lambda: runs.save(self._out, checkpoint, self.log()))
        notify(f"Saved the weights of step {summary['best_step']:,}.")
        return checkpoint

    def log(self) -> Log:
        return [
            entry if stage.task is self._task else {"stage": stage.task.name, **entry}
            for stage, history in zip(self._stages, self._histories, strict=False)
            for entry in history.log
        ]

    def _fit(self, stage: Stage, saver: Saver, saved: list[History], tensors: Weights) -> None:
        """`saved` holds this stage's history, if it is being resumed."""
        set_up(stage.task, stage.plan)
        state = State(stage.task, stage.plan)
        if saved:
            with intact(self._out / runs.RESUME_TENSORS, KeyError, ValueError):
                state.restore(saved[0], tensors)
            tensors.clear()
            notify(f"Resuming after step {state.history.position.steps:,}.")
        self._histories.append(state.history)
        device, processes = stage.task.transformer.device.type, ranks.count()
        where = f"{device} in {processes} processes" if processes > 1 else device
        notify(f"Training {stage.task.name} on {where} for {stage.plan.budget}.")
        fit(stage, state, saver.offer)
        saver.offer(state, now=self._job.evaluate is not None)  # that evaluation may take long

    def _save(self, state: State) -> None:
        checkpoint = replace(self._task.checkpoint(None), origin=self._origin)
        values = {"histories": [asdict(history) for history in self._histories]}
        runs.save(self._out, checkpoint, self.log(), runs.Resume(values, state.tensors()))

    def _load(self) -> tuple[list[History], Weights]:
        """Restore the weights. Return each begun stage's history, and the last one's tensors."""
        out = self._out
        body, head = ranks.on_leader(lambda: runs.load_weights(out))
        fill(self._task.transformer, body, out / runs.WEIGHTS)
        fill(self._task.head, head, out / runs.WEIGHTS)
        values, tensors = ranks.on_leader(lambda: runs.load_resume(out))
        with intact(out / runs.RESUME, KeyError, TypeError, ValueError):
            return [History.from_json(each) for each in values["histories"]], tensors
