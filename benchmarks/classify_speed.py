"""Fine-tuning GPT-2 on IMDB, against transformers' GPT2ForSequenceClassification.

All sides train all weights in fp32 on the same reviews of up to 512 tokens, in batches of 8, with
dropout 0.1, gradient clipping and fused AdamW. The batches are the same random ones, but for the
side "grouped", which is the peer with the reviews sorted by length.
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

from foretell.options import Reading
from foretell.runs.loading import load_checkpoint
from foretell.tasks.choose.recipe import GPT1_PLAN
from foretell.tasks.classify import Classification
from foretell.tasks.text.model import EncodedText

MODEL, BATCH, STEPS = "openai-community/gpt2", 8, 3
SIDES = "transformers", "foretell", "grouped"


def peer_step(padding: int) -> speed.Step:
    import transformers

    model = transformers.GPT2ForSequenceClassification.from_pretrained(
        MODEL, dtype=torch.float32, pad_token_id=padding
    )

    def loss(reviews: Sequence[EncodedText]) -> torch.Tensor:
        rows = [torch.from_numpy(review.trees[0].trunk) for review in reviews]
        # Padding is on the right, so causal attention needs no mask.
        ids = pad_sequence(rows, batch_first=True, padding_value=padding)
        labels = torch.tensor([review.target for review in reviews])
        return model(ids, labels=labels, use_cache=False).loss

    return speed.peer_step(model, loss)


def measure(side: str, data: Path) -> dict[str, float]:
    checkpoint = load_checkpoint(MODEL)
    parts = checkpoint.transformer, checkpoint.tokenizer
    task = Classification(*parts, labels=["neg", "pos"], prompt="Category:", paired=False)
    torch.nn.init.normal_(task.head.weight, std=0.02)
    config, padding = task.transformer.config, task.tokenizer.end
    reviews = task.encode_labelled(data / "imdb" / "train-1k.jsonl.gz", Reading())
    first, *chosen = random.Random(0).sample(reviews, 1 + BATCH * STEPS)
    if side == "grouped":
        chosen.sort(key=lambda review: review.size)
    batches = [chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH)]
    plan = replace(GPT1_PLAN, optimiser="adamw", lm_weight=0, micro_batch_tokens=1024)
    step = speed.our_step(task, plan) if side == "foretell" else None
    del checkpoint, parts, task  # so that the peer's memory holds nothing of ours
    with speed.allocator_of(side):
        seconds = speed.seconds_for(step or peer_step(padding), [first], batches)
    # Causal attention needs half of its two products. The last MLP is needed for one token only.
    weights = config.block_weights - 2 * config.width * config.mlp_width
    attention = config.layers * config.width * sum(review.size**2 for review in chosen)
    operations = 6 * (weights * sum(review.size for review in chosen) + attention)
    return {"per_second": len(chosen) / seconds, "gflops": operations / seconds / 1e9}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--side", choices=SIDES, help="measure only this")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.side:
        print(json.dumps(measure(arguments.side, arguments.data)))
    else:
        speed.compare(__file__, arguments.data, SIDES, arguments.rounds)


if __name__ == "__main__":
    main()
