"""What an ONNX export says of its model, under the key "foretell" of its config.json."""

import json
import os
from pathlib import Path

import msgspec

from foretell.errors import InputError
from foretell.files.stored import intact, read_settings
from foretell.runs import atomic, schema
from foretell.runs.description import DAMAGE
from foretell.runs.schema import Json
from foretell.runs.settings import TagSettings

GRAPH, CONFIG = "model.onnx", "config.json"
_KEY = "foretell"


class GraphDescription(msgspec.Struct, kw_only=True, frozen=True):
    format_version: int
    task: str
    task_settings: Json
    tokens: Json
    template: Json
    fitted: dict[str, float]  # a classifier's temperature, and any threshold of several labels
    context: int
    layers: int
    parameters: int
    students: list["GraphDescription"] = []  # the earlier stages of a cascade


def is_onnx_export(folder: Path) -> bool:
    """A published model may have a graph beside its weights, and names its `model_type`."""
    if not all(os.path.isfile(folder / name) for name in (GRAPH, CONFIG)):
        return False
    return "model_type" not in read_settings(folder / CONFIG)


def read_graph_description(folder: Path) -> GraphDescription:
    path = atomic.current(folder, CONFIG)
    if (stored := read_settings(path).get(_KEY)) is None:
        raise InputError(
            f"{folder} is an export for ONNX Runtime that lacks Foretell's settings, as those of "
            "version 0.2 do. Export its run again, or give the run itself."
        )
    with intact(path, *DAMAGE):
        if stored["format_version"] > schema.FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer Foretell. Upgrade to open it.")
        return msgspec.convert(stored, GraphDescription)


def config_text(description: GraphDescription) -> str:
    labels = description.task_settings.get("labels", ["value"])
    if description.task == "tag":
        labels = msgspec.convert(description.task_settings, TagSettings).outputs
    config = {"id2label": dict(enumerate(labels)), _KEY: msgspec.to_builtins(description)}
    return json.dumps(config) + "\n"


def replace_graph_description(folder: Path, old: GraphDescription, new: GraphDescription) -> None:
    """Store the new one, if the folder still holds the same model."""
    with atomic.claimed(folder):
        stored = read_graph_description(folder)
        if msgspec.structs.replace(stored, task_settings=old.task_settings) != old:
            raise InputError(f"{folder} was overwritten after it was loaded. Load it again.")
        with atomic.replacing(folder, [CONFIG]) as aside:
            (aside / CONFIG).write_text(config_text(new), encoding="utf-8")
