"""SetFit's side of few_labels.py. It needs an environment of its own: `pip install setfit`.

Usage: setfit_peer.py BASE TRAIN TEST MINUTES. It has SetFit's defaults with 20 rounds of pairs, as
in its paper, but stops contrastive training after that many minutes.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import datasets
import setfit
import transformers


class Deadline(transformers.TrainerCallback):
    def __init__(self, seconds: float) -> None:
        self.end, self.share = time.perf_counter() + seconds, 0.0

    def on_step_end(self, args, state, control, **_):
        self.share = state.global_step / state.max_steps
        control.should_training_stop |= time.perf_counter() > self.end


def main(base: str, train: str, test: str, minutes: str) -> None:
    rows = [
        [json.loads(it) for it in Path(path).read_bytes().splitlines()] for path in (train, test)
    ]
    started, deadline = time.perf_counter(), Deadline(60 * float(minutes))
    model = setfit.SetFitModel.from_pretrained(base, device="cpu")
    with tempfile.TemporaryDirectory() as out:
        arguments = setfit.TrainingArguments(
            out, num_iterations=20, save_strategy="no", report_to="none"
        )
        data = datasets.Dataset.from_list(rows[0])
        setfit.Trainer(model, arguments, train_dataset=data, callbacks=[deadline]).train()
    seconds = time.perf_counter() - started
    predicted = model.predict([row["text"] for row in rows[1]])
    right = sum(str(label) == row["label"] for label, row in zip(predicted, rows[1], strict=True))
    print(json.dumps({"score": right / len(rows[1]), "seconds": seconds, "share": deadline.share}))


if __name__ == "__main__":
    main(*sys.argv[1:])
