"""Several files as one source. Each keeps its own format, and a later one corrects the earlier."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from foretell.changes import changed
from foretell.errors import InputError
from foretell.files.columns import GUESS, Field, references
from foretell.files.tables import TABLE_SUFFIXES, Source, paths_of, read_records, suffix_of
from foretell.files.text import TextFile
from foretell.options import Reading

Item = TypeVar("Item", bound=Any)

_PLAIN_COLUMNS = {"text_column": "text", "pair_column": "text_pair", "label_column": "label"}


def as_files(source: Any) -> Any:
    """Return a list of file names as paths, and any other source as it is.

    This is only for data to learn from or to score. Elsewhere, a list of strings holds texts.
    """

    def is_file(it: object) -> bool:
        if not isinstance(it, str):
            return isinstance(it, os.PathLike)
        return os.path.exists(os.path.expanduser(it)) or suffix_of(Path(it)) in TABLE_SUFFIXES

    is_list = isinstance(source, list | tuple)
    return list(map(Path, source)) if is_list and all(map(is_file, source)) else source


def each_file(source: Source, options: Reading, labels: bool) -> Iterator[tuple[Source, Reading]]:
    """Yield each file with the options that fit it. Any other source comes once, as it is."""
    paths = paths_of(as_files(source) if labels else source)
    if len(paths) < 2:
        yield paths[0] if paths else source, options
        return
    for at, path in enumerate(paths):
        if any(path.resolve() == it.resolve() for it in paths[:at]):
            raise InputError(f"{path} is given twice. Give each file once.")
    for path in paths:
        yield path, _fitted(path, paths, options)


def by_file(items: Sequence[Item]) -> list[list[Item]]:
    return [list(rows) for _, rows in groupby(items, lambda it: it.record.source)]


def latest(items: Sequence[Item], label: Callable[[Item], object]) -> list[Item]:
    """Leave out each row to which a later file gives another label, case and spacing aside."""
    if len(by_file(items)) < 2:
        return list(items)
    texts = ["".join(it.text.casefold().split()) for it in items]
    last = {text: it.record.source for text, it in zip(texts, items, strict=True)}
    given = [(text, it.record.source, label(it)) for text, it in zip(texts, items, strict=True)]
    standing = set(given)
    keep = [(text, last[text], answer) in standing for text, _, answer in given]
    if count := keep.count(False):
        first = keep.index(False)
        changed(
            "labels_corrected",
            count,
            f"Leaving out {count:,} rows whose text has another label in a later file, such as "
            f"{items[first].record.where}, which {last[texts[first]]} corrects.",
        )
    return [it for it, stands in zip(items, keep, strict=True) if stands]


def quietly(look: Callable[[], Item]) -> Item | None:
    """Look into data without announcing anything. Return None if it is refused."""
    with suppress(InputError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Context().run(look)
    return None


def _fitted(path: Path, paths: list[Path], options: Reading) -> Reading:
    """Drop the flags that were meant for the other files."""
    if options.encoding and quietly(lambda: TextFile(path).codec) in ("utf-8", "utf-16", "utf-32"):
        options = replace(options, encoding=None)
    is_ours = options != Reading() and _has(path, [GUESS], Reading(encoding=options.encoding))
    own = replace(options, no_header=False, delimiter=None) if is_ours else options
    for option, plain in _PLAIN_COLUMNS.items():
        if not (given := references(getattr(options, option))):
            continue
        if (is_ours and given[0].isdecimal()) or (
            not _has(path, given, own)
            and (is_ours or _has(path, [plain], own))
            and any(_has(other, given, options) for other in paths)
        ):
            own = replace(own, **{option: getattr(Reading(), option)})
    return own


def _has(path: Path, columns: Sequence[str], options: Reading) -> bool:
    field = Field("column", "", tuple(columns), ())
    return bool(quietly(lambda: next(read_records(path, [field], options))))
