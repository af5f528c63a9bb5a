"""Train the course's models, print the tables of docs/attention.md and redraw the figures."""

import math
import sys
from argparse import Namespace
from collections import Counter
from pathlib import Path

import harness
import torch
from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "course"))

from letter_counting import LINE_LENGTH, count_letters, make_examples  # noqa: E402
from transformer import (  # noqa: E402
    LetterCountingExample,
    Transformer,
    decode,
    draw_attention,
    train_classifier,
)
from transformer_lm import START, index_text, train_lm  # noqa: E402
from utils import alphabet_index, read_lines  # noqa: E402

LINE = "i like movies a lot "
RUNS = {  # task, layers, no positions
    "BEFORE": ("BEFORE", 1, False),
    "BEFOREAFTER": ("BEFOREAFTER", 1, False),
    "BEFORE, no positions": ("BEFORE", 1, True),
    "BEFOREAFTER, no positions": ("BEFOREAFTER", 1, True),
    "AFTER": ("AFTER", 1, False),
    "BEFORE, 3 layers": ("BEFORE", 3, False),
    "BEFORE, 4 layers": ("BEFORE", 4, False),
}
FIGURES = {
    "one-layer": ["BEFORE", "BEFOREAFTER"],
    "no-positions": ["BEFORE, no positions", "BEFOREAFTER, no positions"],
    "four-layers": ["BEFORE, 4 layers"],
}


def labelled(lines: list[str], task: str) -> list[LetterCountingExample]:
    if task != "AFTER":
        return make_examples(lines, task)
    later = (count_letters(line[::-1], "BEFORE")[::-1].copy() for line in lines)
    index = alphabet_index()
    return [LetterCountingExample(*pair, index) for pair in zip(lines, later, strict=True)]


def best_without_positions(lines: list[str]) -> float:
    """A letter's n copies must share one answer, where BEFORE wants 0, 1 and n - 2 twos."""
    right = sum(max(1, copies - 2) for line in lines for copies in Counter(line).values())
    return right / sum(map(len, lines))


@torch.no_grad()
def print_where_attention_goes(model: Transformer, dev: list[LetterCountingExample]) -> None:
    lines = torch.stack([example.input_tensor for example in dev])  # [lines, L]
    same = lines[:, :, None] == lines[:, None, :]  # [lines, query, key]
    earlier, later = same.tril(-1), same.triu(1)
    itself = same & ~earlier & ~later
    places = {"earlier copies": earlier, "itself": itself, "later copies": later, "others": ~same}
    middle = earlier.any(dim=-1) & later.any(dim=-1)  # the queries that have all four to look at
    for layer, attention in enumerate(model(lines)[1]):
        shares = {name: (attention * at).sum(dim=-1)[middle].mean() for name, at in places.items()}
        print(
            f"  layer {layer}:", ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        )


@torch.no_grad()
def draw(path: Path, models: dict[str, Transformer]) -> None:
    indices = make_examples([LINE], "BEFORE")[0].input_tensor
    panels = {
        name if len(model.layers) == 1 else f"{name}: layer {layer}": attention
        for name, model in models.items()
        for layer, attention in enumerate(model(indices)[1])
    }
    rows = len(panels) // 2
    figure = Figure(figsize=(9.6, 4.4 * rows), layout="constrained")
    for axes, (title, attention) in zip(figure.subplots(rows, 2).flat, panels.items(), strict=True):
        figure.colorbar(draw_attention(axes, LINE, attention), shrink=0.8)
        axes.set_title(title)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90, bbox_inches="tight")


@torch.no_grad()
def draw_causal(path: Path, network: torch.nn.Module) -> None:
    chunk = START + "i like movies a"
    _, maps = network(index_text(chunk, alphabet_index()))
    figure = Figure(figsize=(3.6 * len(maps), 3.7), layout="constrained")
    for layer, axes in enumerate(figure.subplots(1, len(maps))):
        (image := draw_attention(axes, chunk, maps[layer])).set_clim(0, 1)
        axes.set_title(f"Layer {layer}")
    figure.colorbar(image, ax=figure.axes, shrink=0.8)
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main() -> None:
    folder = harness.parser(__doc__).parse_args().data / "course"
    train = read_lines(folder / "lettercounting-train.txt", LINE_LENGTH)
    dev = read_lines(folder / "lettercounting-dev.txt", LINE_LENGTH)
    torch.set_num_threads(1)  # so that the rounding does not depend on the number of cores
    models = {}
    for name, (task, layers, no_positions) in RUNS.items():
        options = Namespace(layers=layers, no_positions=no_positions)
        examples = labelled(dev, task)
        models[name] = train_classifier(options, labelled(train, task), examples)
        print(name, end=". ")
        decode(models[name], examples)
        print_where_attention_goes(models[name], examples)
    print(f"The most that BEFORE allows without positions: {best_without_positions(dev):.2%}")
    for stem, names in FIGURES.items():
        draw(ROOT / "docs" / "figures" / f"{stem}.png", {name: models[name] for name in names})
    (text,) = read_lines(folder / "text8-100k.txt")
    language_model = train_lm(Namespace(time=math.inf), text, "", alphabet_index())
    draw_causal(ROOT / "docs" / "figures" / "causal.png", language_model.network)


if __name__ == "__main__":
    main()
