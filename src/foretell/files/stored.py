"""Reading the files of a model's folder, with damage named as such."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tokenizers

from foretell.errors import InputError
from foretell.files.text import reading


@contextmanager
def intact(path: Path, *symptoms: type[Exception]) -> Iterator[None]:
    """Take these exceptions to mean that the file is damaged."""
    try:
        with reading(path):
            yield
    except InputError:
        raise
    except symptoms as error:
        raise InputError(
            f"{path} is truncated or corrupt ({error}). Copy or download it again."
        ) from None


def checked_index(name: str, value: Any, size: int) -> int:
    """Return a stored index. One that is out of range is a ValueError, for `intact` to report."""
    if value not in range(size):
        raise ValueError(f"the {name} {value!r} is out of range")
    return int(value)


def read_json(path: Path) -> Any:
    with intact(path, ValueError):
        return json.loads(path.read_bytes())


def read_settings(path: Path) -> dict[str, Any]:
    with intact(path, TypeError, ValueError):
        return dict(read_json(path))


def read_tokenizer(path: Path) -> tokenizers.Tokenizer:
    with intact(path, Exception):  # the library raises nothing narrower
        return tokenizers.Tokenizer.from_str(path.read_text(encoding="utf-8"))
