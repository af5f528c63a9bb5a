"""What classify and regress share: a linear head on the last token of a text and its cue.

That is also what transformers' sequence classifiers compute, so these models can be exported.
Shapes: N sequences, W width, C outputs.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from foretell.errors import InputError
from foretell.files.columns import Columns
from foretell.files.tables import Source
from foretell.inference.windows import window_size
from foretell.nn.batch import Tree
from foretell.nn.block import make_norm
from foretell.nn.config import Config
from foretell.nn.transformer import Transformer
from foretell.options import Long, Reading
from foretell.progress import notify
from foretell.tasks.labelling import Labelling, Losses
from foretell.tasks.text.records import Text, read_texts, usable, with_targets
from foretell.tokens.template import PAIR_SEPARATOR, Layout
from foretell.tokens.tokenizer import Ids, Tokenizer

_USUAL_MAX_TOKENS = 512
_MISTAKES_SHOWN, _CHARACTERS_SHOWN = 10, 300


class EncodedText(NamedTuple):
    trees: list[Tree]  # its windows, in each order of a pair; their outputs are averaged
    text: Text

    @property
    def target(self) -> float:
        return self.text.target

    @property
    def size(self) -> int:
        return sum(tree.size for tree in self.trees)


class Head(nn.Module):
    temperature: Tensor

    def __init__(self, config: Config, depth: int, outputs: int) -> None:
        super().__init__()
        short_of_final_norm = depth < config.layers and config.norm_place == "pre"
        self.norm = make_norm(config) if short_of_final_norm else nn.Identity()
        self.weight = nn.Parameter(torch.zeros(outputs, config.width))
        self.register_buffer("temperature", torch.ones(()))

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):  # bf16 has only three digits
            return self.norm(states) @ self.weight.T  # [N, C]


class WholeText(Labelling[Text, EncodedText]):
    head: Head
    too_long = (
        "{count} of {total} texts pass {task.layout.max_tokens} tokens, so they are {task.fate}."
    )

    def __init__(
        self,
        transformer: Transformer,
        tokenizer: Tokenizer,
        *,
        outputs: int,
        prompt: str,
        paired: bool | None,
        pair_order: str = "fixed",
        max_tokens: int | None = None,
        long: Long = "head-tail",
        depth: int | None = None,
        columns: Columns | None = None,
    ) -> None:
        super().__init__(transformer, tokenizer, depth, columns)
        config = transformer.config
        self.prompt, self.paired, self.pair_order = prompt, paired, pair_order
        self.head = Head(config, self.depth, outputs)
        asked = max_tokens or min(config.context, _USUAL_MAX_TOKENS)
        cue = tokenizer.encode(self.cue_text, continued=True)
        self.layout = Layout(
            start=tokenizer.start,
            # Some tokenizers drop white space, and something must stand there.
            separator=_or_end(tokenizer.encode(PAIR_SEPARATOR, continued=True), tokenizer),
            cue=_or_end(cue, tokenizer),
            max_tokens=window_size(config, asked, "--max-tokens"),
            long=long,
        )
        if self.layout.room(2) < 2:
            raise InputError(
                f"The cue takes {len(cue)} of the {asked} tokens, which leaves no room for text. "
                "Shorten --prompt, or raise --max-tokens."
            )

    @property
    def cue_text(self) -> str:
        """The prompt on a line of its own, unless it brings its own space."""
        prompt = self.prompt.replace("\\n", "\n").rstrip()
        return "\n" + prompt if prompt[:1].strip() else prompt

    @property
    def fate(self) -> str:
        long = self.layout.long
        return "read in windows" if long == "windows" else f"shortened (--long {long})"

    def settings(self) -> dict[str, Any]:
        own = "prompt", "paired", "pair_order", "depth", "columns"
        lengths = {"max_tokens": self.layout.max_tokens, "long": self.layout.long}
        return {name: getattr(self, name) for name in own} | lengths

    def read(self, source: Source, reading: Reading, *, labels: bool = False) -> Iterable[Text]:
        return read_texts(
            source, reading, labels=labels, paired=self.paired, remembered=self.columns
        )

    @abstractmethod
    def targets(self, texts: Sequence[Text], reading: Reading) -> Sequence[float]:
        """Return what each text's label stands for."""

    def encode_labelled(self, source: Source, reading: Reading) -> list[EncodedText]:
        texts = usable(list(self.read(source, reading, labels=True)), reading, source)
        return self.encode(with_targets(texts, self.targets(texts, reading)))

    def encode_one(self, item: Text) -> EncodedText:
        if not any(item.parts):
            notify("Rows with no text keep their places, and get no prediction.")
            return EncodedText([], item)
        parts = [self._tokens(part) for part in item.parts]
        self._tally["long"] += sum(map(len, parts)) > self.layout.room(len(parts))
        trees = self.layout.trees(parts)
        if len(parts) == 2 and self.pair_order == "both":
            trees += self.layout.trees(parts[::-1])
        return EncodedText(trees, item)

    def outputs(self, examples: Sequence[EncodedText]) -> tuple[list[Tensor], Losses]:
        trees = [tree for example in examples for tree in example.trees]
        states, losses = self._states(trees, [np.array([tree.size - 1]) for tree in trees])
        each = self.head(states).split([len(example.trees) for example in examples])
        return [sequences.mean(dim=0) for sequences in each], losses

    def totals(self, examples: Sequence[EncodedText]) -> dict[str, float]:
        return {"loss": len(examples), "lm_loss": sum(len(it.trees) for it in examples)}


def worst_mistakes(badness: Tensor, examples: Sequence[EncodedText]) -> dict[int, dict[str, Any]]:
    """Return, by index, the place and text of the examples with the highest positive badness."""
    worst = badness.argsort(descending=True, stable=True)[:_MISTAKES_SHOWN].tolist()
    texts = {index: examples[index].text for index in worst if badness[index] > 0}
    return {
        index: {"where": text.record.where, "text": _opening(" / ".join(text.parts))}
        for index, text in texts.items()
    }


def _opening(text: str) -> str:
    return text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "..."


def _or_end(ids: Ids, tokenizer: Tokenizer) -> Ids:
    return ids if len(ids) else np.array([tokenizer.end])
