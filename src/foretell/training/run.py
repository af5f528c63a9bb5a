"""One training run, from the user's data to a saved folder."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.nn.memory import memory_remedy
from foretell.options import Reading, TaskName, Training
from foretell.progress import notify
from foretell.runs import atomic, origin
from foretell.runs import folder as runs
from foretell.training import ranks
from foretell.training.devices import pick_device
from foretell.training.recipes.dispatch import prepare
from foretell.training.stages import Log, Stages

Report = Callable[[Path, runs.Checkpoint, Log, str], None]

_LESS_MEMORY = "Lower --micro-batch-tokens, then --max-tokens or --context, or raise --freeze"


def train_run(
    task: TaskName,
    train: Source,
    valid: Source | None,
    out: Path,
    options: Training,
    reading: Reading,
    report: Report,
) -> runs.Checkpoint:
    device = pick_device(options.device)
    flags = origin.of_flags(task, options, reading)
    with ExitStack() as stack:
        stack.enter_context(ranks.joined(device))
        stack.enter_context(memory_remedy(_LESS_MEMORY))
        # The caller's random state is not ours to change.
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        earlier = ranks.on_leader(lambda: _claim(out, options, stack))
        _require_resumable(out, earlier, flags)

        torch.manual_seed(options.seed)
        job = prepare(task, train, valid, options, reading)
        whole_origin = flags | origin.of_job(job)
        _require_resumable(out, earlier, whole_origin)
        _require_ranks_agree(whole_origin)

        if earlier and earlier["summary"]:
            notify(f"The run in {out} has already finished.")
            checkpoint, log = ranks.on_leader(lambda: (runs.load(out), runs.load_log(out)))
            checkpoint.transformer.to(device)
        else:
            stages = Stages(job, options, device, out, whole_origin)
            checkpoint, log = stages.train(resume=bool(earlier)), stages.log()
        ranks.on_leader(lambda: report(out, checkpoint, log, job.specimen))
    notify(f"The run is in {out}, and its report is {out / runs.REPORT}.")
    return checkpoint


def _claim(out: Path, options: Training, stack: ExitStack) -> dict[str, Any] | None:
    """Hold the folder until the stack closes. Return the description of the run to resume."""
    stack.enter_context(atomic.claimed(out))
    runs.check_destination(out, replace=options.overwrite or options.resume)
    if options.resume and runs.is_run(out):
        return runs.read_description(out)
    if options.resume:
        notify(f"{out} holds no checkpoint yet, so training starts from the beginning.")
    return None


def _require_resumable(out: Path, earlier: dict[str, Any] | None, now: origin.Origin) -> None:
    if earlier and (changes := origin.differences(earlier.get("origin", {}), now)):
        raise InputError(
            f"Cannot resume {out}: {changes}. "
            "Use what the run was started with, or start anew with --overwrite."
        )


def _require_ranks_agree(own: origin.Origin) -> None:
    leaders = ranks.on_leader(lambda: own)
    for rank, changes in enumerate(ranks.from_each(origin.differences(leaders, own))):
        if changes:
            raise InputError(
                f"Between rank 0 and rank {rank}, {changes}. "
                "Give every machine the same command and the same files."
            )
