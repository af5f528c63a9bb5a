"""The commands that put a model to use elsewhere."""

from pathlib import Path

from foretell.cli.flags import ModelName, load_model


def export(model: ModelName, folder: Path, /) -> None:
    """Write a model as a folder that transformers loads.

    Args:
        folder: A new or empty folder.
    """
    load_model(model, "cpu").export(folder)
