"""What each token of a text attends to, and the files that show it.

Shapes: N layers, H heads, T tokens, counting the start token.
"""

import html
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from foretell.errors import InputError
from foretell.files.destinations import check_new_file, new_file
from foretell.models.backbone import Backbone
from foretell.progress import notify, warn
from foretell.reports.labels import END, START, token_texts
from foretell.reports.maps import Maps, Weights
from foretell.reports.pages import render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_TOKENS = 1024  # with the start token; 30 layers of 9 heads then hold 1.1 GB of weights
_MOST_CHARACTERS = 100 * MOST_TOKENS  # a longer text is refused without being tokenised to its end
SUFFIXES = (".png", ".svg", ".pdf", ".html", ".npz")


@dataclass(frozen=True, eq=False, repr=False)
class Attention:
    """A model's attention over one text. In a notebook it shows as an interactive page.

    Attributes:
        weights: [layers, heads, query, key]. Each query's row sums to 1.
        tokens: The text of each token. The first stands for the model's start token, and an
            encoder's last for its end token.
    """

    weights: Weights
    tokens: list[str]

    def plot(self, layer: int | None = None, head: int | None = None) -> "Figure":
        """Return heat maps of every layer and head, or of those given, counted from 0."""
        from foretell.reports.heatmaps import draw  # matplotlib is slow to import

        return draw(Maps.select(self.weights, self.tokens, layer, head))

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
                    file.write(render("attention.html", maps=maps).encode())
                case suffix:
                    self.plot(layer, head).savefig(file, format=suffix[1:], dpi="figure")

    def __repr__(self) -> str:
        layers, heads, tokens, _ = self.weights.shape
        return f"Attention({layers=}, {heads=}, {tokens=})"

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles and names apart from the notebook's and each other's."""
        page = render("attention.html", maps=Maps.select(self.weights, self.tokens))
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe title="Attention" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


@torch.inference_mode()
def attention_of(
    backbone: Backbone, text: str, *, first: int | None = None, shorten: bool = False
) -> Attention:
    """Have the model read the text in its template, or just the text's `first` tokens.

    A text that does not fit is refused, unless we may `shorten` it.
    """
    if not isinstance(text, str):
        raise InputError(f"Attention is shown for one string, not for a {type(text).__name__}.")
    config, tokenizer, template = backbone.transformer.config, backbone.tokenizer, backbone.template
    ids, spans = tokenizer.encode_with_spans(text[:_MOST_CHARACTERS])
    ids, tokens = ids[:first], token_texts(text, spans)[:first]
    room = template.room(min(config.context, MOST_TOKENS))
    if shorten and len(ids) > room and len(text) <= _MOST_CHARACTERS:
        warn(f"This model reads only the first {room:,} of the text's {len(ids):,} tokens.")
        ids, tokens = ids[:room], tokens[:room]
    if len(ids) > room or len(text) > _MOST_CHARACTERS:
        size = f"{len(text):,} characters" if text[_MOST_CHARACTERS:] else f"{len(ids):,} tokens"
        limit = "this model reads" if config.context < MOST_TOKENS else "attention is shown for"
        raise InputError(
            f"The text has {size}, and {limit} at most {room:,} tokens after the start token. "
            "Give a shorter text."
        )
    if len(ids) == 0:
        raise InputError("The text is empty. Give a few words for the model to read.")
    if unknown := tokenizer.count_unknown(ids):
        notify(f"{unknown:,} characters of the text are not in the model's vocabulary.")

    layers: list[torch.Tensor] = []  # N of [1, H, T, T]
    backbone.transformer.eval()(backbone.pack([template.join(ids)]), weights=layers)
    tokens = [START] * len(template.start) + tokens + [END] * len(template.end)
    return Attention(torch.cat(layers).float().cpu().numpy(), tokens)
