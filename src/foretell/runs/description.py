"""Reading what a run folder says of its model. That needs no weights, and so no PyTorch."""

import json
import zlib
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from foretell.errors import InputError
from foretell.files.run_files import ALL, DESCRIPTION, TOKENIZER
from foretell.files.stored import checked_index, intact, read_json, read_tokenizer
from foretell.runs import atomic, migrations, schema
from foretell.runs.schema import Description
from foretell.runs.settings import cascade_of
from foretell.tokens.tokenizer import Tokenizer

DAMAGE = LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError

Reader = TypeVar("Reader", bound=Callable[..., Any])


def is_run(folder: Path) -> bool:
    return atomic.exists(folder, DESCRIPTION)


def as_json(value: object) -> str:
    return json.dumps(without_quotes(msgspec.to_builtins(value)), indent=2) + "\n"


def without_quotes(value: Any) -> Any:
    """Leave out every list of mistakes, since only the report may quote the data."""
    if isinstance(value, dict):
        kept = (name for name in value if name != "mistakes" or not isinstance(value[name], list))
        return {name: without_quotes(value[name]) for name in kept}
    return list(map(without_quotes, value)) if isinstance(value, list) else value


def steady(read: Reader) -> Reader:
    """Let a function read a run that another process is saving."""

    @wraps(read)
    def steadily(folder: Path, **options: Any) -> Any:
        return atomic.read_steadily(folder, ALL, partial(read, folder, **options))

    return cast(Reader, steadily)


@steady
def load_tokenizer(folder: Path, *, prefix: str = "") -> Tokenizer:
    path = atomic.current(folder, prefix + TOKENIZER)
    stored = read_description(folder, prefix=prefix)
    backend = read_tokenizer(path)
    with intact(folder / (prefix + DESCRIPTION), *DAMAGE):
        expected = stored["origin"].checksums.get("tokenizer")
        if expected not in (None, zlib.crc32(path.read_bytes().strip())):
            raise InputError(f"{path} is not the one that this run was trained with. Restore it.")
        tokenizer = Tokenizer(backend, **schema.TOKENS.keywords(stored["tokens"]))
        for token in tokenizer.start, tokenizer.end:
            checked_index("token", token, len(tokenizer))
    return tokenizer


@steady
def read_description(folder: Path, *, prefix: str = "") -> Description:
    """With a `prefix`, it is that of an earlier stage of a cascade."""
    stored = read_json(atomic.current(folder, prefix + DESCRIPTION))
    with intact(folder / (prefix + DESCRIPTION), *DAMAGE):
        if stored["format_version"] > schema.FORMAT_VERSION:
            raise InputError(f"{folder} was written by a newer Foretell. Upgrade to open it.")
        description = msgspec.convert(migrations.migrated(stored), Description, str_keys=True)
        msgspec.convert(description["task_settings"], schema.CommonSettings)
        msgspec.convert(description["summary"] or {}, schema.CommonSummary)
        cascade_of(description["task_settings"])
        return description
