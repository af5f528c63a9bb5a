"""How to train. What is left out follows from the task, the data and the budget."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from foretell.checks import check_choice, check_number
from foretell.errors import InputError
from foretell.options.group import LARGEST, Group, PathName, option

Long = Literal["head-tail", "head", "tail", "windows"]
DECODER = "HuggingFaceTB/SmolLM2-135M"

Device = Literal["auto", "cpu", "cuda", "mps"]

FRAMING, TUNING = "Putting a text to the model", "Fine-tuning"
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(s|sec|m|min|h|)", re.IGNORECASE)


class Base(Group):
    base: PathName | None = option(
        'The model to start from: a run folder, a Hugging Face folder, a hub name, or "scratch". '
        "By default, scratch for lm, and otherwise one that suits the task and the language."
    )


class Budget(Group):
    time: str | None = option("Train for this long, such as 90s, 10m or 2h.")
    epochs: float | None = option(
        "Train for this many passes over the data.", above=0, most=LARGEST
    )
    steps: int | None = option("Train for this many updates.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(budget is not None for budget in (self.seconds, self.epochs, self.steps)) > 1:
            raise InputError("Give only one of --time, --epochs and --steps.")

    @property
    def seconds(self) -> float | None:
        if self.time is None:
            return None
        match = _DURATION.fullmatch(str(self.time).strip())
        if not match or not 0 < float(match[1]) <= LARGEST:
            raise InputError(f"--time {self.time} is not a duration such as 90s, 10m or 2h.")
        return float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1].lower(), 1)


class Lines(Group):
    lines: bool = option("Each line is an example with its own start and end.", False)


class Balance(Group):
    class_weights: str | Mapping[str, float] | None = option(
        "With balanced, each class counts equally, however rare."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.class_weights, Mapping):
            for weight in self.class_weights.values():
                check_number("class_weights", weight, above=0, most=LARGEST)
        elif self.class_weights is not None:
            check_choice("--class-weights", self.class_weights, Literal["balanced"])


class Prompting(Group, heading=FRAMING):
    prompt: str | None = option('A cue to follow each text, such as "The review is".')
    max_tokens: int | None = option("The most tokens read at once. By default 512.", least=1)
    long: Long | None = option("What to read of a longer text. By default its head and tail.")
    pair_order: Literal["fixed", "both"] | None = option(
        "Whether to read a pair in both orders. By default, only regress does."
    )


class Names(Group):
    classes: PathName | Sequence[str] | Mapping[str, str] | None = option(
        "The classes: a table with label and, optionally, description, or a name on each line. "
        "With it, no labelled row is needed."
    )


class Framing(Names, Prompting, heading=FRAMING):
    label_words: str | Mapping[str, str] | None = option(
        "The word that follows the cue for each class, as pos=positive,neg=negative, or "
        '"none". By default, the labels themselves if all are words.'
    )


class Optimising(Group, heading="Optimising"):
    batch_size: int | None = option("Examples (for lm, windows) in one update.", least=1)
    lr: float | None = option("The peak learning rate.", above=0)
    seed: int = option("Decides the split, first weights, batch order and dropout.", 0, least=0)
    context: int | None = option("The most tokens read at once in training.", least=1)
    dropout: float | None = option("The dropout rate.", least=0, below=1)
    weight_decay: float | None = option("Decoupled weight decay on matrices.", least=0)
    schedule: Literal["linear", "slanted"] | None = option(
        "The rate rises and falls to zero, or in ULMFiT's slanted triangle."
    )


class Tuning(Group, heading=TUNING):
    freeze: int | None = option(
        "Freeze the embeddings and this many of the lowest blocks; 0 trains all.", least=0
    )
    lora: int | None = option("Freeze the base, and train LoRA updates of this rank.", least=1)
    layer_decay: float | None = option(
        "Each block's learning rate is this share of the rate above it.", above=0, most=1
    )


class Head(Group, heading=TUNING):
    depth: int | None = option("The head reads the model after this many blocks.", least=1)
    unfreeze: bool = option("Train the head first, then more blocks from the top down.", False)
    lm_weight: float | None = option("Add this multiple of the language-model loss.", least=0)


class Direction(Group, heading=TUNING):
    attention: Literal["causal", "bidirectional"] | None = option(
        "Whether a token also sees those after it. Tagging from scratch does by default."
    )


class Pieces(Group, heading=TUNING):
    grain: Literal["words", "parts", "characters"] | None = option(
        "The pieces of raw text that get a tag. By default, the largest that fit every span."
    )


class Unlabelled(Group, heading=TUNING):
    unlabelled: PathName | Sequence[str] | None = option(
        "Texts with no labels, to self-train on. A decoder that classifies learns to predict them."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.unlabelled, Sequence | os.PathLike | None):
            raise InputError("unlabelled takes a path, or a list of texts.")


class FirstStage(Unlabelled, heading=TUNING):
    lm_epochs: float | None = option(
        "First train as a language model for this many passes.", least=0, most=LARGEST
    )


class Ulmfit(FirstStage, heading=TUNING):
    recipe: Literal["default", "ulmfit"] = option("Follow ULMFiT's recipe.", "default")


class Gpt1(Group, heading=TUNING):
    recipe: Literal["default", "gpt1"] = option("Follow GPT-1's recipe.", "default")


class Scratch(Group, heading="From scratch"):
    preset: Literal["modern", "llama"] | None = option("modern learns fastest; llama exports.")
    tokenizer: str | None = option("char, bpe, or a model whose tokenizer to use.")
    vocab_size: int | None = option("The most tokens that bpe may learn.", least=257)
    layers: int | None = option("The number of blocks.", least=1)
    width: int | None = option("The size of a hidden state.", least=1)
    heads: int | None = option("Attention heads in a block.", least=1)


class DeviceOptions(Group, heading="Hardware"):
    device: Device = option("Where to compute.", "auto")


class Hardware(DeviceOptions, heading="Hardware"):
    precision: Literal["auto", "fp32", "bf16"] = option("auto is bf16 where it is quick.", "auto")
    compile: bool = option("Use torch.compile, which pays in long runs on a GPU.", False)
    micro_batch_tokens: int | None = option("Tokens in one pass; fewer need less memory.", least=1)


class Saving(Group, heading="Checkpoints"):
    resume: bool = option("Go on from the folder's last checkpoint, if it has one.", False)
    overwrite: bool = option("Replace the folder's run, once the new one has a checkpoint.", False)
    save_every: int | None = option(
        "Steps between checkpoints. By default, saving takes about 1% of the time.", least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resume and self.overwrite:
            raise InputError("Give only one of --resume and --overwrite.")


class Engine(Tuning, Optimising, Scratch, Hardware, Saving):
    """What the training of every task honours, beside its base and its budget."""


class Training(Base, Budget, Lines, Balance, Framing, Head, Direction, Pieces, FirstStage, Engine):
    """All that the training of any task may be told."""

    base: str | None = None
    recipe: Literal["default", "gpt1", "ulmfit"] = option("Follow a published recipe.", "default")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "base", self.base and os.fspath(self.base))
