"""A first run that needs no network and no data."""

import re
from itertools import count
from pathlib import Path

import foretell
from foretell.cli.printing import print_text

_TIME, _COUNTING_STEPS = "35s", 600
_PROMPT = "The value of "
_LINE, _LINES = "i like movies a lot ", 6000


def demo(*, out: Path | None = None) -> None:
    """Train two small models on Python's own help text: one writes, one counts. Takes a minute.

    Args:
        out: The folder for the run. By default runs/demo, or the next free runs/demo-N.
    """
    from pydoc_data.topics import topics

    folders = (Path("runs", f"demo-{number}" if number > 1 else "demo") for number in count(1))
    out = out or next(folder for folder in folders if not folder.exists())
    # Topics quote one another. A paragraph seen twice would leak into the validation text.
    paragraphs = dict.fromkeys(part for text in topics.values() for part in text.split("\n\n"))
    text = "\n\n".join(paragraphs)
    _write(text, out)
    _count_letters(text, out / "letters")
    print_text(f'\nFor more: foretell generate "{out}" "{_PROMPT}"')
    print_text(f"Curves and attention: {out / 'letters' / 'report.html'} and {out / 'report.html'}")


def _write(text: str, out: Path) -> None:
    model = foretell.train("lm", [text], out=out, time=_TIME)
    valid = (model.summary or {})["valid"]
    print(f"Perplexity on held-out text: {valid['perplexity']:.2f} per character\n\nA sample:\n")
    print_text(model.generate(_PROMPT, max_tokens=400, temperature=0.7, seed=0))


def _count_letters(text: str, out: Path) -> None:
    letters = re.sub("[^a-z]+", " ", text.lower())
    lines = list(dict.fromkeys(re.findall(f".{{{len(_LINE)}}}", letters)))[:_LINES]
    records = [{"text": line, "labels": _earlier_copies(line)} for line in lines]
    model = foretell.train(
        "tag", records, out=out, layers=1, width=64, steps=_COUNTING_STEPS, lr=0.02
    )
    accuracy = (model.summary or {})["valid"]["accuracy"]
    print(
        f"\nCounting each letter's earlier copies, up to 2: {accuracy:.2%} right on held-out lines"
    )
    (labels,) = model.predict_labels([_LINE])
    print(f"\n{_LINE}\n{''.join(labels)}")


def _earlier_copies(line: str) -> str:
    return "".join(str(min(2, line[:index].count(letter))) for index, letter in enumerate(line))
