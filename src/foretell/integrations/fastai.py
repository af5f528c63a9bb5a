"""A fastai `Learner` for any task. fastai owns the loop, the optimiser and the schedule."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import fastai.callback.schedule  # noqa: F401, as both add their methods to Learner
import numpy as np
import torch
from fastai.callback.core import Callback
from fastai.callback.training import GradientClip
from fastai.data.core import DataLoaders
from fastai.data.load import DataLoader
from fastai.learner import Learner, Metric, Recorder
from torch import Tensor, nn

from foretell.api.keywords import in_python, takes
from foretell.api.model import Model
from foretell.api.tasks import load
from foretell.api.training import checked
from foretell.changes import recorded
from foretell.checkpoints import folder as runs
from foretell.checks import refuse
from foretell.errors import InputError
from foretell.options.tasks import AnyTrain, Task
from foretell.progress import shown
from foretell.reports.run import write_report
from foretell.runs import atomic
from foretell.runs.description import is_run
from foretell.runs.schema import Origin
from foretell.tasks.spec import prepare
from foretell.tokens.tree import micro_batches
from foretell.training.devices import autocast, fitted_to, pick_device
from foretell.training.dropped_threshold import noting_dropped_threshold, stored_settings
from foretell.training.history import History, Position
from foretell.training.job import Job
from foretell.training.loop import Stage, epoch_order, set_up, validation_metrics, weighted_sum
from foretell.training.parameters import freeze, layer_groups

__all__ = ["ForetellLearner", "learner"]

_FASTAIS_OWN = "time epochs steps schedule layer_decay unfreeze lm_epochs unlabelled".split()
_FASTAIS_OWN += ["compile", "save_every", "resume", "overwrite", "out"]


@takes(AnyTrain)
def learner(task: Task, options: AnyTrain) -> "ForetellLearner":
    """Return a `Learner` for the model and data that `foretell.train` would use with these options.

    Its parameter groups are the embeddings, each block that runs, and the head. It starts frozen as
    `foretell.train` would, so `freeze_to` and `unfreeze` can change that. The folder, budget,
    schedule, unfreezing and saving are fastai's to decide, so their keywords are refused.
    """
    training, reading = checked(task, options)
    ulmfit = ["recipe"] if training.recipe == "ulmfit" else []
    refuse(options, _FASTAIS_OWN + ulmfit, "is fastai's to decide. Use the Learner's own methods")
    device = pick_device(training.device)
    with shown(options.progress), torch.random.fork_rng([]), recorded() as changes:
        torch.manual_seed(training.seed)
        job = prepare(task, options.data, options.valid, training, reading, one_stage=True)
        job = noting_dropped_threshold(job, base=stored_settings(training.base))
    job = replace(job, facts=job.facts | changes.as_result())
    if options.valid is None and job.validated_on == "valid":  # as one_stage made it seem
        job = replace(job, validated_on="held_out")
    job.task.to(device).backbone.frozen = None  # since the user may unfreeze any layer
    (stage,) = job.stages
    plan = fitted_to(job.task.transformer, stage.plan, training)
    if plan.optimiser == "muon":  # whose rate and decay do not suit AdamW
        plan = replace(plan, lr=3e-3, weight_decay=0.01).adjusted(training)
    return ForetellLearner(replace(job, stages=[stage._replace(plan=plan)]))


class ForetellLearner(Learner):
    """A `Learner` that can also be saved as a run folder. Get one from `learner`."""

    def __init__(self, job: Job) -> None:
        (stage,) = job.stages
        plan = stage.plan
        self._job, self._history = job, History()
        set_up(stage.task, plan)
        if (ngrams := stage.task.transformer.ngram_embedding) is not None:
            ngrams.sparse = False  # which fastai's optimisers cannot take
        freeze(stage.task, 0)  # so that the frozen blocks have groups too
        groups = layer_groups(stage.task)
        super().__init__(
            DataLoaders(_Batches(stage, shuffle=True), _Batches(stage, shuffle=False)),
            _Objective(stage),
            loss_func=lambda loss, _: loss,
            lr=plan.lr,
            wd=plan.weight_decay,
            splitter=lambda _: groups,
            metrics=[_TaskMetric(key) for key in _shown(stage.task.metric)],
            cbs=[GradientClip(plan.clip), _Logger(self._history)],
            train_bn=False,  # or the norms of frozen blocks would go on learning
        )
        if plan.freeze and not plan.lora:  # the frozen blocks have no adapters, so no groups
            self.freeze_to(min(plan.freeze + 1, len(groups) - 1))

    def create_opt(self) -> None:
        """Make the optimiser, with weight decay on matrices alone."""
        super().create_opt()
        for weight in self.model.parameters():
            if weight.ndim < 2:
                self.opt.state[weight]["do_wd"] = False

    def freeze_to(self, n: int) -> None:
        """Freeze the first `n` groups. Their gradients go too, or weight decay would go on."""
        super().freeze_to(n)
        self.model.zero_grad()

    @in_python()
    def save_run(self, out: str | os.PathLike[str], *, overwrite: bool = False) -> Model:
        """Validate and calibrate the present weights, save them in `out`, and return the model."""
        job, history, folder = self._job, self._history, Path(out).expanduser()
        with atomic.claimed(folder):
            runs.check_destination(folder, replace=overwrite)
            history.best = validation_metrics(job.stages[0], history)
            if not math.isfinite(history.best["loss"]):
                raise InputError("Training diverged, so nothing is saved. Try a lower rate.")
            history.best_step = int(history.position.steps)
            if is_run(folder):
                job = noting_dropped_threshold(job, overwritten_run=stored_settings(folder))
            job.finish(history)
            summary = job.summary([history], {"trainer": "fastai"})
            origin = Origin(flags={"the trainer": "fastai"}, base=job.base, decisions=job.decisions)
            task = deepcopy(job.task) if job.stages[0].plan.lora else job.task
            task.transformer.merge_adapters()
            checkpoint = replace(task.checkpoint(), summary=summary, origin=origin)
            runs.save(folder, checkpoint, history.log)
            write_report(folder, checkpoint, history.log, job.sample_text)
        return load(folder, device="cpu")  # a copy, which further training leaves alone

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        """Not for this learner, whose output is its loss. Use the model that `save_run` returns."""
        raise InputError("Call save_run, and predict or export with the model that it returns.")

    export = get_preds = predict = show_results = _refuse


@dataclass
class _Batch:
    """Examples that fastai passes along without looking inside."""

    examples: list[Any]
    outputs: Sequence[Tensor] = ()  # in validation


class _Batches(DataLoader):
    """Our batches in our order. Each target is a placeholder that gives fastai the batch's size."""

    def __init__(self, stage: Stage, *, shuffle: bool) -> None:
        self._stage, self._random = stage, np.random.default_rng(stage.plan.seed)
        examples = stage.draw(self._random) if shuffle else stage.valid
        super().__init__(examples, bs=stage.plan.batch_size, shuffle=shuffle, indexed=True)
        self.n_inp = 1

    def __iter__(self) -> Iterator[tuple[_Batch, Tensor]]:
        examples, order = self.dataset, np.arange(len(self.dataset))
        if self.shuffle:
            examples, by_length = self._stage.draw(self._random), self._stage.plan.group_by_length
            order = epoch_order(examples, self.bs, self._random, by_length=by_length)
        for start in range(0, min(len(order), len(self) * self.bs), self.bs):
            chosen = [examples[index] for index in order[start : start + self.bs].tolist()]
            yield _Batch(chosen), torch.zeros(len(chosen))


class _Objective(nn.Module):
    """The task as a module whose output is its mean loss, with any auxiliary loss in training."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.task, self._plan = stage.task, stage.plan

    def forward(self, batch: _Batch) -> Tensor:
        examples = batch.examples
        if not self.training:
            batch.outputs = self.task.infer(examples)
            return torch.tensor(self.task.metrics(examples, batch.outputs)["loss"])
        totals, parts = self.task.totals(examples), []
        for indices in micro_batches(examples, self._plan.micro_batch_tokens):
            with autocast(self.task.transformer.device, bf16=self._plan.bf16):
                sums = self.task([examples[index] for index in indices])
            means = {name: loss / totals[name] for name, loss in sums.items()}
            parts.append(weighted_sum(means, self._plan))
        return torch.stack(parts).sum()


class _TaskMetric(Metric):
    def __init__(self, key: str) -> None:
        self._key = key
        self.reset()

    @property
    def name(self) -> str:
        return self._key

    def reset(self) -> None:
        self._batches: list[_Batch] = []

    def accumulate(self, learn: Learner) -> None:
        self._task = learn.model.task
        self._batches.append(learn.xb[0])

    @property
    def value(self) -> float | None:
        examples = [example for batch in self._batches for example in batch.examples]
        outputs = [output for batch in self._batches for output in batch.outputs]
        return self._task.metrics(examples, outputs)[self._key] if examples else None


class _Logger(Callback):
    """Keeps the history that a run folder holds. `lr_find` leaves no trace in it."""

    order = Recorder.order + 1

    def __init__(self, history: History) -> None:
        self._history = history

    def before_epoch(self) -> None:
        self._has_trained = False

    def before_batch(self) -> None:
        self._started, self._has_stepped = time.perf_counter(), False

    def after_step(self) -> None:
        self._has_stepped = True  # which `GradientAccumulation` allows only some batches

    def after_batch(self) -> None:
        if not self.training or hasattr(self.learn, "lr_finder"):
            return
        self._has_trained = True
        steps, epochs, seconds = self._history.position
        seconds += time.perf_counter() - self._started
        position = Position(steps + self._has_stepped, epochs + 1 / self.n_iter, seconds)
        tokens = sum(example.size for example in self.xb[0].examples)
        self._history.add_step(position, tokens, {"loss": self.loss.item()})
        if self.iter % math.ceil(self.n_iter * self.n_epoch / 100) == 0:
            self._history.log_losses(self.opt.hypers[-1]["lr"])

    def after_epoch(self) -> None:
        if self._has_trained and self.recorder.loss.count:
            metrics = {metric.name: metric.value for metric in self.metrics}
            self._history.record(valid={"loss": float(self.recorder.loss.value), **metrics})


def _shown(metric: str | None) -> list[str]:
    """A tagger shows the accuracy of its tags, whether or not they mark entities."""
    if metric == "entity_f1":
        return ["accuracy"]
    return [metric] if metric else []
