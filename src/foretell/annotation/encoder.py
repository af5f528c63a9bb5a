"""The frozen encoder, which reads each text once.

Shapes: U units that get an answer (a whole text is one, and otherwise each word), W width.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from foretell.annotation.rows import Task
from foretell.data.tag.records import Tagged
from foretell.data.tag.words import Offsets, split_words
from foretell.files.tables import Record
from foretell.models.backbone import Backbone
from foretell.nn.batch import inference_tokens
from foretell.tasks.tag.model import Tagging
from foretell.tokens.tree import micro_batches

_MAX_TOKENS, _MAX_WORDS = 256, 512  # the opening of a text that is read, for classes and entities
_MAX_CHARACTERS = 10_000
_TAGGER_DEPTH = 2 / 3  # of the layers, where a word's type is clearest
_OVERLAP = 16


class Encoder:
    def __init__(self, backbone: Backbone, task: Task) -> None:
        self._backbone, self._tagger = backbone, None
        self.states: dict[str, Tensor] = {}  # [U, W] by text, in half precision
        backbone.transformer.eval()
        if task == "tag":
            self._tagger = Tagging(
                replace(backbone, depth=max(1, round(backbone.depth * _TAGGER_DEPTH))),
                labels=["B-entity", "I-entity", "O"],
                per="word",
                look_ahead=not backbone.is_encoder,
                overlap=min(_OVERLAP, backbone.transformer.config.context // 4),
                from_spans=True,
            )

    def shrink(self) -> None:
        """Give up the weights that reading does not need. The model is then of no other use."""
        self._backbone.halve_tables()
        if self._tagger:
            del self._backbone.transformer.blocks[self._tagger.backbone.depth :]

    def read(self, texts: Sequence[str]) -> None:
        if not (new := [text for text in dict.fromkeys(texts) if text not in self.states]):
            return
        with torch.no_grad():
            found = _word_states(self._tagger, new) if self._tagger else self._text_states(new)
        # In one block, since many small tensors that stay would keep the heap from shrinking.
        kept = torch.cat([states for _, states in found]).half().cpu()
        by_text = kept.split([len(states) for _, states in found])
        self.states.update(zip((new[index] for index, _ in found), by_text, strict=True))

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """Return one for each text that has been read [N, W]."""
        states = [self.states[text] for text in texts]
        if self._tagger:
            return torch.stack([words.mean(dim=0) for words in states]).float()
        return torch.cat(states).float()

    def _text_states(self, texts: list[str]) -> list[tuple[int, Tensor]]:
        backbone, found = self._backbone, list[tuple[int, Tensor]]()
        room = backbone.template.room(int(min(_MAX_TOKENS, backbone.transformer.config.context)))
        encoded = (backbone.tokenizer.encode(text[:_MAX_CHARACTERS]) for text in texts)
        trees = [backbone.template.join(ids[:room]) for ids in encoded]
        for batch in micro_batches(trees, inference_tokens(backbone.transformer.device)):
            states, _ = backbone.pooled([trees[index] for index in batch])
            found += zip(batch, states[:, None], strict=True)
        return found


def words_read(text: str) -> Offsets:
    return split_words(text[:_MAX_CHARACTERS])[:_MAX_WORDS]


def _word_states(tagger: Tagging, texts: list[str]) -> list[tuple[int, Tensor]]:
    items = []
    for text in texts:
        offsets = words_read(text) or [(0, 0)]
        words = [text[start:end] for start, end in offsets]
        items.append(Tagged("word", words, [], Record("", {}, {}), text, offsets, from_spans=True))
    return list(tagger.head_inputs(tagger.encode_quietly(items)))
