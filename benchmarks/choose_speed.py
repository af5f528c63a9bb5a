"""Fine-tuning GPT-2 on Story Cloze, against transformers' GPT2DoubleHeadsModel.

Both sides train all weights on the same random batches of 8 stories, with the choice loss,
0.5 times the language-model loss, dropout 0.1, gradient clipping and fused AdamW.
"""

import json
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import harness
import speed
import torch
from torch.nn.utils.rnn import pad_sequence

from foretell.checkpoints.loading import load_backbone
from foretell.options import Reading
from foretell.tasks.choose.model import EncodedQuestion, MultipleChoice
from foretell.tasks.choose.recipe import GPT1_PLAN

MODEL, BATCH, STEPS, ROUNDS = "openai-community/gpt2", 8, 4, 2
SIDES = "transformers", "foretell"


def peer_step(vocab_size: int, precision: str = "fp32") -> speed.Step:
    import transformers

    model = transformers.GPT2DoubleHeadsModel.from_pretrained(MODEL, dtype=torch.float32)
    model.resize_token_embeddings(vocab_size, mean_resizing=False)

    def loss(questions: Sequence[EncodedQuestion]) -> torch.Tensor:
        trees = [tree for question in questions for tree in question.trees]
        rows = [torch.tensor([*tree.trunk, *end]) for tree in trees for end in tree.branches]
        labels = pad_sequence(rows, batch_first=True, padding_value=-100).unflatten(0, (-1, 2))
        output = model(  # padding is on the right, so causal attention needs no mask
            labels.clamp(min=0),
            mc_token_ids=(labels >= 0).sum(2) - 1,
            labels=labels,
            mc_labels=torch.tensor([question.label for question in questions]),
            use_cache=False,
        )
        return output.mc_loss + 0.5 * output.loss

    return speed.peer_step(model, loss, precision)


def measure(side: str, data: Path, precision: str) -> dict[str, float]:
    backbone = load_backbone(MODEL)
    task = MultipleChoice(backbone, readout="gpt1")
    backbone.with_lm_loss, config = True, task.transformer.config
    questions = task.encode_labelled(data / "storycloze" / "train.csv", Reading())
    chosen = random.Random(0).sample(questions, BATCH * (STEPS + 1))
    warm_up, *batches = (chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH))
    plan = replace(GPT1_PLAN, optimiser="adamw")
    step = speed.our_step(task, plan, precision) if side == "foretell" else None
    del backbone, task  # so that the peer's memory holds nothing of ours
    with speed.same_allocator():
        seconds = speed.seconds_for(
            step or peer_step(config.vocab_size, precision), warm_up, batches
        )
    return {"per_second": BATCH * STEPS / seconds}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--side", choices=SIDES, help="measure only this")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measure(arguments.side, arguments.data, arguments.precision)))
    else:
        speed.compare(__file__, arguments.data, SIDES, ROUNDS, "--precision", arguments.precision)


if __name__ == "__main__":
    main()
