"""Attention as a grid of labelled heat maps. Lengths are in inches.

The layout is worked out here, since matplotlib's own takes many seconds over hundreds of maps.
"""

import io
import itertools
import math

import matplotlib.style
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from foretell.reports.fonts import fonts_for
from foretell.reports.labels import visible
from foretell.reports.maps import COLOURS, Maps, Weights

_POINTS = 8  # the size of a token's label
_LINE = 0.12  # the least room for one
_LONGEST_LABEL = 20  # characters
_GRID_WIDTH, _GRID_AREA = 15.0, 1600.0
_GAP, _MARGIN, _KEY = 0.32, 0.45, 1.0  # between maps, around the grid, and for the colour bar


class NotebookFigure(Figure):
    """Jupyter shows a plain Figure only after pyplot has been used."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


@matplotlib.style.context("default")  # the layout counts on it; the user's style is put back
def draw(maps: Maps) -> Figure:
    """Give each layer a row and each head a column. A single row or column is wrapped."""
    size, count = len(maps.tokens), len(maps.layers) * len(maps.heads)
    columns = len(maps.heads)
    if count in (len(maps.layers), len(maps.heads)):
        columns = count if count <= 4 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    side, dpi = _side(size, count, columns), 120 if count <= 36 else 90
    places, labels, font = _labels(maps.tokens, side)
    sizes = (text_to_path.get_text_width_height_descent(label, font, False) for label in labels)
    widest = max(size[0] for size in sizes)
    edge = widest / 72 + _MARGIN

    width, height = (edge + cells * (side + _GAP) for cells in (columns, rows))
    width += _KEY
    figure = NotebookFigure(figsize=(width, height), dpi=dpi)

    def box(left: float, top: float, wide: float, tall: float) -> tuple[float, float, float, float]:
        return left / width, 1 - (top + tall) / height, wide / width, tall / height

    colours, scale = LinearSegmentedColormap.from_list("weight", COLOURS), PowerNorm(0.5, 0, 1)
    panels = itertools.product(enumerate(maps.layers), enumerate(maps.heads))
    for index, ((layer_index, layer), (head_index, head)) in enumerate(panels):
        row, column = divmod(index, columns)
        left, top = edge + column * (side + _GAP), _GAP + row * (side + _GAP)
        axes = figure.add_axes(box(left, top, side, side), xticks=[], yticks=[], frame_on=False)
        cells = _shrunk(maps.weights[layer_index, head_index], int(side * dpi))
        extent = -0.5, size - 0.5, size - 0.5, -0.5
        image = axes.imshow(cells, colours, scale, extent=extent, interpolation="none")
        axes.set_title(f"layer {layer}, head {head}", size=9, pad=4, y=1)
        axes.tick_params(length=2, pad=2, color="0.6")
        if column == 0:
            axes.set_yticks(places, labels, font=font, parse_math=False)
            axes.set_ylabel("query", size=9, color="0.4")
        if index + columns >= count:
            axes.set_xticks(places, labels, font=font, parse_math=False, rotation=90)
            axes.set_xlabel("key", size=9, color="0.4")

    key = figure.add_axes(box(width - _KEY, _GAP, 0.14, min(side, 3.0)))
    figure.colorbar(image, key, ticks=[0, 0.05, 0.25, 0.5, 1], format="%g", label="weight")
    key.tick_params(labelsize=_POINTS)
    key.set_frame_on(False)
    return figure


def _side(tokens: int, count: int, columns: int) -> float:
    """Size each map so that the grid fits a screen, or outgrows one to label every token."""
    roomy = max(tokens * 0.17, 3.6 / columns)
    fitting = max(1.3, min(roomy, _GRID_WIDTH / columns))
    labelled = tokens * _LINE
    affordable = labelled <= _GRID_WIDTH and count * labelled**2 <= _GRID_AREA
    return max(fitting, labelled) if affordable else fitting


def _labels(tokens: list[str], side: float) -> tuple[range, list[str], FontProperties]:
    """Label every token if there is room. If not, label some, and say where each one stands."""
    step = math.ceil(len(tokens) * _LINE / side)
    places = range(0, len(tokens), step)
    families, lacking = fonts_for("".join(tokens))
    labels = [_shortened(visible(tokens[place], lacking)) for place in places]
    if step > 1:
        labels = [f"{label}  {place}" for label, place in zip(labels, places, strict=True)]
    return places, labels, FontProperties(family=families, size=_POINTS)


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 1] + "…"


def _shrunk(weights: Weights, pixels: int) -> Weights:
    """Where cells share a pixel, keep the largest weight: a mean would wash out thin lines."""
    if len(weights) <= pixels:
        return weights
    starts = np.arange(pixels) * len(weights) // pixels
    return np.maximum.reduceat(np.maximum.reduceat(weights, starts, axis=1), starts, axis=0)
