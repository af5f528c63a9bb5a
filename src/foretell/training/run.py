"""One training run, from a claimed folder through each stage to a saved model."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from foretell.changes import recorded
from foretell.checkpoints import folder as runs
from foretell.checkpoints.loading import checksum_above
from foretell.errors import InputError
from foretell.files import run_files
from foretell.files.stored import intact
from foretell.limits import memory_remedy
from foretell.metrics.scores import MISTAKES
from foretell.models.files import Weights
from foretell.options import Training
from foretell.progress import notify
from foretell.runs import atomic, origin
from foretell.runs.description import is_run, read_description
from foretell.runs.schema import Json, Origin, UpperLayers
from foretell.training import ranks
from foretell.training.devices import compiled, fitted_to, pick_device
from foretell.training.dropped_threshold import noting_dropped_threshold, stored_settings
from foretell.training.history import History
from foretell.training.job import Job
from foretell.training.loop import Stage, fit, set_up
from foretell.training.optimisers import State
from foretell.training.saving import Saver

Log = list[dict[str, Any]]
Prepare = Callable[[runs.Checkpoint | None], Job]  # given the checkpoint to resume, if any
Report = Callable[[Path, runs.Checkpoint, Log, str], None]

_LESS_MEMORY = "Lower --micro-batch-tokens, then --max-tokens or --context, or raise --freeze"
# Before format 4, Foretell guessed these. The data's checksums show whether they are right.
_MAY_BE_ADDED = "--encoding", "--where", "--pair-column"
_IF_GUESSED = (
    " If the files are the same, an earlier version may have left out rows by a column such as "
    "keep (add --where keep=yes), or read corrected_label (copy its cells into the labels)."
)


def train_run(
    prepare: Prepare, flags: Json, out: Path, options: Training, report: Report
) -> runs.Checkpoint:
    device = pick_device(options.device)
    with ExitStack() as stack:
        stack.enter_context(ranks.joined(device))
        stack.enter_context(memory_remedy(_LESS_MEMORY))
        # The caller's random state is not ours to change.
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        earlier = ranks.on_leader(lambda: _claim(out, options, flags, stack))
        torch.manual_seed(options.seed)
        with recorded() as changes:
            job = prepare(earlier)
        job = replace(job, facts=job.facts | changes.as_result())
        if not (earlier and earlier.summary):
            replaced = stored_settings(out) if options.overwrite and is_run(out) else {}
            base = stored_settings(options.base)
            job = noting_dropped_threshold(job, overwritten_run=replaced, base=base)
        run = _Run(
            job, options, device, out, _origin(job, flags, earlier, out), resume=bool(earlier)
        )
        if earlier and earlier.summary:
            notify(f"The run in {out} has already finished.")
            checkpoint, log = earlier, ranks.on_leader(lambda: runs.load_log(out))
        else:
            checkpoint, log = run.train(), run.log()
        if checkpoint is not earlier or not (out / run_files.REPORT).exists():
            ranks.on_leader(lambda: report(out, checkpoint, log, job.sample_text))
    notify(f"The run is in {out}, and its report is {out / run_files.REPORT}.")
    assert checkpoint.summary is not None
    if mistakes := checkpoint.summary["valid"].get("mistakes"):
        del mistakes[MISTAKES:]  # only the report lists more
    return checkpoint


class _Run:
    def __init__(
        self,
        job: Job,
        options: Training,
        device: torch.device,
        out: Path,
        origin: Origin,
        *,
        resume: bool,
    ) -> None:
        self._job, self._options, self._out, self._origin = job, options, out, origin
        self._task = job.task.to(device)
        fitted = partial(fitted_to, self._task.transformer, options=options, resumed=resume)
        self._stages = [stage._replace(plan=fitted(stage.plan)) for stage in job.stages]
        for stored, stage in zip(origin.plans, self._stages, strict=True):
            stored["bf16"] = stage.plan.bf16
        self._resume, self._has_frozen, self._frozen_are_saved = resume, False, False
        self._histories: list[History] = []  # of the stages that have begun

    def train(self) -> runs.Checkpoint:
        """Train and save the finished run, from the start or from the folder's checkpoint."""
        transformer = self._task.transformer
        size = sum(parameter.numel() for parameter in self._task.parameters())
        notify(f"The model has {size:,} weights in {transformer.config.layers} layers.")
        histories, tensors = self._load() if self._resume else ([], {})
        self._histories = histories[:-1]
        saver = Saver(self._save, size=8 * size, every=self._options.save_every)
        with saver.catching_signals(), compiled(transformer.blocks, self._options.compile):
            for number, stage in enumerate(self._stages):
                if number >= len(self._histories):
                    self._fit(stage, saver, histories[number:], tensors)
                stage.conclude(self._histories[number])
        transformer.merge_adapters()
        self._job.finish(self._histories[self._job.main])
        self._task.backbone.frozen = None

        plan = asdict(self._stages[self._job.main].plan)
        del plan["stage"]
        summary = ranks.on_leader(lambda: self._job.summary(self._histories, plan))
        origin = replace(self._origin, upper_layers=self._unused_layers())
        checkpoint = replace(self._task.checkpoint(), summary=summary, origin=origin)
        ranks.on_leader(lambda: runs.save(self._out, checkpoint, self.log()))
        if self._stages[-1].valid:
            notify(f"Saved the weights of step {summary['best_step']:,}.")
        return checkpoint

    def log(self) -> Log:
        return [
            entry if stage.plan.stage == "main" else {"stage": stage.plan.stage, **entry}
            for stage, history in zip(self._stages, self._histories, strict=False)
            for entry in history.log
        ]

    def _unused_layers(self) -> UpperLayers | None:
        """Blocks that no stage has run need not be saved, if a published base has them."""
        base, depth = self._job.base, max(stage.task.backbone.depth for stage in self._stages)
        if not base or depth == self._task.transformer.config.layers:
            return None
        folder = Path(base).expanduser()
        if is_run(folder):
            return None
        if folder.is_dir():
            base = str(folder.resolve())
        elif revision := self._job.base_revision:
            base = f"{base.partition('@')[0]}@{revision}"
        return UpperLayers(base, checksum_above(self._task.transformer, depth))

    def _fit(self, stage: Stage, saver: Saver, saved: list[History], tensors: Weights) -> None:
        """`saved` holds this stage's history, if it is being resumed."""
        set_up(stage.task, stage.plan)
        state = State(stage.task, stage.plan, stage.kept)
        self._has_frozen, self._frozen_are_saved = bool(stage.plan.freeze or stage.plan.lora), False
        if saved:
            with intact(self._out / run_files.RESUME_TENSORS, LookupError, ValueError):
                state.restore(saved[0], tensors)
            tensors.clear()
            notify(f"Resuming after step {state.history.position.steps:,}.")
        self._histories.append(state.history)
        device, processes = stage.task.transformer.device.type, ranks.count()
        where = f"{device} in {processes} processes" if processes > 1 else device
        if stage.plan.bf16:
            where += ", in bf16,"
        notify(f"Training {stage.task.name} on {where} for {stage.plan.budget}.")
        fit(stage, state, saver.save_if_due)
        saver.save_if_due(state, now=self._job.evaluate is not None)  # which may take long

    def _save(self, state: State) -> None:
        checkpoint = replace(self._task.checkpoint(), origin=self._origin)
        values = {"histories": [history.as_stored() for history in self._histories]}
        # What a task has fitted outside its head is stored with its settings.
        weights = [name for name in state.changing if name.startswith(("transformer.", "head."))]
        names = [name.removeprefix("transformer.") for name in weights]
        trained = names if self._has_frozen else []
        resume = runs.Resume(values, state.tensors(), trained, self._frozen_are_saved)
        runs.save(self._out, checkpoint, self.log(), resume)
        self._frozen_are_saved = True

    def _load(self) -> tuple[list[History], Weights]:
        """Return each begun stage's history, and the last one's tensors."""
        values, tensors, *_ = ranks.on_leader(lambda: runs.load_resume(self._out))
        with intact(self._out / run_files.RESUME, KeyError, TypeError, ValueError):
            return [History.from_stored(stored) for stored in values["histories"]], tensors


def _claim(out: Path, options: Training, flags: Json, stack: ExitStack) -> runs.Checkpoint | None:
    """Hold the folder until the stack closes. Return the checkpoint to resume."""
    stack.enter_context(atomic.claimed(out))
    runs.check_destination(out, replace=options.overwrite or options.resume)
    if options.resume and is_run(out):
        stored = read_description(out)["origin"].flags
        now = {name: flags[name] for name in flags if name in stored or name not in _MAY_BE_ADDED}
        origin.refuse_to_resume(out, origin.changed_flags(stored, now))
        earlier = runs.load(out)
        earlier.backbone.transformer.own_weights()
        return earlier
    if options.resume:
        notify(f"{out} holds no checkpoint yet, so training starts from the beginning.")
    return None


def _origin(job: Job, flags: Json, earlier: runs.Checkpoint | None, out: Path) -> Origin:
    """Return what the run stores of its start, if any earlier run and all ranks agree with it."""
    tokenizer = zlib.crc32(job.task.backbone.tokenizer.backend.to_str().encode())
    checksums = job.checksums | {"tokenizer": tokenizer}
    if earlier:  # whose own tokenizer this is
        stored = earlier.origin.checksums | {"tokenizer": tokenizer}
        changes = origin.changed_data(stored, checksums)
        origin.refuse_to_resume(out, changes, _IF_GUESSED if "data has changed" in changes else "")
    leaders = ranks.on_leader(lambda: (flags, checksums))
    own = origin.changed_flags(leaders[0], flags) or origin.changed_data(leaders[1], checksums)
    for rank, changes in enumerate(ranks.all_gather(own)):
        if changes:
            raise InputError(
                f"Between rank 0 and rank {rank}, {changes}. "
                "Give every machine the same command and the same files."
            )
    plans = [stage.plan.as_stored() for stage in job.stages]
    return Origin(
        flags=flags,
        checksums=checksums,
        base=job.base,
        base_revision=job.base_revision,
        plans=plans,
        decisions=job.decisions,
    )
