"""Finding a model's folder: on disk, or through the Hugging Face hub."""

import os
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from foretell import progress
from foretell.errors import InputError

DESCRIPTION = ["config.json", "tokenizer.json", "vocab.json", "merges.txt", "foretell.json"]
WEIGHTS = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"]

PICKLE_ADVICE = (
    "Pickled weights (.bin, .pt) can run code, so they are never opened. If you trust them, "
    "convert them to safetensors with transformers: AutoModelForCausalLM.from_pretrained(OLD)"
    ".save_pretrained(NEW), and likewise with AutoTokenizer."
)


class _Bar(tqdm):
    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options | {"disable": None if progress.is_shown() else True})


def locate(model: str | os.PathLike[str], files: list[str]) -> Path:
    """Return the model's folder, first downloading these files if it is a hub name."""
    path = Path(model).expanduser()
    if os.path.isdir(path):
        return path
    if os.path.exists(path) and path.suffix in (".bin", ".pt", ".pth", ".pkl", ".ckpt"):
        raise InputError(f"Cannot use {model}. {PICKLE_ADVICE}")
    if os.path.exists(path):
        raise InputError(f"{model} is a file. Give the folder that holds the model.")
    download = partial(huggingface_hub.snapshot_download, allow_patterns=files, tqdm_class=_Bar)
    advice = "Give a run folder, a Hugging Face folder, or a name such as openai-community/gpt2."
    try:
        return Path(str(download(os.fspath(model))))
    except errors.HFValidationError:
        raise InputError(f"There is no model folder {model}. {advice}") from None
    except Exception as error:  # the HTTP client's own errors share no base class with the hub's
        answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        if isinstance(answer, errors.HfHubHTTPError) and answer.response.status_code < 429:
            raise InputError(
                f"{model} is not a folder, and the hub has no model of that name that you may "
                f"read (HTTP {answer.response.status_code}). {advice}"
            ) from None
        raise InputError(
            f"{model} is not a folder, and could not be downloaded from the hub "
            f"({type(error.__cause__ or error).__name__}). Check the name and the network, "
            "or give a folder that holds the model."
        ) from None
