"""The commands that improve a classifier's training data."""

from dataclasses import asdict
from pathlib import Path

from foretell.cli.flags import DeviceFlag, JsonFlag, ReadingFlags
from foretell.cli.printing import print_json, print_table
from foretell.options import Reading

_ROWS_PRINTED, _CHARACTERS_PRINTED = 20, 80


def review(
    data: Path,
    /,
    *,
    base: str | None = None,
    out: Path | None = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    reading: ReadingFlags = Reading(),
) -> None:
    """Find the labels that are likeliest to be wrong.

    Args:
        data: Labelled texts, as for train classify.
        base: The model that reads them. By default the one that training would choose.
        out: A new .csv, .tsv, .jsonl or .json file for all of the rows, most doubtful first, to
            correct and train on.
    """
    from foretell.api import labels

    rows = labels.review(data, base=base, out=out, device=device, **asdict(reading))
    if json:
        print_json(rows)
        return
    # A row that ties with a copy of its text is in doubt even if the probe takes its side.
    doubtful = [it for it in rows if it["suggested"] != it["label"] or it["score"] == 1]
    table = [
        [str(it["row"]), it["score"], _names(it["label"]), _names(it["suggested"]), _opening(it)]
        for it in doubtful[:_ROWS_PRINTED]
    ]
    if not table:
        print("No label looks wrong.")
        return
    print_table([["row", "score", "label", "suggested", "text"], *table])
    if more := len(doubtful) - len(table):
        print(f"... and {more:,} more. --out and --json give every row.")


def suggest(
    model: str,
    unlabelled: Path,
    /,
    *,
    count: int = 50,
    out: Path | None = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    reading: ReadingFlags = Reading(),
) -> None:
    """Pick the rows that are most worth labelling next.

    Args:
        model: The run folder of a classifier.
        unlabelled: A table, a folder of files, or a text file with one text on each line.
        count: How many rows to pick.
        out: A new .csv, .tsv, .jsonl or .json file for those rows, with empty labels to fill in
            and the model's guesses beside them.
    """
    from foretell.api import labels

    rows = labels.suggest(model, unlabelled, count=count, out=out, device=device, **asdict(reading))
    if json:
        print_json(rows)
    elif not out:
        print_table([["row", "text"], *([str(it["row"]), _opening(it)] for it in rows)])


def _names(label: str | list[str]) -> str:
    return label if isinstance(label, str) else ", ".join(label) or "none"


def _opening(row: dict[str, str]) -> str:
    text = row["text"]
    return text[:_CHARACTERS_PRINTED] + "..." * (len(text) > _CHARACTERS_PRINTED)
