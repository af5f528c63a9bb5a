"""A first run that needs no network and no data."""

from itertools import count
from pathlib import Path

import foretell
from foretell.cli.printing import print_text

_TIME = "45s"
_PROMPT = "The value of "


def demo(*, out: Path | None = None) -> None:
    """Train a character model on Python's own help text, and sample from it. Takes a minute.

    Args:
        out: The folder for the run. By default runs/demo, or the next free runs/demo-N.
    """
    from pydoc_data.topics import topics

    folders = (Path("runs", f"demo-{number}" if number > 1 else "demo") for number in count(1))
    out = out or next(folder for folder in folders if not folder.exists())
    # Topics quote one another. A paragraph seen twice would leak into the validation text.
    paragraphs = dict.fromkeys(part for text in topics.values() for part in text.split("\n\n"))
    model = foretell.train("lm", ["\n\n".join(paragraphs)], out=out, time=_TIME)
    valid = (model.summary or {})["valid"]
    print(f"Perplexity on held-out text: {valid['perplexity']:.2f} per character\n\nA sample:\n")
    print_text(model.generate(_PROMPT, max_tokens=400, temperature=0.7, seed=0))
    print(f'\nFor more: foretell generate "{out}" "{_PROMPT}"')
