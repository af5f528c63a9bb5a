"""The commands that make and improve the training data of a classifier or a tagger."""

from pathlib import Path
from typing import Any

import foretell
from foretell.cli.flags import Json, flags
from foretell.cli.printing import print_json, print_table
from foretell.options.calls import Label, Review, Suggest

_ROWS_PRINTED, _CHARACTERS_PRINTED = 20, 80


@flags(Label)
def label(unlabelled: Path, /, **options: Any) -> None:
    """Label texts in a page that picks the most useful ones first.

    It needs no classes to start with. Run it again to go on where you stopped.

    Args:
        unlabelled: A table, a folder of files, or a text file with one text on each line.
    """
    foretell.label(unlabelled, **options)


@flags(Review)
def review(data: list[Path], /, *, json: Json = False, **options: Any) -> None:
    """Find the labels that are likeliest to be wrong.

    --out gets all of the rows, most doubtful first, to correct and train on.

    Args:
        data: One or more files of labelled texts or entities, as for train.
    """
    rows = foretell.review(data, **options)
    if json:
        print_json(rows)
        return
    # A row that ties with a copy of its text is in doubt even if the probe takes its side.
    doubtful = [row for row in rows if row["suggested"] != row["label"] or row["score"] == 1]
    table = [
        [str(row["row"]), row["score"], *_names(row["label"], row["suggested"]), _opening(row)]
        for row in doubtful[:_ROWS_PRINTED]
    ]
    if not table:
        print("No label looks wrong.")
        return
    print_table([["row", "score", "label", "suggested", "text"], *table])
    if more := len(doubtful) - len(table):
        print(f"... and {more:,} more. --out and --json give every row.")


@flags(Suggest)
def suggest(model: str, unlabelled: Path, /, *, json: Json = False, **options: Any) -> None:
    """Pick the rows that are most worth labelling next.

    --out gets those rows, with empty labels and the model's label in a column of its own. Fill in
    the labels, and train on your training data and that file together.

    Args:
        model: The run of a classifier or an entity tagger, or with no labels yet, an encoder.
        unlabelled: A table, a folder of files, or a text file with one text on each line.
    """
    rows = foretell.suggest(model, unlabelled, **options)
    if json:
        print_json(rows)
    elif "out" not in options:
        print_table([["row", "text"], *([str(row["row"]), _opening(row)] for row in rows)])


def _names(*labels: Any) -> list[str]:
    """Of entities, show only those on which the two sides differ."""

    def named(label: Any, other: Any) -> str:
        if isinstance(label, str):
            return label
        names = []
        for part in label:
            if isinstance(part, str):
                names.append(part)
            elif part not in other:
                names.append(f"{part['text']} ({part['label']})")
        return ", ".join(names) or "none"

    return list(map(named, labels, labels[::-1]))


def _opening(row: dict[str, str]) -> str:
    text = row["text"]
    return text if len(text) <= _CHARACTERS_PRINTED else text[:_CHARACTERS_PRINTED] + "..."
