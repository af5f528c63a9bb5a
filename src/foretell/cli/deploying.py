"""The commands that put a model to use elsewhere."""

from pathlib import Path

from foretell.cli.flags import DeviceFlag, ModelName, PrecisionFlag, load_model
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


def serve(
    model: ModelName,
    /,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
) -> None:
    """Answer predictions over HTTP, with a page to try a text.

    Args:
        host: The address to listen on. With 0.0.0.0, other machines can reach it too.
        port: The port to listen on, or 0 for any that is free.
    """
    from foretell import server

    server.serve(model, host=host, port=port, device=device, precision=precision)
