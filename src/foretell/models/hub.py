"""A model's files: in a folder, or downloaded from the Hugging Face hub when first asked for."""

import errno
import os
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from foretell import progress
from foretell.errors import InputError
from foretell.models.files import read_settings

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
    """`model` is a folder, a name on the hub, or `name@revision`."""

    def __init__(self, model: ModelName) -> None:
        self.name, path = os.fspath(model), Path(model).expanduser()
        if os.path.isfile(path) and path.suffix in (".bin", ".pt", ".pth", ".pkl", ".ckpt"):
            raise InputError(f"Cannot use {model}. {PICKLE_ADVICE}")
        if os.path.isfile(path):
            raise InputError(f"{model} is a file. Give the folder that holds the model.")
        self.folder = path if os.path.isdir(path) else None
        self.revision: str | None = None  # the commit that all files come from; a folder has none
        self._repository, _, self._asked = self.name.partition("@")
        self._snapshot: Path | None = None  # that commit's folder in the cache
        self._prefix = ""  # of the names of a subfolder's files
        self._found: dict[str, Path | None] = {}
        self._failure: InputError | None = None  # why a file may only seem to be missing
        self._offline = False
        self._listing = None if self.folder else self._list(path)

    def find(self, name: str) -> Path | None:
        """Return the file's path, or None if the model has no such file."""
        if self.folder is not None:
            return self.folder / name if os.path.exists(self.folder / name) else None
        name = self._prefix + name
        if name not in self._found:
            # The cache marks the files that a commit lacks, which serves while the hub is down.
            cache = self._snapshot and self._snapshot.parents[1]
            mark = cache and cache / ".no_exist" / str(self.revision) / name
            is_absent = name not in self._listing if self._listing else mark and mark.exists()
            self._found[name] = None if is_absent else self._download(name)
            if mark and self._listing and is_absent:
                with suppress(OSError):  # a read-only cache
                    mark.parent.mkdir(parents=True, exist_ok=True)
                    mark.touch()
        return self._found[name]

    def within(self, prefix: str) -> "ModelFiles":
        inner = copy(self)
        inner.folder, inner._prefix = self.folder and self.folder / prefix, prefix
        return inner

    def settings(self, name: str) -> dict[str, Any]:
        """Return what an optional JSON file holds."""
        return read_settings(path) if (path := self.find(name)) else {}

    def lacking(self, message: str) -> InputError:
        """Say that a needed file is not there, unless its download is what failed."""
        return self._failure or InputError(message)

    def _list(self, path: Path) -> set[str] | None:
        """There is no listing offline, or on some mirrors. Files are then tried by name."""
        name, asked = self._repository, self._asked or None
        no_run = f"No such run, and no model folder: {self.name}."
        try:
            is_cached = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=asked)
        except errors.HFValidationError:
            raise InputError(f"{no_run} {_ADVICE}") from None
        if "/" in name and path.parent.is_dir() and not (asked or is_cached):
            raise InputError(f"{no_run} Check the path. For a model on the hub, give {name}@main.")
        try:
            seconds = 3 if is_cached else 30
            info = huggingface_hub.model_info(name, revision=asked, timeout=seconds)
        except Exception as error:  # the HTTP client's errors share no base class with the hub's
            self._failure = self._explained(error, "model of that name")
            self._offline = not isinstance(error, errors.HfHubHTTPError)
            return None
        self.revision = info.sha
        return {it.rfilename for it in info.siblings or ()} or None

    def _download(self, name: str) -> Path | None:
        if self._snapshot:  # so the model exists, and only this file can have failed
            self._failure = None
        # The first file is asked for by its branch, which the cache then remembers for offline use.
        revision = self.revision if self._snapshot else self._asked or None
        fetch = partial(huggingface_hub.hf_hub_download, local_files_only=self._offline)
        try:
            path = Path(str(fetch(self._repository, name, revision=revision, tqdm_class=_Bar)))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            not_cached = self._offline and isinstance(error, errors.LocalEntryNotFoundError)
            if self._listing or not (not_cached or _status(error) in (401, 403, 404)):
                raise self._explained(error, name) from None
            self._failure = self._failure or self._explained(error, name)
            return None
        self._snapshot = path.parents[name.count("/")]
        if self.revision != self._snapshot.name:  # any listing is of another commit
            self.revision, self._listing = self._snapshot.name, None
        return path

    def _explained(self, error: Exception, what: str) -> InputError:
        if os.strerror(errno.ENOSPC) in str(error):
            cache = huggingface_hub.constants.HF_HUB_CACHE
            return InputError(f"The disk of {cache} is full. Free some space, or set HF_HOME.")
        if (status := _status(error)) in (401, 403, 404):
            log_in = "If it is gated or private, ask for access on its page and log in with "
            return InputError(
                f"{self.name} is not a folder, and the hub has no {what} that you may read "
                f"(HTTP {status}). {_ADVICE}" + f" {log_in}`hf auth login`." * (status != 404)
            )
        cause = f"HTTP {status} for {what}" if status else type(error.__cause__ or error).__name__
        return InputError(
            f"{self.name} is not a folder, and could not be downloaded from the hub ({cause}). "
            "Check the name and the network and try again, or give a folder that holds the model."
            + " HF_HUB_OFFLINE=1 uses only what is cached."
            * bool(self._snapshot)
        )


def _status(error: Exception) -> int | None:
    answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
    return answer.response.status_code if isinstance(answer, errors.HfHubHTTPError) else None
