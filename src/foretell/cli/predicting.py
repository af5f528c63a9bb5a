"""The commands that ask a model for its answers."""

from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import foretell
from foretell.cli.flags import (
    DeviceFlag,
    FramingFlags,
    JsonFlag,
    ModelName,
    PrecisionFlag,
    ReadingFlags,
    StrideFlag,
    WindowFlag,
    load_model,
)
from foretell.cli.printing import print_predictions, print_result
from foretell.errors import InputError
from foretell.options import Framing, Reading
from foretell.tasks import TaskName


def evaluate(
    model: ModelName,
    data: Path,
    /,
    *,
    task: TaskName | None = None,
    group_by: str | None = None,
    report: Path | None = None,
    context: WindowFlag = None,
    stride: StrideFlag = None,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
    json: JsonFlag = False,
    framing: FramingFlags = Framing(),
    reading: ReadingFlags = Reading(),
) -> None:
    """Measure a model on text or labelled data.

    Args:
        data: Text for a language model, or a table.
        task: With choose or classify, a language model answers zero-shot.
        group_by: Also give the figures for each value of this column.
        report: A new .html file for a page with pictures and the mistakes.
    """
    if report:
        from foretell.reports.results import check_report

        check_report(report)  # before any download
    _check_questions(model, data, task, reading, labels=True)
    metrics = load_model(model, device, data, precision).evaluate(
        data,
        task=task,
        window=context,
        stride=stride,
        group_by=group_by,
        report=report,
        **asdict(framing),
        **asdict(reading),
    )
    print_result(metrics, as_json=json)


def predict(
    model: ModelName,
    data: Path | None = None,
    /,
    *,
    text: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    task: TaskName | None = None,
    out: Path | None = None,
    threshold: float | None = None,
    explain: bool = False,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
    json: JsonFlag = False,
    framing: FramingFlags = Framing(),
    reading: ReadingFlags = Reading(),
) -> None:
    """Predict a label, value or answer for each record.

    Args:
        data: A table, a folder of files, or a text file with one text on each line.
        text: The texts themselves, instead of a file.
        task: With choose or classify, a language model answers zero-shot.
        out: A new .csv, .tsv, .jsonl or .json file for the rows with their predictions.
        threshold: Give no label whose probability is below this, from 0 to 1.
        explain: Say how much each word moved the prediction.
    """
    from foretell.api.predicting import check_asking

    check_asking(task or "", threshold, explain)  # before any download
    if (data is None) == (not text):
        raise InputError("Give either a file or --text.")
    if data:
        _check_questions(model, data, task, reading, labels=False)
    loaded = load_model(model, device, data, precision)
    predictions = loaded.predict_each(
        data or text or [],
        task=task,
        out=out,
        threshold=threshold,
        explain=explain,
        **asdict(framing),
        **asdict(reading),
    )
    try:
        if json or not out:
            print_predictions(predictions, as_json=json, spans="spans" in (loaded.summary or {}))
    except OSError:  # the file does not depend on stdout
        if out:
            deque(predictions, maxlen=0)
        raise
    deque(predictions, maxlen=0)


def attention(
    model: ModelName,
    text: str,
    /,
    *,
    out: Path,
    pair: str | None = None,
    layer: int | None = None,
    head: int | None = None,
    device: DeviceFlag = "auto",
) -> None:
    """Draw where each token looks.

    Args:
        text: The text to read.
        out: A new .png, .svg or .pdf picture, an .html page, or an .npz file of the weights.
        pair: The second text, for a model that was trained on pairs.
        layer: Only this layer, counted from 0.
        head: Only this head, counted from 0.
    """
    from foretell.files.destinations import check_new_file
    from foretell.reports.attention import SUFFIXES

    check_new_file(out, SUFFIXES)  # before any download
    foretell.load(model, device=device).attention(text, pair).save(out, layer=layer, head=head)


def _check_questions(
    model: str, data: Path, task: TaskName | None, reading: Reading, *, labels: bool
) -> None:
    """Find a fault in the questions before the model is downloaded or loaded."""
    from foretell.runs import folder as runs
    from foretell.tasks.choose.records import read_questions

    folder = Path(model).expanduser()
    run = runs.read_description(folder) if runs.is_run(folder) else None
    if (task or run and run["task"]) == "choose":
        remembered = run["task_settings"].get("columns") if run else None
        deque(read_questions(data, reading, labels=labels, remembered=remembered), maxlen=0)
