"""One function for each command. Their docstrings are the help text."""

import os
import random
from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

import foretell
from foretell.checks import check_number, warn_unused
from foretell.cli.demo import demo
from foretell.cli.printing import print_predictions, print_result, print_text
from foretell.errors import InputError
from foretell.options import Device, Framing, Reading, Training, Unit
from foretell.tasks import TaskName

app = App(
    name="foretell",
    help="Train, fine-tune and inspect Transformer language models.",
    version=foretell.__version__,
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
)
app.command(demo)

TrainingFlags = Annotated[Training, Parameter(name="*", group="Training")]
FramingFlags = Annotated[Framing, Parameter(name="*", group="Putting a text to the model")]
ReadingFlags = Annotated[Reading, Parameter(name="*", group="Reading files")]
Text = Annotated[str, Parameter(allow_leading_hyphen=True)]
ModelName = Annotated[str, Parameter(help="A run folder, a Hugging Face folder, or a hub name.")]
DeviceFlag = Annotated[Device, Parameter(help="Where to compute.")]
JsonFlag = Annotated[bool, Parameter(help="Print the result as one JSON value.")]
WindowFlag = Annotated[
    int | None, Parameter(help="Tokens in a window. By default the model's context, up to 1,024.")
]
StrideFlag = Annotated[
    int | None, Parameter(help="Tokens between the starts of windows. By default half a window.")
]


@app.command
def train(
    task: TaskName,
    data: Path,
    /,
    *,
    out: Path,
    valid: Path | None = None,
    json: JsonFlag = False,
    training: TrainingFlags = Training(),
    reading: ReadingFlags = Reading(),
) -> None:
    """Train a model from scratch, or fine-tune one.

    Args:
        task: lm predicts the next token, choose one of several options, classify a text's label,
            regress its number, and tag entities, or a label for each character or word.
        data: The training data: a table, or text for lm, class folders, or CoNLL columns.
        out: The folder for the run.
        valid: The validation data. Without it, a share of the training data is held out.
    """
    model = foretell.train(task, data, out=out, valid=valid, **asdict(training), **asdict(reading))
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
        print_result(model.summary or {}, as_json=json)


@app.command(name="eval")
def evaluate(
    model: ModelName,
    data: Path,
    /,
    *,
    task: TaskName | None = None,
    context: WindowFlag = None,
    stride: StrideFlag = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    framing: FramingFlags = Framing(),
    reading: ReadingFlags = Reading(),
) -> None:
    """Measure a model on text or labelled data.

    Args:
        data: Text for a language model, or a table.
        task: With choose or classify, a language model answers zero-shot.
    """
    _check_questions(model, data, task, reading, labels=True)
    metrics = _load(model, device, data).evaluate(
        data, task=task, window=context, stride=stride, **asdict(framing), **asdict(reading)
    )
    print_result(metrics, as_json=json)


@app.command
def predict(
    model: ModelName,
    data: Path | None = None,
    /,
    *,
    text: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    task: TaskName | None = None,
    out: Path | None = None,
    device: DeviceFlag = "auto",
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
    """
    if (data is None) == (not text):
        raise InputError("Give either a file or --text.")
    if data:
        _check_questions(model, data, task, reading, labels=False)
    loaded = _load(model, device, data)
    predictions = loaded.predict_each(
        data or text or [], task=task, out=out, **asdict(framing), **asdict(reading)
    )
    try:
        if json or not out:
            print_predictions(predictions, as_json=json, spans="spans" in (loaded.summary or {}))
    except OSError:  # the file does not depend on stdout
        if out:
            deque(predictions, maxlen=0)
        raise
    deque(predictions, maxlen=0)


@app.command
def attention(
    model: ModelName,
    text: str,
    /,
    *,
    out: Path,
    layer: int | None = None,
    head: int | None = None,
    device: DeviceFlag = "auto",
) -> None:
    """Draw where each token looks.

    Args:
        text: The text to read.
        out: A new .png, .svg or .pdf picture, an .html page, or an .npz file of the weights.
        layer: Only this layer, counted from 0.
        head: Only this head, counted from 0.
    """
    from foretell.files.destinations import check_new_file
    from foretell.reports.attention import SUFFIXES

    check_new_file(out, SUFFIXES)  # before any download
    foretell.load(model, device=device).attention(text).save(out, layer=layer, head=head)


@app.command
def score(
    model: ModelName,
    file: Path | None = None,
    /,
    *,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    context_text: Text = "",
    by: Unit | None = None,
    context: WindowFlag = None,
    stride: StrideFlag = None,
    out: Path | None = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    reading: ReadingFlags = Reading(),
) -> None:
    """Give the log-probability of a text.

    Args:
        file: A text file, a folder of them, or a table whose rows are each scored on their own.
        text: The text itself, instead of a file.
        context_text: Text that comes first, and is not scored.
        by: Also score each of these. With --out alone, each word.
        out: A new .csv, .tsv, .jsonl or .json file with one row for each item.
    """
    if (file is None) == (text is None):
        raise InputError("Give either a file or --text.")
    loaded = _load(model, device, file)
    if file is None:
        warn_unused(reading, asdict(reading), "--text is not a file")
        result = loaded.score(
            text or "", context_text, by=by, window=context, stride=stride, out=out
        )
    else:
        result = loaded.score_file(
            file, context_text, by=by, window=context, stride=stride, out=out, **asdict(reading)
        )
    if out and not json:
        result.items = None
    print_result(result.as_dict(), as_json=json)


@app.command
def generate(
    model: ModelName,
    prompt: str = "",
    /,
    *,
    samples: int = 1,
    max_tokens: int = 200,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    device: DeviceFlag = "auto",
) -> None:
    """Continue a prompt, up to end-of-text.

    Args:
        prompt: The text to continue.
        samples: How many to draw. Each starts on a new line.
        max_tokens: The most tokens in a continuation.
        temperature: Below 1 is safer, above 1 wilder; 0 always takes the likeliest token.
        top_k: Draw only from this many of the likeliest tokens.
        top_p: Draw only from the likeliest tokens that together have this probability.
        seed: The same seed gives the same text.
    """
    check_number("samples", samples, least=1)
    loaded, seeds = _load(model, device), random.Random(seed)
    for _ in range(samples):
        pieces = loaded.stream(
            prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
        )
        print_text(prompt, end="")
        for piece in pieces:
            print_text(piece, end="")
        print_text("")
        seed = seeds.getrandbits(63)


@app.command
def export(model: ModelName, folder: Path, /) -> None:
    """Write a model as a folder that transformers loads.

    Args:
        folder: A new or empty folder.
    """
    _load(model, "cpu").export(folder)


@app.command(name="data")
def public_data(
    name: Literal["text8", "wikitext-2", "wikitext-103", "imdb", "shakespeare"],
    /,
    *,
    out: Path | None = None,
) -> None:
    """Download a public data set, and print the files that it gives.

    Args:
        out: The folder for them. By default data/NAME.
    """
    from foretell.datasets.public import fetch
    from foretell.files.destinations import check_writable

    check_writable(folder := (out or Path("data", name)).expanduser())
    for path in fetch(name, folder):
        print_text(str(path))


def _load(model: str, device: Device, data: Path | None = None) -> "foretell.Model":
    from foretell.inference.windows import require_causal
    from foretell.runs.loading import StoredModel

    if data is not None and not os.path.exists(data.expanduser()):  # before any download
        raise InputError(f"{data} does not exist. Check the path.")
    if (stored := StoredModel(model)).description is None:  # a published encoder can do no task
        require_causal(stored.config)
    return foretell.load(model, device=device)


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
