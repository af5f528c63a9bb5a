"""Why a name that is no whole ONNX export cannot be opened, before PyTorch is asked."""

import os
from pathlib import Path

from foretell.errors import InputError
from foretell.files.stored import read_settings
from foretell.installs import has_pytorch, needs_full_install
from foretell.runs.description import is_run
from foretell.runs.onnx_folder import CONFIG, GRAPH

_EXPORT_IT = (
    "Or give its export, made on a full install with `foretell export RUN NEW --format onnx`."
)


def refuse_unopenable(name: str) -> None:
    """Refuse an export that lacks a file, and any other model where PyTorch is missing."""
    path = Path(os.path.expanduser(name))
    if not is_run(path) and (lacking := _lacking_from_export(path)):
        raise InputError(f"{name} is an ONNX export that lacks {lacking}. Copy the whole folder.")
    if has_pytorch():
        return
    if os.path.isfile(path):
        raise InputError(f"{name} is a file. Give the folder that holds the model.")
    if is_run(path):
        raise InputError(f"{needs_full_install(f'{name} is a run folder, so it')} {_EXPORT_IT}")
    if os.path.isfile(path / CONFIG):
        raise InputError(needs_full_install(f"{name} is a Hugging Face folder, so it"))
    if os.path.isdir(path):
        raise InputError(f"{name} holds no model. Give the folder that holds {GRAPH}.")
    missing = f"{name} does not exist. Check the path."
    is_in_a_folder = "/" in name and (path.parent.is_dir() or path.parent.name == "runs")
    if is_in_a_folder or name.count("/") > 1:  # so it is no name on the hub
        raise InputError(missing)
    raise InputError(f"{missing} {needs_full_install('A model on the hub')}")


def _lacking_from_export(folder: Path) -> str | None:
    if not os.path.isfile(folder / CONFIG):
        return CONFIG if os.path.isfile(folder / GRAPH) else None
    config = read_settings(folder / CONFIG)
    return GRAPH if "foretell" in config and "model_type" not in config else None
