"""What each rank of test_ranks.py runs, and what one process runs to compare with."""

import json
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch
from safetensors.torch import save_file

import foretell
from foretell.training import ranks
from foretell.training.optimisers import Optimiser


def train(out, options, stop_at=None):
    """Return the summary, and every step's gradients before they are clipped."""
    clip, gradients, steps = Optimiser.clip, {}, []

    def recording(optimiser):
        steps.append(len(steps))
        for index, weight in enumerate(optimiser.weights):
            if weight.grad is not None:
                gradients[f"{steps[-1]}.{index}"] = weight.grad.clone()
        if len(steps) == stop_at and ranks.index() == ranks.count() - 1:
            signal.raise_signal(signal.SIGTERM)
        return clip(optimiser)

    with patch.object(Optimiser, "clip", recording):
        return foretell.train(out=out, device="cpu", **options).summary, gradients


def thread_names():
    return " ".join(path.read_text("utf-8") for path in Path("/proc/self/task").glob("*/comm"))


def main(folder):
    runs = json.loads((folder / "runs.json").read_bytes())
    with ranks.joined(torch.device("cpu")):
        rank, during = ranks.index(), thread_names()
        for name, options in runs.items():
            with suppress(KeyboardInterrupt):
                summary, gradients = train(folder / name, options, 4 if name == "stopped" else None)
                save_file(gradients, folder / f"{name}.{rank}", {"": json.dumps(summary)})
    (folder / f"threads.{rank}").write_text(json.dumps([during, thread_names()]), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
