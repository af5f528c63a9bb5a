"""The commands that ask a model for its answers."""

from collections import deque
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import foretell
from foretell.cli.flags import Json, ModelName, flags, named
from foretell.cli.printing import print_comparison, print_predictions, print_result
from foretell.errors import InputError
from foretell.options.calls import Loading
from foretell.options.tasks import AnyEvaluate, AnyPredict, Compare
from foretell.options.training import DeviceOptions


@flags(AnyEvaluate, Loading)
def evaluate(model: ModelName, data: list[Path], /, *, json: Json = False, **options: Any) -> None:
    """Measure a model on text or labelled data.

    Args:
        data: One or more files: text for a language model, or tables.
    """
    print_result(named(foretell.Model, model, options).evaluate(data, **options), as_json=json)


@flags(Compare)
def compare(data: Path, /, *models: str, json: Json = False, **options: Any) -> None:
    """Measure several models on one file, and say which differences are real.

    Args:
        data: Labelled data that none of them was trained on, or text for language models.
        models: Two or more run folders, Hugging Face folders or hub names.
    """
    print_comparison(foretell.compare(data, models, **options), as_json=json)


@flags(AnyPredict, Loading)
def predict(
    model: ModelName,
    data: Path | None = None,
    /,
    *,
    text: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Predict a label, value or answer for each record.

    Args:
        data: A table, a folder of files, or a text file with one text on each line.
        text: The texts themselves, instead of a file.
    """
    if (data is None) == (not text):
        raise InputError("Give either a file or --text.")
    loaded = named(foretell.Model, model, options)
    if "out" in options and not json:
        loaded._write_predictions(data or text or [], **options)
        return
    predictions = loaded.predict_each(data or text or [], **options)
    try:
        print_predictions(
            predictions, as_json=json, spans=bool(loaded._task_settings.get("from_spans"))
        )
    except OSError:  # the file does not depend on stdout
        if "out" in options:
            deque(predictions, maxlen=0)
        raise


@flags(DeviceOptions)
def attention(
    model: ModelName,
    text: str,
    /,
    *,
    out: Path,
    pair: str | None = None,
    layer: int | None = None,
    head: int | None = None,
    **options: Any,
) -> None:
    """Draw where each token looks.

    Args:
        text: The text to read.
        out: A new .png, .svg or .pdf picture, an .html page, or an .npz file of the weights.
        pair: The second text, for a model that was trained on pairs.
        layer: Only this layer, counted from 0.
        head: Only this head, counted from 0.
    """
    foretell.Model(model, **options).attention(text, pair, out=out, layer=layer, head=head)
