"""Telling whether a folder, here or on another machine, still holds the model that was read."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from foretell.errors import InputError
from foretell.files.run_files import DESCRIPTION, STUDENTS, TOKENIZER, WEIGHTS
from foretell.files.stored import read_json
from foretell.runs.description import is_run, read_description
from foretell.runs.onnx_folder import CONFIG, GRAPH, is_onnx_export, read_graph_description

_FILES = [prefix + name for prefix in ("", *STUDENTS) for name in (WEIGHTS, GRAPH, TOKENIZER)]
_FILES += [prefix + DESCRIPTION for prefix in STUDENTS]
_CHANGED_BY_CALIBRATE = "task_settings", "format_version"


class ModelFolder:
    """Make it before the model is read, so that any later change shows."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._versions, self._digest = self._current_versions(), ""

    def digest(self) -> str | None:
        """Return a hash of the model apart from its task's settings, or None if it has changed."""
        with suppress(OSError, InputError):
            digest = self._digest or self._hashed()
            if self._versions == self._current_versions():
                self._digest = digest
                return digest
        return None

    def _hashed(self) -> str:
        total = hashlib.sha256(self._other_settings())
        for name in self._versions:
            with open(self.path / name, "rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()

    def _current_versions(self) -> dict[str, tuple[int, ...]]:
        versions: dict[str, tuple[int, ...]] = {}
        for name in _FILES:
            with suppress(OSError):
                status = (self.path / name).stat()
                versions[name] = status.st_ino, status.st_size, status.st_mtime_ns
        return versions

    def _other_settings(self) -> bytes:
        if is_run(self.path):
            stored = msgspec.to_builtins(read_description(self.path))
        elif is_onnx_export(self.path):
            stored = msgspec.to_builtins(read_graph_description(self.path))
        else:
            stored = read_json(self.path / CONFIG)
        kept = {name: stored[name] for name in stored if name not in _CHANGED_BY_CALIBRATE}
        return msgspec.json.encode(kept, order="sorted")
