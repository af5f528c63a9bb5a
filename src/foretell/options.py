"""The options that the command's flags and Python's keywords share. Imports nothing heavy."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal

from foretell.checks import check_choices, check_number
from foretell.errors import InputError

Unit = Literal["line", "word", "token"]
Long = Literal["head-tail", "head", "tail", "windows"]
Format = Literal["transformers", "onnx", "gguf"]
ExportPrecision = Literal["fp32", "int8"]
Precision = Literal["auto", "fp32", "bf16", "int8"]
Device = Literal["auto", "cpu", "cuda", "mps"]

_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(s|sec|m|min|h|)", re.IGNORECASE)
_LARGEST = 10**18  # past this, arithmetic on an option overflows


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a data file.

    Attributes:
        text_column: The text's column, by name, number from 1, or dotted JSON path. Repeat it
            to join several.
        pair_column: The column of the second text, where texts come in pairs.
        context_column: The column of a question's context, or for score, of what comes before each
            text. Repeat it to join several.
        choice_column: The column of an option; repeat it. Or one column that holds a list.
        label_column: The column of the right answer. For several labels in 0/1 columns, repeat it.
        multi_label: For classify, a text may have several labels, or none.
        label_separator: For classify, what stands between several labels in one cell.
        label_base: Whether numeric labels count the options from 0 or from 1.
        label_kind: Whether labels are an option's index, its letter or its text. For classify,
            text makes a class of every label, even of one that looks like a list.
        decimal: For regress, the decimal mark, where the labels could be read with either.
        skip_unlabelled: For classify and regress, leave out the rows that have no label.
        no_header: The table's first row is data; give columns by number.
        delimiter: The character between cells, or "tab".
        encoding: The file's encoding, if it is not found correctly.
        sheet: The workbook's sheet, by name or number from 1.
    """

    text_column: Sequence[str] = ()
    pair_column: str | None = None
    context_column: Sequence[str] = ()
    choice_column: Sequence[str] = ()
    label_column: Sequence[str] = ()
    multi_label: bool = False
    label_separator: str | None = None
    label_base: Literal[0, 1] | None = None
    label_kind: Literal["index", "letter", "text"] | None = None
    decimal: Literal["point", "comma"] | None = None
    skip_unlabelled: bool = False
    no_header: bool = False
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_choices(self)
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError('--delimiter takes one character, such as ";", or the word tab.')
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is unknown. Try utf-8.") from None

    @property
    def separator(self) -> str | None:
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter


@dataclass(frozen=True, kw_only=True)
class Framing:
    """How a text is put to the model, in classify and regress. A run remembers its own.

    Attributes:
        prompt: A cue to follow each text, such as "The review is".
        label_words: The word that follows the cue for each class, as pos=positive,neg=negative,
            or "none". By default, the labels themselves if all are words.
        max_tokens: The most tokens that the model reads at once, cue included. By default 512.
        long: What to read of a longer text. By default its first quarter and last three.
        pair_order: Whether to read a pair in both orders. By default, only regress does.
    """

    prompt: str | None = None
    label_words: str | None = None
    max_tokens: int | None = None
    long: Long | None = None
    pair_order: Literal["fixed", "both"] | None = None

    def __post_init__(self) -> None:
        check_choices(self)
        check_number("max_tokens", self.max_tokens, least=1, whole=True)


@dataclass(frozen=True, kw_only=True)
class Training(Framing):
    """How to train. What is left out follows from the task, the data and the budget.

    Attributes:
        base: The model to start from: a run folder, a Hugging Face folder, a hub name, or
            "scratch". By default, scratch for lm and for tagging characters, and otherwise a
            pretrained model that suits the task and the data's language.
        time: Train for this long, such as 90s, 10m or 2h.
        epochs: Train for this many passes over the data.
        steps: Train for this many updates.
        batch_size: Examples (for lm, windows) in one update.
        lr: The peak learning rate.
        seed: Decides the held-out share, the first weights, the batch order and dropout.
        recipe: Follow a published recipe instead of the defaults.
        preset: From scratch: the kind of blocks. modern learns fastest; llama can be exported.
        tokenizer: From scratch: char, bpe, or a model whose tokenizer to use.
        vocab_size: From scratch: the most tokens that bpe may learn.
        layers: From scratch: the number of blocks.
        width: From scratch: the size of a hidden state.
        heads: From scratch: attention heads in a block.
        attention: Whether a token also sees those after it. Tagging from scratch does by default.
        context: The most tokens that the model reads at once in training.
        dropout: The dropout rate.
        weight_decay: Decoupled weight decay on matrices.
        freeze: Keep the embeddings and this many of the lowest blocks as they are; 0 trains all.
        lora: Keep the base as it is, and train an update of this rank to each block's matrices.
        depth: The head reads the model after this many blocks; the rest are not run.
        lm_weight: Add this multiple of the language-model loss to the task's loss.
        lm_epochs: For classify and regress, first train as a language model for this many passes.
        unlabelled: More text for that stage: a file, a folder or a table.
        unfreeze: Train the head alone at first, then more and more blocks, from the top down.
        layer_decay: Each block's learning rate is this share of the rate above it.
        schedule: The rate rises and falls to zero, or in ULMFiT's slanted triangle.
        class_weights: With balanced, each class counts equally in the loss, however rare.
        lines: For lm, each line is an example with its own start and end.
        device: Where to compute.
        precision: By default bf16 where the processor is quicker at it, and otherwise fp32.
        compile: Compile the blocks with torch.compile, which pays in long runs on a GPU.
        micro_batch_tokens: The most tokens in one pass. Fewer need less memory; the batch stays.
        save_every: Steps between checkpoints. By default, saving takes about 1% of the time.
        resume: Go on from the last checkpoint in --out, if it has one.
        overwrite: Replace the run that --out holds, once the new one has a checkpoint.
    """

    base: str | None = None
    time: str | None = None
    epochs: float | None = None
    steps: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    seed: int = 0
    recipe: Literal["default", "gpt1", "ulmfit"] = "default"
    preset: Literal["modern", "llama"] | None = None
    tokenizer: str | None = None
    vocab_size: int | None = None
    layers: int | None = None
    width: int | None = None
    heads: int | None = None
    attention: Literal["causal", "bidirectional"] | None = None
    context: int | None = None
    dropout: float | None = None
    weight_decay: float | None = None
    freeze: int | None = None
    lora: int | None = None
    depth: int | None = None
    lm_weight: float | None = None
    lm_epochs: float | None = None
    unlabelled: str | None = None
    unfreeze: bool = False
    layer_decay: float | None = None
    schedule: Literal["linear", "slanted"] | None = None
    class_weights: Literal["balanced"] | None = None
    lines: bool = False
    device: Device = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool = False
    micro_batch_tokens: int | None = None
    save_every: int | None = None
    resume: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = "layers", "width", "heads", "context", "depth", "lora", "micro_batch_tokens"
        for name in "steps", "batch_size", "save_every", *sizes:
            check_number(name, getattr(self, name), least=1, whole=True)
        for name in "epochs", "lr":
            check_number(name, getattr(self, name), above=0)
        for name in "weight_decay", "lm_weight", "lm_epochs":
            check_number(name, getattr(self, name), least=0)
        for name in (
            "steps",
            "batch_size",
            "epochs",
            "lm_epochs",
            "vocab_size",
            "max_tokens",
            *sizes,
        ):
            check_number(name, getattr(self, name), most=_LARGEST)
        check_number("seed", self.seed, least=0, below=2**63, whole=True)
        check_number("freeze", self.freeze, least=0, whole=True)
        check_number("vocab_size", self.vocab_size, least=257, whole=True)
        check_number("dropout", self.dropout, least=0, below=1)
        check_number("layer_decay", self.layer_decay, above=0, most=1)
        if not isinstance(self.unlabelled, Sequence | PathLike | None):
            raise InputError("unlabelled takes a path, or a list of texts.")
        if self.resume and self.overwrite:
            raise InputError("Give only one of --resume and --overwrite.")
        if sum(budget is not None for budget in (self.seconds, self.epochs, self.steps)) > 1:
            raise InputError("Give only one of --time, --epochs and --steps.")

    @property
    def seconds(self) -> float | None:
        if self.time is None:
            return None
        match = _DURATION.fullmatch(str(self.time).strip())
        if not match or not 0 < float(match[1]) <= _LARGEST:
            raise InputError(f"--time {self.time} is not a duration such as 90s, 10m or 2h.")
        return float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1].lower(), 1)
