"""A model's files: in a folder, or downloaded from the Hugging Face hub when first asked for."""

import errno
import os
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from foretell import progress
from foretell.errors import InputError

ModelName = str | os.PathLike[str]

PICKLE_ADVICE = (
    "Pickled weights (.bin, .pt) can run code, so they are never opened. If you trust them, "
    "convert them to safetensors with transformers: AutoModel.from_pretrained(OLD)"
    ".save_pretrained(NEW), and likewise with AutoTokenizer."
)
_ADVICE = "Give a run folder, a Hugging Face folder, or a name such as openai-community/gpt2."


class _Bar(tqdm):
    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **options | {"disable": None if progress.is_shown() else True})


class ModelFiles:
    def __init__(self, model: ModelName) -> None:
        self.name, path = os.fspath(model), Path(model).expanduser()
        if os.path.isfile(path) and path.suffix in (".bin", ".pt", ".pth", ".pkl", ".ckpt"):
            raise InputError(f"Cannot use {model}. {PICKLE_ADVICE}")
        if os.path.isfile(path):
            raise InputError(f"{model} is a file. Give the folder that holds the model.")
        self.folder = path if os.path.isdir(path) else None
        self._found: dict[str, Path | None] = {}
        self._failure: InputError | None = None  # why a file may only seem to be missing
        self._offline = False
        self._listing = None if self.folder else self._list()

    def find(self, name: str) -> Path | None:
        """Return the file's path, or None if the model has no such file."""
        if self.folder is not None:
            return self.folder / name if os.path.exists(self.folder / name) else None
        if name not in self._found:
            is_absent = self._listing is not None and name not in self._listing
            self._found[name] = None if is_absent else self._download(name)
        return self._found[name]

    def lacking(self, message: str) -> InputError:
        """Say that a needed file is not there, unless its download is what failed."""
        return self._failure or InputError(message)

    def _list(self) -> set[str] | None:
        """There is no listing offline, or on some mirrors. Files are then tried by name."""
        try:
            return {
                it.rfilename for it in huggingface_hub.model_info(self.name).siblings or ()
            } or None
        except errors.HFValidationError:
            raise InputError(f"There is no model folder {self.name}. {_ADVICE}") from None
        except Exception as error:  # the HTTP client's errors share no base class with the hub's
            self._failure = self._explained(error, "model of that name")
            self._offline = not isinstance(error, errors.HfHubHTTPError)
            return None

    def _download(self, name: str) -> Path | None:
        if any(self._found.values()):  # so the model exists, and only this file can have failed
            self._failure = None
        try:
            fetch = partial(huggingface_hub.hf_hub_download, local_files_only=self._offline)
            return Path(str(fetch(self.name, name, tqdm_class=_Bar)))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            if self._listing or not isinstance(
                error, errors.LocalEntryNotFoundError | errors.HfHubHTTPError
            ):
                raise self._explained(error, name) from None
            self._failure = self._failure or self._explained(error, name)
            return None

    def _explained(self, error: Exception, what: str) -> InputError:
        if os.strerror(errno.ENOSPC) in str(error):
            cache = huggingface_hub.constants.HF_HUB_CACHE
            return InputError(f"The disk of {cache} is full. Free some space, or set HF_HOME.")
        answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
        if isinstance(answer, errors.HfHubHTTPError) and answer.response.status_code < 429:
            return InputError(
                f"{self.name} is not a folder, and the hub has no {what} that you "
                f"may read (HTTP {answer.response.status_code}). {_ADVICE}"
            )
        return InputError(
            f"{self.name} is not a folder, and could not be downloaded from the hub "
            f"({type(error.__cause__ or error).__name__}). Check the name and the network, "
            "or give a folder that holds the model."
        )
