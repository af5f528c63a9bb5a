"""Fine-tuning speed and peak memory, against transformers. Each side runs in a fresh process.

Both sides train the same weights on the same batches, with clipping and fused AdamW. Each batch
holds examples of like length, so the peer pads very little. Both split a large batch into passes.

banking77   All of an encoder, as a classifier with no dropout.
storycloze  All of GPT-2, with half the language-model loss added and dropout 0.1.
e2e         LoRA of rank 16 on every matrix in the blocks, with the loss on replies alone.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import harness
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from foretell.checkpoints.loading import load_backbone
from foretell.data.text.records import read_texts
from foretell.nn.linear import LORA_ALPHA
from foretell.nn.memory import freed_memory_kept
from foretell.options import Reading, Training
from foretell.tasks.choose.model import MultipleChoice
from foretell.tasks.choose.recipe import GPT1_PLAN
from foretell.tasks.spec import prepare
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import OneClass
from foretell.tokens.tree import by_length
from foretell.training.loop import accumulate_gradients, set_up
from foretell.training.objective import Objective
from foretell.training.optimisers import Optimiser
from foretell.training.plan import Budget, Plan

IGNORED = -100  # a label that transformers leaves out of the loss
RANK = 16

Step = Callable[[Sequence[Any]], None]


class Work(NamedTuple):
    """Foretell's side of a case."""

    task: Objective[Any]
    plan: Plan
    examples: list[Any]


class Peer(NamedTuple):
    model: nn.Module
    loss: Callable[[list[Any]], Tensor]  # of some records


def records_of(example: Any) -> Sequence[Any]:
    """Foretell makes one example of the replies that share a prompt."""
    return getattr(example, "members", [example])


def length_of(record: Any) -> int:
    if hasattr(record, "tokens"):
        return len(record.tokens)
    (tree,) = record.trees
    return len(tree.trunk) + max(map(len, tree.branches), default=0)


def classifier(file: Path, base: str, batch_size: int) -> tuple[Work, Callable[[], Peer]]:
    labels = sorted({text.label for text in read_texts(file, Reading(), labels=True)})
    task = TextModel(load_backbone(base), OneClass(labels))
    nn.init.normal_(task.head.weight, std=0.02)
    plan = Plan(budget=Budget(epochs=1), batch_size=batch_size, lr=5e-5)

    def peer() -> Peer:
        import transformers

        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            base, num_labels=len(labels), hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
        )
        padding = model.config.pad_token_id

        def loss(texts: list[Any]) -> Tensor:
            rows = [torch.from_numpy(text.trees[0].trunk) for text in texts]
            ids = pad_sequence(rows, batch_first=True, padding_value=padding)
            targets = torch.tensor([text.item.target for text in texts])
            return model(ids, attention_mask=ids != padding, labels=targets).loss

        return Peer(model, loss)

    return Work(task, plan, task.encode_labelled(file, Reading())), peer


def chooser(file: Path, base: str, batch_size: int) -> tuple[Work, Callable[[], Peer]]:
    task = MultipleChoice(load_backbone(base), readout="gpt1")
    task.backbone.with_lm_loss = True
    plan = replace(GPT1_PLAN, optimiser="adamw", batch_size=batch_size)
    vocab_size = task.transformer.config.vocab_size

    def peer() -> Peer:
        import transformers

        model = transformers.GPT2DoubleHeadsModel.from_pretrained(
            base,
            activation_function="gelu_pytorch_tanh",  # the same function, in one kernel
        )
        model.resize_token_embeddings(vocab_size, mean_resizing=False)

        def loss(questions: list[Any]) -> Tensor:
            trees = [tree for question in questions for tree in question.trees]
            rows = [torch.tensor([*tree.trunk, *end]) for tree in trees for end in tree.branches]
            labels = pad_sequence(rows, batch_first=True, padding_value=IGNORED)
            labels = labels.unflatten(0, (-1, 2))  # [questions, options, tokens]
            output = model(  # padding is on the right, so causal attention needs no mask
                labels.clamp(min=0),
                mc_token_ids=(labels >= 0).sum(2) - 1,
                labels=labels,
                mc_labels=torch.tensor([question.label for question in questions]),
                use_cache=False,
            )
            return output.mc_loss + plan.lm_weight * output.loss

        return Peer(model, loss)

    return Work(task, plan, task.encode_labelled(file, Reading())), peer


def replier(file: Path, base: str, batch_size: int) -> tuple[Work, Callable[[], Peer]]:
    options = Training(base=base, lora=RANK, batch_size=batch_size)
    (stage,) = prepare("lm", file, file.with_name("valid.jsonl"), options, Reading()).stages

    def peer() -> Peer:
        import peft
        import transformers

        model = peft.get_peft_model(
            transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32),
            peft.LoraConfig(r=RANK, lora_alpha=LORA_ALPHA, target_modules="all-linear"),
        )
        inner = model.get_base_model()

        def loss(replies: list[Any]) -> Tensor:
            """Only the tokens that predict a reply go through the vocabulary's projection."""
            ids = pad_sequence([torch.tensor(reply.tokens) for reply in replies], batch_first=True)
            masks = [torch.tensor(reply.in_reply[1:]) for reply in replies]
            scored = pad_sequence(masks, batch_first=True)
            states = inner.model(ids[:, :-1], use_cache=False).last_hidden_state
            return nn.functional.cross_entropy(inner.lm_head(states[scored]), ids[:, 1:][scored])

        return Peer(model, loss)

    return Work(stage.task, stage.plan, list(stage.draw(np.random.default_rng(0)))), peer


ENCODER = "sentence-transformers/all-mpnet-base-v2"
CASES = {  # the kind of model, its training file and base, the batch size, and the timed steps
    "banking77": (classifier, "few-labels/banking77/train.jsonl", ENCODER, 16, 8),
    "storycloze": (chooser, "storycloze/train.csv", "openai-community/gpt2", 8, 3),
    "e2e": (replier, "e2e/train.jsonl", "HuggingFaceTB/SmolLM2-135M", 16, 4),
}


def grouped_batches(examples: list[Any], size: int, count: int) -> list[list[Any]]:
    """Sort the whole set by length, and take batches at even distances, from short to long."""
    ordered = sorted(examples, key=lambda example: max(map(length_of, records_of(example))))
    starts = (int((step + 0.5) / count * (len(ordered) - size)) for step in range(count))
    return [ordered[start : start + size] for start in starts]


def our_step(task: Objective[Any], plan: Plan) -> Step:
    set_up(task.train(), plan)
    optimiser = Optimiser(task, plan)

    def step(examples: Sequence[Any]) -> None:
        accumulate_gradients(task, examples, plan)
        optimiser.clip()
        optimiser.step(1, 1.0)

    return step


def peer_step(peer: Peer, plan: Plan) -> Step:
    trained = [weight for weight in peer.model.train().parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(trained, plan.lr, fused=True)

    def step(examples: Sequence[Any]) -> None:
        records = [record for example in examples for record in records_of(example)]
        for indices in by_length(np.array([*map(length_of, records)]), plan.micro_batch_tokens):
            with torch.autocast("cpu", torch.bfloat16, plan.bf16):
                loss = peer.loss([records[index] for index in indices])
            (loss * len(indices) / len(records)).backward()
        nn.utils.clip_grad_norm_(trained, plan.clip)
        optimiser.step()
        optimiser.zero_grad()

    return step


def measure(given: argparse.Namespace) -> dict[str, float]:
    build, file, base, batch_size, steps = CASES[given.case]
    work, peer = build(given.data / file, given.base or base, batch_size)
    plan = replace(work.plan, bf16=given.precision == "bf16")
    batches = grouped_batches(work.examples, plan.batch_size, given.steps or steps)
    if given.side == "foretell":
        step = our_step(work.task, plan)
    else:
        del work  # so that the peer's memory holds nothing of ours
        step = peer_step(peer(), plan)
    with freed_memory_kept(torch.device("cpu")):  # as Foretell's loop does, to save page faults
        step(batches[0])  # allocates the optimiser's state
        started = time.perf_counter()
        for batch in batches:
            step(batch)
        seconds = time.perf_counter() - started
    records = sum(len(records_of(example)) for batch in batches for example in batch)
    return {"per_second": records / seconds}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--base")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--side", choices=["transformers", "foretell"], help="measure only this")
    given = parser.parse_args()
    if given.side:
        print(json.dumps(measure(given)))
        return
    runs: dict[str, list[dict[str, float]]] = {"transformers": [], "foretell": []}
    for side in [*runs] * given.rounds:
        runs[side].append(harness.run_python(*sys.argv, "--side", side))
    speeds = {side: median(run["per_second"] for run in each) for side, each in runs.items()}
    for side, each in runs.items():
        peak = max(run["peak_mb"] for run in each)
        print(f"{side}: {speeds[side]:.2f} examples a second, {peak:.0f} MB")
    print(f"Foretell is {speeds['foretell'] / speeds['transformers']:.2f} times as fast")


if __name__ == "__main__":
    main()
