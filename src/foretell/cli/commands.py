"""One function for each command. Their docstrings are the help text."""

import os
import random
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

import foretell
from foretell.cli.demo import demo
from foretell.cli.printing import print_json, print_result, print_text
from foretell.errors import InputError
from foretell.options import Device, Reading, TaskName, Training, Unit, check_number

app = App(
    name="foretell",
    help="Train, fine-tune and inspect Transformer language models.",
    version=foretell.__version__,
    default_parameter=Parameter(negative=()),
)
app.command(demo)

TrainingFlags = Annotated[Training, Parameter(name="*", group="Training")]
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
        task: lm predicts the next token; choose picks one of several options.
        data: The training data: text or a folder of it for lm, or a table.
        out: The folder for the run.
        valid: The validation data. Without it, a share of the training data is held out.
    """
    model = foretell.train(task, data, out=out, valid=valid, **asdict(training), **asdict(reading))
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
    reading: ReadingFlags = Reading(),
) -> None:
    """Measure a model on text or labelled data.

    Args:
        data: Text for a language model, or a table.
        task: With choose, a language model answers multiple-choice questions zero-shot.
    """
    _check_questions(model, data, task, reading, labels=True)
    metrics = _load(model, device, data).evaluate(
        data, task=task, window=context, stride=stride, **asdict(reading)
    )
    print_result(metrics, as_json=json)


@app.command
def predict(
    model: ModelName,
    data: Path,
    /,
    *,
    task: TaskName | None = None,
    out: Path | None = None,
    device: DeviceFlag = "auto",
    json: JsonFlag = False,
    reading: ReadingFlags = Reading(),
) -> None:
    """Answer each question in a table.

    Args:
        data: The table. Labels in it are not read.
        task: With choose, a language model answers zero-shot.
        out: A new .csv, .tsv, .jsonl or .json file for the rows with their predictions.
    """
    _check_questions(model, data, task, reading, labels=False)
    predictions = _load(model, device, data).predict(data, task=task, out=out, **asdict(reading))
    if json:
        print_json(predictions)
    elif out is None:
        for prediction in predictions:
            print(f"{prediction['label']}\t{max(prediction['probabilities']):.4f}")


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


def _load(model: str, device: Device, data: Path | None = None) -> "foretell.Model":
    if data is not None and not os.path.exists(data.expanduser()):  # before any download
        raise InputError(f"{data} does not exist. Check the path.")
    return foretell.load(model, device=device)


def _check_questions(
    model: str, data: Path, task: TaskName | None, reading: Reading, *, labels: bool
) -> None:
    """Find a fault in the questions before the model is downloaded or loaded."""
    from foretell.checkpoints import runs
    from foretell.data.questions import read_questions

    folder = Path(model).expanduser()
    own_task, settings = runs.load_task(folder) if runs.is_run(folder) else ("lm", {})
    if (task or own_task) == "choose":
        read_questions(data, reading, labels=labels, remembered=settings.get("columns"))
