"""What each token of a text attends to, and the files that show it.

Shapes: N layers, H heads, T tokens, counting the start token.
"""

import html
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import torch

from foretell.checkpoints.folder import Checkpoint
from foretell.data.text.records import tidied
from foretell.errors import InputError
from foretell.files.destinations import check_new_file, new_file
from foretell.models.backbone import Backbone
from foretell.options.wording import in_python
from foretell.progress import warn
from foretell.reports.labels import END, SEPARATOR, START, token_texts
from foretell.reports.maps import Maps, Weights
from foretell.reports.pages import render
from foretell.tasks.spec import restored
from foretell.tasks.text.model import TextModel
from foretell.tokens.ragged import Ids
from foretell.tokens.tree import Tree

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TOKENS = 1024  # with the start token; 30 layers of 9 heads then hold 1.1 GB of weights
_MAX_CHARACTERS = 100 * MAX_TOKENS  # a longer text is refused without being tokenised to its end
SUFFIXES = (".png", ".svg", ".pdf", ".html", ".npz")


@dataclass(frozen=True, eq=False, repr=False)
class Attention:
    """A model's attention over one text. In a notebook it shows as an interactive page.

    Attributes:
        weights: [layers, heads, query, key]. Each query's row sums to 1.
        tokens: The text of each token. The first stands for the model's start token, and an
            encoder's last for its end token. A classifier's include its prompt.
        note: What was left out of the text or read as unknown, and how the text was split.
        model: The model's name, which heads the page.
    """

    weights: Weights
    tokens: list[str]
    note: str = ""
    model: str = ""

    @in_python()
    def plot(self, layer: int | None = None, head: int | None = None) -> "Figure":
        """Return heat maps of every layer and head, or of those given, counted from 0."""
        from foretell.reports.heatmaps import draw  # matplotlib is slow to import

        return draw(Maps.select(self.weights, self.tokens, layer, head))

    @in_python()
    def save(
        self, path: str | os.PathLike[str], layer: int | None = None, head: int | None = None
    ) -> None:
        """Write a new .png, .svg, .pdf, .html or .npz file. `layer` and `head` are as in `plot`."""
        path = check_new_file(path, SUFFIXES)
        maps = Maps.select(self.weights, self.tokens, layer, head)
        with new_file(path, "b") as file:
            match path.suffix.lower():
                case ".npz":
                    np.savez(file, **maps._asdict())
                case ".html":
                    file.write(render("attention.html", maps=maps, about=self).encode())
                case suffix:
                    self.plot(layer, head).savefig(file, format=suffix[1:], dpi="figure")

    def __repr__(self) -> str:
        layers, heads, tokens, _ = self.weights.shape
        return f"Attention({layers=}, {heads=}, {tokens=})"

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles and names apart from the notebook's and each other's."""
        page = render("attention.html", maps=Maps.select(self.weights, self.tokens), about=self)
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe title="Attention" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def attention_in(
    checkpoint: Checkpoint, text: str, pair: str | None = None, *, first: int | None = None
) -> Attention:
    """Have a run read a text as it does to predict, or just the text's `first` tokens."""
    if not checkpoint.backbone.depth:
        raise InputError("A tiny student has no attention. To see its reasons, predict --explain.")
    texts = [text] if pair is None else [text, pair]
    for given in texts:
        if not isinstance(given, str):
            raise InputError(
                f"Attention is shown for one string, not for a {type(given).__name__}."
            )
    if pair is not None and not checkpoint.task_settings.get("paired"):
        raise InputError("--pair needs a model that was trained on pairs. Leave it out.")
    if checkpoint.task in ("classify", "regress"):
        return _as_classified(restored(checkpoint), texts, first)
    return attention_of(checkpoint.backbone, text, first=first)


def attention_of(backbone: Backbone, text: str, *, first: int | None = None) -> Attention:
    """Have the model read the text in its template, or just the text's `first` tokens."""
    if not isinstance(text, str):
        raise InputError(f"Attention is shown for one string, not for a {type(text).__name__}.")
    config, tokenizer, template = backbone.transformer.config, backbone.tokenizer, backbone.template
    ids, spans = tokenizer.encode_with_spans(text[:_MAX_CHARACTERS])
    ids, tokens = ids[:first], token_texts(text, spans)[:first]
    room = template.room(min(config.context, MAX_TOKENS))
    is_cut = len(text) > _MAX_CHARACTERS
    if len(ids) > room or is_cut:
        size = f"{len(text):,} characters" if is_cut else f"{len(ids):,} tokens"
        limit = "this model reads" if config.context < MAX_TOKENS else "attention is shown for"
        raise InputError(
            f"The text has {size}, and {limit} at most {room:,} tokens after the start token. "
            "Give a shorter text."
        )
    if len(ids) == 0:
        raise InputError("The text is empty. Give a few words for the model to read.")
    tokens = [START] * len(template.start) + tokens + [END] * len(template.end)
    return _attention(backbone, [template.join(ids)], tokens, [], quiet=bool(first))


def _as_classified(model: TextModel, texts: list[str], first: int | None) -> Attention:
    """Windows, and the two orders of a pair, stand one after another."""
    texts = [tidied(text) for text in texts]
    if first:
        spans = [model.backbone.tokenizer.encode_with_spans(text).spans for text in texts]
        ends = [offsets[:first, 1].max(initial=0) for offsets in spans]
        texts = [text[:end] for text, end in zip(texts, ends, strict=True)]
    long = model.codec.settings.long
    trees, places, spans = model.codec.trace(texts)
    own = list(chain.from_iterable(map(token_texts, texts, spans)))
    if not own:
        raise InputError("The text is empty. Give a few words for the model to read.")
    totals = np.cumsum([tree.size for tree in trees])
    fitting = int(np.searchsorted(totals, MAX_TOKENS, side="right"))
    if not fitting:
        raise InputError(
            f"The model reads {trees[0].size:,} tokens at once here, and attention is shown for at "
            f"most {MAX_TOKENS:,}. Give a shorter text."
        )
    notes, read = [], np.count_nonzero(np.unique(np.concatenate(places)) >= 0)
    if model.codec.settings.paired and len(texts) == 1:
        notes.append("This model was trained on pairs. Give the second text with --pair.")
    if read < len(own):
        notes.append(f"This model reads only {read:,} of {len(own):,} tokens (--long {long}).")
    if len(trees) > 1:
        shown = f"The first {fitting:,}" if fitting < len(trees) else "All"
        notes.append(f"The model averages {len(trees):,} sequences. {shown} are shown, in turn.")
    tokens = [
        label
        for tree, indices in zip(trees[:fitting], places, strict=False)
        for label in _labels(model, tree, indices, own)
    ]
    return _attention(model.backbone, trees[:fitting], tokens, notes, quiet=bool(first))


def _labels(model: TextModel, tree: Tree, places: Ids, own: list[str]) -> list[str]:
    """Name a sequence's tokens: the texts' `own`, and around them those of the template."""
    template, tokenizer = model.codec.template, model.backbone.tokenizer

    def named(ids: Sequence[int], role: str) -> list[str]:
        is_text = not model.backbone.is_encoder  # a decoder has a line break, and a prompt
        if not is_text:
            return [role] * len(ids)
        return [role if token == tokenizer.end else tokenizer.decode([token]) for token in ids]

    end = named(template.end, END)
    between = iter([START] * len(template.start) + named(template.separator, SEPARATOR))
    indices = places[: tree.size - len(end)]
    return [own[index] if index >= 0 else next(between) for index in indices] + end


@torch.inference_mode()
def _attention(
    backbone: Backbone, trees: Sequence[Tree], tokens: list[str], notes: list[str], *, quiet: bool
) -> Attention:
    """No sequence sees another. The `notes` are also a warning, unless `quiet`."""
    if unknown := sum(backbone.tokenizer.count_unknown(np.asarray(tree.trunk)) for tree in trees):
        notes = [*notes, f"{unknown:,} characters of the text are not in the model's vocabulary."]
    if notes and not quiet:
        warn(" ".join(notes))
    transformer, size, start = backbone.transformer.eval(), sum(tree.size for tree in trees), 0
    # A decoder is still a language model above its head, so those layers are shown too.
    depth = backbone.depth if backbone.is_encoder else len(transformer.blocks)
    weights = np.zeros((depth, transformer.config.heads, size, size), np.float32)
    for tree in trees:
        layers: list[torch.Tensor] = []  # N of [1, H, T, T]
        batch, own = backbone.pack([tree]), slice(start, start + tree.size)
        start += tree.size
        transformer.run(range(depth), transformer.embed(batch), batch, weights=layers)
        for layer, found in zip(weights, layers, strict=True):
            layer[:, own, own] = found[0].float().cpu().numpy()
    return Attention(weights, tokens, " ".join(notes))
