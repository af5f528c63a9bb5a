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
from foretell.files.stored import read_settings

ModelName = str | os.PathLike[str]

PICKLE_ADVICE = (
    "Pickled weights (.bin, .pt) can run code, so they are never opened. If you trust them, "
    "convert them to safetensors with transformers: AutoModel.from_pretrained(OLD)"
    ".save_pretrained(NEW), and likewise with AutoTokenizer."
)
_SECONDS, _SECONDS_IF_CACHED = 30, 3  # to wait for the hub's list of files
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
        self._impatient = False  # the hub has had only the short wait
        self._unchecked: list[str] = []  # files that are not cached, but that the hub may have
        self._listing: set[str] | None = None
        if not self.folder:
            self._look_up(path)

    def find(self, name: str) -> Path | None:
        """Return the file's path, or None if the model has no such file."""
        if self.folder is not None:
            return self.folder / name if os.path.exists(self.folder / name) else None
        name = self._prefix + name
        if name not in self._found:
            self._found[name] = self._fetch(name)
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

    def require_checked(self, name: str) -> None:
        """Raise if the file only seems absent, because the hub is down and it is not cached."""
        if self.find(name) is None and self._prefix + name in self._unchecked:
            raise InputError(
                f"The hub cannot be reached, and the cache does not say whether it has {name}, "
                "which would change its vectors. Load it once with a network. If it is no "
                f"sentence-transformers model, you can give its cached folder: {self._snapshot}"
            )

    def _look_up(self, path: Path) -> None:
        name, asked = self._repository, self._asked or None
        no_run = f"No such run, and no model folder: {self.name}."
        try:
            is_cached = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=asked)
        except errors.HFValidationError:
            raise InputError(f"{no_run} {_ADVICE}") from None
        is_local = path.parent.is_dir() or path.parent.name == "runs"  # where runs go by default
        if "/" in name and is_local and not (asked or is_cached):
            raise InputError(f"{no_run} Check the path. For a model on the hub, give {name}@main.")
        self._list(asked, impatient=bool(is_cached))

    def _list(self, revision: str | None, *, impatient: bool) -> None:
        """There is no listing offline, or on some mirrors. Files are then tried by name."""
        self._impatient, self._offline, self._failure = impatient, False, None
        seconds = _SECONDS_IF_CACHED if impatient else _SECONDS
        try:
            info = huggingface_hub.model_info(self._repository, revision=revision, timeout=seconds)
        except Exception as error:  # the HTTP client's errors share no base class with the hub's
            self._failure = self._explained(error, "model of that name")
            self._offline = not isinstance(error, errors.HfHubHTTPError)
            return
        self.revision = info.sha
        self._listing = {file.rfilename for file in info.siblings or ()} or None

    def _fetch(self, name: str) -> Path | None:
        if self._is_absent(name):
            return None
        if (path := self._download(name)) or not self._offline:
            return path
        if self._impatient:  # the cache holds only part of the model, so wait for the hub after all
            self._list(self.revision or self._asked or None, impatient=False)
            return self._fetch(name)
        # Only a download of the whole repository brings .gitattributes.
        if not (self._snapshot and (self._snapshot / ".gitattributes").exists()):
            self._unchecked.append(name)
        return None

    def _is_absent(self, name: str) -> bool:
        """The cache marks the files that a commit lacks, which serves while the hub is down."""
        cache = self._snapshot and self._snapshot.parents[1]
        mark = cache and cache / ".no_exist" / str(self.revision) / name
        if not self._listing:
            return bool(mark and mark.exists())
        if mark and name not in self._listing:
            with suppress(OSError):  # a read-only cache
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
        return name not in self._listing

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
            message = (
                f"There is no run or folder {self.name}, and the hub has no {what} that you may "
                f"read (HTTP {status}). {_ADVICE}"
            )
            if status != 404:
                message += (
                    " If it is gated or private, ask for access on its page and log in with "
                    "`hf auth login`."
                )
            return InputError(message)
        cause = f"HTTP {status} for {what}" if status else type(error.__cause__ or error).__name__
        offline = " HF_HUB_OFFLINE=1 uses only what is cached." if self._snapshot else ""
        return InputError(
            f"There is no run or folder {self.name}, and it could not be downloaded from the hub "
            f"({cause}). Check the name and the network, or give a folder that holds the model."
            f"{offline}"
        )


def _status(error: Exception) -> int | None:
    answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
    return answer.response.status_code if isinstance(answer, errors.HfHubHTTPError) else None
