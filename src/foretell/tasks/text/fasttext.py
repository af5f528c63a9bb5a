"""fastText's layout: a text on each line, with each of its labels as a word like __label__spam."""

import re
from collections.abc import Iterator
from typing import Any

from foretell.files.text import TextFile

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def is_fasttext(file: TextFile) -> bool:
    return bool(_LABEL.search(next(file.lines(), "")))


def fasttext_rows(file: TextFile) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(file.all_lines(), 1):
        if line.strip():
            labels = _LABEL.findall(line)
            label = labels if labels[1:] else "".join(labels)
            yield (
                f"{file.path} line {number}",
                {"text": _LABEL.sub("", line).strip(), "label": label},
            )
