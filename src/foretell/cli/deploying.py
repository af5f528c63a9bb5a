"""The commands that put a model to use elsewhere."""

from pathlib import Path

from foretell.cli.flags import ModelName, load_model
from foretell.options import ExportPrecision, Format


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
    load_model(model, "cpu").export(folder, format=format, precision=precision)
