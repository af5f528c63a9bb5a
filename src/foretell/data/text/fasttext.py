"""fastText's layout: a text on each line, with each of its labels as a word like __label__spam."""

import re
from collections.abc import Iterator
from typing import Any

from foretell.errors import InputError
from foretell.files.text import TextFile

_LABEL = re.compile(r"(?<![^\s,;|])__label__(\S+?)(?=[,;|]?(?:\s|$)|[,;|]__label__)[\s,;|]*")


def is_fasttext(file: TextFile) -> bool:
    return any(word.startswith("__label__") for word in next(file.lines(), "").split())


def fasttext_rows(file: TextFile) -> Iterator[tuple[str, dict[str, Any]]]:
    open_quote = ""  # the last line's place, if its text opened a quotation and did not close it
    for number, line in enumerate(file.all_lines(), 1):
        if not line.strip():
            continue
        where = f"{file.path} line {number}"
        labels, text = _LABEL.findall(line), _LABEL.sub("", line).strip()
        if open_quote and not labels:
            raise InputError(
                f"{open_quote} starts a quoted text of several lines, but fastText's layout has "
                'one line for each. If a tab follows each label, add --delimiter "tab" --no-header '
                "--text-column 2 --label-column 1."
            )
        if joined := next((label for label in labels if re.search("[,;|]", label)), None):
            raise InputError(
                f"{where} has the label {joined[:80]!r}, but in fastText's layout only a space "
                "ends a label. Put one after each, as in: __label__billing __label__urgent My text."
            )
        open_quote = where if text.startswith('"') and text.count('"') % 2 else ""
        yield where, {"text": text, "label": labels if len(labels) > 1 else "".join(labels)}
