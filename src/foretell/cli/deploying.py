"""The commands that put a model to use elsewhere."""

from pathlib import Path
from typing import Any

from rich.filesize import decimal

import foretell
from foretell.cli.flags import ModelName, flags
from foretell.cli.printing import print_text
from foretell.options.calls import ExportPrecision, Format, Loading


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
    sizes = {it.name: it.stat().st_size for it in sorted(folder.expanduser().iterdir())}
    print_text(f"Wrote {model} to {folder} as {format}, {decimal(sum(sizes.values()))} in all:")
    for name, size in sizes.items():
        print_text(f"{decimal(size):>12}  {name}")


@flags(Loading)
def serve(
    model: ModelName, /, *, host: str = "127.0.0.1", port: int = 8000, **options: Any
) -> None:
    """Answer predictions over HTTP, with a page to try a text.

    Args:
        host: The address to listen on. With 0.0.0.0, other machines can reach it too.
        port: The port to listen on, or 0 for any that is free.
    """
    foretell.serve(model, host=host, port=port, **options)
