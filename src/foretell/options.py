"""The options that the command's flags and Python's keywords share. Imports nothing heavy."""

import codecs
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar, get_args, get_origin

from foretell.errors import InputError

TaskName = Literal["lm", "choose"]
Unit = Literal["line", "word", "token"]
Device = Literal["auto", "cpu", "cuda", "mps"]

_Options = TypeVar("_Options")
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(s|sec|m|min|h|)", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a data file.

    Attributes:
        text_column: The text's column, by name, number from 1, or dotted JSON path. Repeat it
            to join several.
        context_column: The column of a question's context. Repeat it to join several.
        choice_column: The column of an option; repeat it. Or one column that holds a list.
        label_column: The column of the right answer.
        label_base: Whether numeric labels count the options from 0 or from 1.
        label_kind: Whether labels are an option's index, its letter or its text.
        no_header: The table's first row is data; give columns by number.
        delimiter: The character between cells, or "tab".
        encoding: The file's encoding, if it is not found correctly.
        sheet: The workbook's sheet, by name or number from 1.
    """

    text_column: Sequence[str] = ()
    context_column: Sequence[str] = ()
    choice_column: Sequence[str] = ()
    label_column: str | None = None
    label_base: Literal[0, 1] | None = None
    label_kind: Literal["index", "letter", "text"] | None = None
    no_header: bool = False
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        _check_choices(self)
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
class Training:
    """How to train. What is left out follows from the task, the data and the budget.

    Attributes:
        base: The model to start from: a run folder, a Hugging Face folder, a hub name, or
            "scratch". By default, scratch for lm and HuggingFaceTB/SmolLM2-135M otherwise.
        time: Train for this long, such as 90s, 10m or 2h.
        epochs: Train for this many passes over the data.
        steps: Train for this many updates.
        batch_size: Examples (for lm, windows) in one update.
        lr: The peak learning rate.
        seed: Decides the held-out share, the first weights, the batch order and dropout.
        recipe: Follow a published recipe instead of the defaults.
        tokenizer: From scratch: char, bpe, or a model whose tokenizer to use.
        vocab_size: From scratch: the most tokens that bpe may learn.
        layers: From scratch: the number of blocks.
        width: From scratch: the size of a hidden state.
        heads: From scratch: attention heads in a block.
        context: The most tokens that the model reads at once in training.
        dropout: The dropout rate.
        weight_decay: Decoupled weight decay on matrices.
        freeze: Keep the embeddings and this many of the lowest blocks as they are; 0 trains all.
        depth: For choose, the head reads the model after this many blocks; the rest are not run.
        lm_weight: Add this multiple of the language-model loss to the task's loss.
        lines: For lm, each line is an example with its own start and end.
        device: Where to compute.
        overwrite: Replace the run that --out holds, once the new one is trained.
    """

    base: str | None = None
    time: str | None = None
    epochs: float | None = None
    steps: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    seed: int = 0
    recipe: Literal["default", "gpt1"] = "default"
    tokenizer: str | None = None
    vocab_size: int | None = None
    layers: int | None = None
    width: int | None = None
    heads: int | None = None
    context: int | None = None
    dropout: float | None = None
    weight_decay: float | None = None
    freeze: int | None = None
    depth: int | None = None
    lm_weight: float | None = None
    lines: bool = False
    device: Device = "auto"
    overwrite: bool = False

    def __post_init__(self) -> None:
        _check_choices(self)
        for name in "steps", "batch_size", "layers", "width", "heads", "context", "depth":
            check_number(name, getattr(self, name), least=1, whole=True)
        for name in "epochs", "lr":
            check_number(name, getattr(self, name), above=0)
        for name in "weight_decay", "lm_weight":
            check_number(name, getattr(self, name), least=0)
        check_number("seed", self.seed, least=0, below=2**63, whole=True)
        check_number("freeze", self.freeze, least=0, whole=True)
        check_number("vocab_size", self.vocab_size, least=257, whole=True)
        check_number("dropout", self.dropout, least=0, below=1)
        if sum(budget is not None for budget in (self.seconds, self.epochs, self.steps)) > 1:
            raise InputError("Give only one of --time, --epochs and --steps.")

    @property
    def seconds(self) -> float | None:
        if self.time is None:
            return None
        match = _DURATION.fullmatch(str(self.time).strip())
        if not match or float(match[1]) == 0:
            raise InputError(f"--time {self.time} is not a duration such as 90s, 10m or 2h.")
        return float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1].lower(), 1)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def take(kind: type[_Options], keywords: dict[str, Any], *, last: bool = True) -> _Options:
    """Build options from the keywords that are theirs. After the `last`, none may be left."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    options = kind(**{name: keywords.pop(name) for name in names & keywords.keys()})
    if last and keywords:
        raise InputError(f"There is no option named {min(keywords)!r} here.")
    return options


def check_number(
    name: str,
    value: object,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
    below: float = math.inf,
    whole: bool = False,
) -> None:
    """Refuse a value that is given and lies outside the bounds."""
    if value is None:
        return
    if isinstance(value, int | float) and least <= value <= most and above < value < below:
        if isinstance(value, int) or not whole:
            return
    bounds = {"at least": least, "above": above, "at most": most, "below": below}
    wanted = " and ".join(f"{words} {at}" for words, at in bounds.items() if math.isfinite(at))
    raise InputError(f"{flag(name)} must be a {'whole ' * whole}number {wanted}, not {value!r}.")


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that the Literal type `choices` does not list."""
    if value not in get_args(choices):
        raise InputError(
            f"{name} must be {' or '.join(map(str, get_args(choices)))}, not {value!r}."
        )


def _check_choices(options: Any) -> None:
    for field in fields(options):
        value = getattr(options, field.name)
        for kind in field.type, *get_args(field.type):
            if value is not None and get_origin(kind) is Literal:
                check_choice(flag(field.name), value, kind)
