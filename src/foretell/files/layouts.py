"""Layouts that people bring and that Foretell does not read: each is named, with the way out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from foretell.errors import InputError

FENCE = "is a Markdown code fence. Delete the lines that start with ```, and any text outside them."
BACKSLASHES = (
    'The file has a backslash before a quotation mark, as Spark writes: replace each \\" with "".'
)


@contextmanager
def instead_of(flag: str, remedy: str) -> Iterator[None]:
    """Column flags describe the labelled data, so they cannot find a column that another lacks."""
    try:
        yield
    except InputError as error:
        problem, advice, _ = str(error).partition(f" Set {flag}.")
        if not advice:
            raise
        raise InputError(f"{problem} {remedy}") from None


def refuse_other_format(path: Path) -> None:
    if path.suffix.lower() in (".yml", ".yaml"):
        raise InputError(
            f"{path} is YAML, as Rasa's intents are. Convert it to a CSV file with a row for each "
            "example, and the columns text and label."
        )
    if next(path.rglob("*.ann"), None) or (path.name and path.with_suffix(".ann").is_file()):
        raise InputError(
            f"{path} has brat's standoff annotations. Convert each .txt and .ann pair to a line of "
            'JSON: {"text": "Ask Omar", "spans": [{"start": 4, "end": 8, "label": "person"}]}.'
        )


def refuse_other_lines(path: Path, lines: list[str]) -> None:
    """Look for a label at either end of the lines, where no usual delimiter sets it apart."""
    for mark, label in [*product("@#~^", (2, 1)), (" ", 1)]:
        rows = [line.split(mark, 1) if label == 1 else line.rsplit(mark, 1) for line in lines]
        labels = [row[label - 1].strip() for row in rows if len(row) > 1]
        repeats = len(labels) == len(rows) > len(set(labels)) > 1
        if repeats and not re.search(r"[\s,;|]", "".join(labels)):
            flags = f"--no-header --text-column {3 - label} --label-column {label}"
            raise InputError(
                f"{path} has {mark} between text and label. Add --delimiter '{mark}' {flags}."
                if mark != " "
                else f"{path} has no header. If each line's first word is its label, as in TREC, "
                f"put a tab after it (perl -pe 's/ /\\t/' OLD > NEW.tsv), and add {flags}."
            )
