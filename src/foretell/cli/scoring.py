"""The command that gives the probability of text."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from foretell.checks import refuse_unused
from foretell.cli.flags import (
    DeviceFlag,
    JsonFlag,
    ModelName,
    PrecisionFlag,
    ReadingFlags,
    StrideFlag,
    Text,
    WindowFlag,
    load_model,
)
from foretell.cli.printing import print_result
from foretell.errors import InputError
from foretell.options import Reading, Unit


def score(
    model: ModelName,
    file: Path | None = None,
    /,
    *,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    context_text: Text = "",
    by: Unit | None = None,
    trailing_space: bool = False,
    split_punctuation: bool = False,
    context: WindowFlag = None,
    stride: StrideFlag = None,
    out: Path | None = None,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
    json: JsonFlag = False,
    reading: ReadingFlags = Reading(),
) -> None:
    """Give the log-probability of a text.

    Args:
        file: A text file, a folder of them, or a table whose rows are each scored on their own.
        text: The text itself, instead of a file.
        context_text: Text that comes first, and is not scored.
        by: Also score each of these. With --out or either of the next two alone, each word.
        trailing_space: Score a word with the space after it, and not the one before (Pimentel and
            Meister 2024; Oh and Schuler 2024).
        split_punctuation: Score punctuation apart from the words that it touches.
        out: A new .csv, .tsv, .jsonl or .json file with one row for each item.
    """
    if (file is None) == (text is None):
        raise InputError("Give either a file or --text.")
    loaded = load_model(model, device, file, precision)
    how: dict[str, Any] = {"by": by, "window": context, "stride": stride, "out": out}
    how |= {"trailing_space": trailing_space, "split_punctuation": split_punctuation}
    if file is None:
        refuse_unused(reading, asdict(reading), "--text is not a file")
        result = loaded.score(text or "", context_text, **how)
    else:
        result = loaded.score_file(file, context_text, **how, **asdict(reading))
    if out and not json:
        result.items = None
    print_result(result.as_dict(), as_json=json)
