"""On a CUDA GPU: training speed in bf16 against transformers, and time to loss 1.47.

The weights and tokens of the speed tests are random, which changes no step's work.
"""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import harness
import numpy as np
import speed
import tokenizers
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import foretell
from foretell.checkpoints.loading import load_backbone
from foretell.inference.windows import Window
from foretell.options import Reading
from foretell.tasks.choose.recipe import GPT1_PLAN
from foretell.tasks.lm.model import LanguageModelling
from foretell.tasks.text.model import EncodedText, TextModel
from foretell.tasks.text.targets import OneClass

STEPS, ROUNDS = 20, 3
PLAN = replace(GPT1_PLAN, optimiser="adamw", lm_weight=0, micro_batch_tokens=8192)
WORDS = [f"w{number}" for number in range(1000)]


def backbone_of(peer: transformers.PreTrainedModel) -> Any:
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    with tempfile.TemporaryDirectory() as folder:
        peer.save_pretrained(folder)
        tokenizer = tokenizers.implementations.BertWordPieceTokenizer(vocabulary)
        tokenizer.save(f"{folder}/tokenizer.json")
        return load_backbone(folder)


def tokens_per_second(steps: dict[str, speed.Step], batches: list[Any]) -> dict[str, int]:
    """The sides take turns, and each keeps its best round."""
    tokens = sum(example.size for batch in batches for example in batch)
    best = dict.fromkeys(steps, 0)
    for side in [*steps] * ROUNDS:
        seconds = speed.seconds_for(steps[side], batches[0], batches)
        best[side] = max(best[side], round(tokens / seconds))
    return best


def language_model() -> dict[str, int]:
    """GPT-2's size, on batches of 8 windows of 1,024 tokens."""
    peer = transformers.GPT2LMHeadModel(transformers.GPT2Config(bos_token_id=0, eos_token_id=0))
    task = LanguageModelling(backbone_of(peer)).to("cuda")

    def loss(windows: Sequence[Window]) -> torch.Tensor:
        ids = torch.from_numpy(np.stack([window.tokens[:-1] for window in windows])).to("cuda")
        return peer(ids, labels=ids, use_cache=False).loss

    batch = list(map(Window, np.random.default_rng(0).integers(50_000, size=(8, 1025))))
    steps = {
        "foretell": speed.our_step(task, PLAN, "bf16"),
        "transformers": speed.peer_step(peer.to("cuda"), loss, "bf16"),
    }
    return tokens_per_second(steps, [batch] * STEPS)


def classifier(median_length: int, batch_size: int) -> dict[str, int]:
    """BERT-base's size, on texts of log-normal length. Both sides get batches of like length."""
    peer = transformers.BertForSequenceClassification(transformers.BertConfig())
    task = TextModel(backbone_of(peer), OneClass(["0", "1"])).to("cuda")
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(median_length), 0.6, batch_size * STEPS).clip(1, 510)
    rows = [
        {"text": " ".join(random.choice(WORDS, int(length))), "label": row % 2}
        for row, length in enumerate(np.sort(lengths))
    ]
    texts = task.encode_labelled(rows, Reading())

    def loss(batch: Sequence[EncodedText]) -> torch.Tensor:
        sequences = [torch.from_numpy(text.trees[0].trunk) for text in batch]
        ids = pad_sequence(sequences, batch_first=True).to("cuda")
        labels = torch.tensor([text.item.target for text in batch], device="cuda")
        return peer(ids, attention_mask=ids != 0, labels=labels).loss

    steps = {
        "foretell": speed.our_step(task, PLAN, "bf16"),
        "transformers": speed.peer_step(peer.to("cuda"), loss, "bf16"),
    }
    starts = range(0, len(texts), batch_size)
    return tokens_per_second(steps, [texts[start : start + batch_size] for start in starts])


def seconds_to_loss(folder: Path) -> float | None:
    """At the size of nanoGPT's Shakespeare model."""
    size = {"layers": 6, "width": 384, "context": 256, "batch_size": 64, "steps": 1000}
    with tempfile.TemporaryDirectory() as out:
        train, valid = folder / "train.txt", folder / "valid.txt"
        foretell.train("lm", train, valid=valid, out=out, device="cuda", progress=True, **size)
        log = list(map(json.loads, Path(out, "metrics.jsonl").read_bytes().splitlines()))
    reached = (entry for entry in log if entry.get("valid", {}).get("loss", 9) <= 1.47)
    return next((entry["seconds"] for entry in reached), None)


if __name__ == "__main__":
    data = harness.parser(__doc__).parse_args().data
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    print("GPT-2, tokens a second:", language_model(), flush=True)
    print("BERT on short texts:", classifier(median_length=12, batch_size=32), flush=True)
    print("BERT on long texts:", classifier(median_length=220, batch_size=16), flush=True)
    print("seconds to loss 1.47:", seconds_to_loss(data / "shakespeare"))
