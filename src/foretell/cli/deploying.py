"""The commands that put a model to use elsewhere."""

from pathlib import Path
from typing import Any

from rich.filesize import decimal

import foretell
from foretell.cli.flags import Json, ModelName, flags, named
from foretell.cli.printing import print_calibration, print_text
from foretell.errors import InputError
from foretell.options.calls import ExportPrecision, Format, Loading
from foretell.options.tasks import Calibrate, Threshold


@flags(Calibrate, Loading)
def calibrate(run: str, /, *data: Path, json: Json = False, **options: Any) -> None:
    """Store the threshold at which a model's answers reach an accuracy or a precision.

    Args:
        run: The run folder of a classifier or a tagger, or its ONNX export.
        data: Labelled rows like the real traffic, which the model has not learned from.
    """
    if not data:
        raise InputError("Give one or more files of labelled rows after the run.")
    model, source = named(foretell.Model, run, options), list(data) if len(data) > 1 else data[0]
    print_calibration(foretell.calibrate(model, source, **options), as_json=json)


def export(
    model: ModelName,
    folder: Path,
    /,
    *,
    format: Format = "transformers",
    precision: ExportPrecision = "fp32",
) -> None:
    """Write a model as a folder that another library loads.

    Args:
        folder: A new or empty folder.
        format: onnx is for ONNX Runtime, and gguf for llama.cpp and Ollama.
        precision: For onnx and gguf, int8 is smaller and quicker.
    """
    foretell.Model(model, device="cpu").export(folder, format=format, precision=precision)
    sizes = {file.name: file.stat().st_size for file in sorted(folder.expanduser().iterdir())}
    print_text(f"Wrote {model} to {folder} as {format}, {decimal(sum(sizes.values()))} in all:")
    for name, size in sizes.items():
        print_text(f"{decimal(size):>12}  {name}")


@flags(Threshold, Loading)
def serve(
    model: ModelName, /, *, host: str = "127.0.0.1", port: int = 8000, **options: Any
) -> None:
    """Answer predictions over HTTP, with a page to try a text.

    Args:
        host: The address to listen on. With 0.0.0.0, other machines can reach it too.
        port: The port to listen on, or 0 for any that is free.
    """
    foretell.serve(model, host=host, port=port, **options)
