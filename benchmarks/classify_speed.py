"""Fine-tuning a classifier, against transformers' AutoModelForSequenceClassification.

All sides train all weights in fp32 on the same texts of up to 512 tokens, with dropout 0.1,
gradient clipping and fused AdamW. The batches are the same random ones, but for the side
"grouped", which is the peer with the texts sorted by length.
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
from foretell.data.text.records import read_texts
from foretell.options import Reading
from foretell.tasks.choose.recipe import GPT1_PLAN
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.targets import OneClass

SETS = {  # the file, the batch size, and the timed steps
    "imdb": ("imdb/train-1k.jsonl.gz", 8, 3),
    "banking77": ("few-labels/banking77/train.jsonl", 16, 8),
}
SIDES = "transformers", "foretell", "grouped"


def peer_step(base: str, classes: int, padding: int, *, masked: bool) -> speed.Step:
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        base, dtype=torch.float32, pad_token_id=padding, num_labels=classes, use_cache=False
    )

    def loss(texts: Sequence[EncodedText]) -> torch.Tensor:
        rows = [torch.from_numpy(text.trees[0].trunk) for text in texts]
        ids = pad_sequence(rows, batch_first=True, padding_value=padding)
        labels = torch.tensor([it.item.target for it in texts])
        # Padding is on the right, so causal attention needs no mask.
        return model(ids, attention_mask=ids != padding if masked else None, labels=labels).loss

    return speed.peer_step(model, loss)


def measure(side: str, data: Path, base: str, name: str) -> dict[str, float]:
    (file, size, steps), backbone = SETS[name], load_backbone(base)
    labels = sorted({text.label for text in read_texts(data / file, Reading(), labels=True)})
    masked = backbone.is_encoder
    task = TextModel(backbone, OneClass(labels), prompt="" if masked else "Category:")
    torch.nn.init.normal_(task.head.weight, std=0.02)
    padding = backbone.tokenizer.backend.token_to_id("<pad>") if masked else backbone.tokenizer.end
    texts = task.encode_labelled(data / file, Reading())
    first, *chosen = random.Random(0).sample(texts, 1 + size * steps)
    if side == "grouped":
        chosen.sort(key=lambda text: text.size)
    batches = [chosen[start : start + size] for start in range(0, len(chosen), size)]
    plan = replace(GPT1_PLAN, optimiser="adamw", lm_weight=0, micro_batch_tokens=1024)
    step = speed.our_step(task, plan) if side == "foretell" else None
    del backbone, task  # so that the peer's memory holds nothing of ours
    with speed.same_allocator():
        step = step or peer_step(base, len(labels), padding or 0, masked=masked)
        seconds = speed.seconds_for(step, [first], batches)
    return {"per_second": len(chosen) / seconds}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--base", default="openai-community/gpt2")
    parser.add_argument("--set", choices=SETS, default="imdb")
    parser.add_argument("--side", choices=SIDES, help="measure only this")
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    if given.side:
        print(json.dumps(measure(given.side, given.data, given.base, given.set)))
    else:
        flags = "--base", given.base, "--set", given.set
        speed.compare(__file__, given.data, SIDES, given.rounds, *flags)


if __name__ == "__main__":
    main()
