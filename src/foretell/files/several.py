"""Several files as one source. Each keeps its own format, and together they are their join."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from foretell.errors import InputError
from foretell.files.columns import SUGGESTED_LABEL, Field, is_ours, references
from foretell.files.tables import (
    TABLE_SUFFIXES,
    Source,
    as_path,
    expanded,
    located_rows,
    name_of,
    paths_of,
    rereadable,
    suffix_of,
)
from foretell.files.where import Condition, conditions_of, matches
from foretell.options import Reading

Item = TypeVar("Item", bound=Any)
Found = TypeVar("Found")


def as_files(source: Any) -> Any:
    """Return a list of file names as paths, and any other source as it is.

    This is only for data to learn from or to score. Elsewhere, a list of strings holds texts.
    """

    def is_file(name: object) -> bool:
        if not isinstance(name, str):
            return isinstance(name, os.PathLike)
        return os.path.exists(os.path.expanduser(name)) or suffix_of(Path(name)) in TABLE_SUFFIXES

    is_list = isinstance(source, list | tuple)
    return list(map(expanded, source)) if is_list and all(map(is_file, source)) else source


def each_file(source: Source, options: Reading, labels: bool) -> Iterator[tuple[Source, Reading]]:
    """Yield each file with the options that fit it. Any other source comes once, as it is."""
    paths = paths_of(as_files(source) if labels else source)
    for index, path in enumerate(paths):
        if any(path.resolve() == other.resolve() for other in paths[:index]):
            raise InputError(f"{path} is given twice. Give each file once.")
    files: list[tuple[Source, Reading]] = [
        (path, _fitted(path, options) if len(paths) > 1 and options.given() else options)
        for path in paths
    ]
    if not options.where:
        return iter(files or [(source, options)])
    return iter(_with_matches(files or [(rereadable(source), options)]))


def by_file(items: Sequence[Item]) -> list[list[Item]]:
    return [list(rows) for _, rows in groupby(items, lambda item: item.record.source)]


def refuse_reviewed_twice(items: Sequence[Item]) -> None:
    """Beside the data that it was made from, a file from `review` would only halve each error."""
    files = by_file(items)
    if len(files) < 2:
        return
    for file in files:
        cells = file[0].record.cells
        if is_ours(cells) and "doubt" in cells:
            others = {item.text for other in files if other is not file for item in other}
            if 2 * sum(item.text in others for item in file) > len(file):
                raise InputError(
                    f"{file[0].record.source} is from review, and repeats the rows of another "
                    "file, whose old labels would count too. Give it in place of that file."
                )


def quietly(look: Callable[[], Found]) -> Found | None:
    """Look into data without announcing anything. Return None if it is refused."""
    with suppress(InputError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Context().run(look)
    return None


def _with_matches(files: list[tuple[Source, Reading]]) -> list[tuple[Source, Reading]]:
    """Return the files that have a row for --where. Refuse a column or a value that is nowhere."""
    kept, values = [], defaultdict[Condition, set[str]](set)  # those in each one's column
    for file, options in files:
        if (path := as_path(file)) and path.is_dir():
            raise InputError(f"--where needs a table, and {path} is a folder. Give its files.")
        conditions = conditions_of(options.where)
        columns, any_match = dict[str, Any](), not conditions
        fields = [condition.column for condition in conditions]
        for _, cells in located_rows(file, fields, options) if conditions else ():
            columns |= cells if isinstance(cells, Mapping) else {}
            any_match = any_match or matches(cells, conditions)
            for condition in conditions:
                values[condition] |= condition.values_in(cells)
        if conditions and not columns:  # a header alone
            continue
        if absent := next((field for field in fields if not field.find(columns)), None):
            raise absent.missing(name_of(file), map(str, columns))
        if any_match:
            kept.append((file, options))
    names = " + ".join(name_of(file) for file, _ in files)
    for condition, there in values.items():
        if condition.value not in there:
            shown = ", ".join(repr(value[:40]) for value in sorted(there)[:20])
            raise InputError(
                f"No row of {names} has {condition.value!r} under {condition.column.given[0]!r}; "
                f"its values are {shown}{', ...' if len(there) > 20 else ''}. Correct --where."
            )
    if not kept:
        raise InputError(f"No row of {names} meets every condition of --where. Leave one out.")
    return kept


def _fitted(path: Path, options: Reading) -> Reading:
    """A file from `suggest` or `review` takes no flag that was meant for the other files."""
    own = replace(options, no_header=False, delimiter=None)
    fields = [Field("column", "", (SUGGESTED_LABEL,), ())]
    first = quietly(lambda: next(located_rows(path, fields, own), None))
    cells = first[1] if first else None
    if not isinstance(cells, dict) or not is_ours(cells):
        return options

    def has(names: tuple[str, ...]) -> bool:
        field = Field("column", "", names, ())
        return not field.by_number and bool(field.find(cells))

    for option in "text_column", "pair_column", "label_column":
        if (names := references(getattr(own, option))) and not has(names):
            own = replace(own, **{option: getattr(Reading(), option)})
    where = [given for given in own.where or () if has((given.partition("=")[0].rstrip("! "),))]
    return replace(own, where=where)
