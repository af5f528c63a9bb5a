"""Which of a record's columns hold the fields that a task needs."""

import ast
import json
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any

from foretell.checks import flag
from foretell.errors import InputError
from foretell.files.output import is_guarded
from foretell.options import Reading

Cells = Mapping[str, Any]
Address = tuple[str, ...]  # a column, then any keys inside it
Columns = dict[str, list[str]]  # for each field, the names that a run was trained with

_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
_ARRAY = re.compile(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}))+\s*\]")  # as NumPy prints one
_OPTIONS = {  # the option that names each field's columns
    "text": "text_column",
    "pair": "pair_column",
    "context": "context_column",
    "choices": "choice_column",
    "label": "label_column",
}
SUGGESTED_LABEL = (
    "suggested_label"  # the column in which `suggest` and `review` write the model's answer
)
CHOSEN_BY = "chosen_by"  # in which `label`, and `suggest` with no model, say how a row was chosen
_NOTE = "foretell --"  # starts the name of an empty column that holds a file's own column flags


@dataclass(frozen=True)
class Field:
    """Something that a task needs from each record, and the columns to look for it in."""

    name: str
    flag: str
    given: tuple[str, ...]  # by the user; if there are any, nothing else is tried
    usual: tuple[tuple[str, ...], ...]  # groups of names; the first that is all there wins
    numbered: str | None = None  # failing that, a pattern for a series such as choice1, choice2
    required: bool = True
    sparse: bool = False  # a table must have it, but a JSON record may leave it out

    @classmethod
    def of(
        cls,
        name: str,
        options: Reading,
        remembered: Columns | None,
        usual: Iterable[str | tuple[str, ...]],
        **more: Any,
    ) -> "Field":
        """Look where the flag says, or else under the remembered names, then the usual ones."""
        known = [tuple(remembered[name])] if remembered and remembered.get(name) else []
        groups = [(names,) if isinstance(names, str) else names for names in usual]
        given = references(getattr(options, _OPTIONS[name]))
        return cls(name, flag(_OPTIONS[name]), given, (*known, *groups), **more)

    @property
    def needed(self) -> bool:
        return self.required or bool(self.given)

    @property
    def by_number(self) -> bool:
        return bool(self.given) and all(map(str.isdecimal, self.given))

    def find(self, cells: Cells) -> list[Address]:
        """Return the field's columns, or none if it is not there."""
        noted = (group for name in cells if is_note(name) and (group := _noted(name, self.flag)))
        for group in [self.given] if self.given else (*noted, *self.usual_in(cells)):
            addresses = [address for name in group if (address := _address(name, cells))]
            if len(addresses) == len(group):
                return addresses
        if self.numbered is None or self.given:
            return []
        series = [name for name in cells if re.fullmatch(self.numbered, plain_name(name))]
        return [(name,) for name in sorted(series, key=_number_then_name)]

    def usual_in(self, cells: Cells) -> Sequence[tuple[str, ...]]:
        return self.usual

    def may_be_nested(self, columns: Cells) -> bool:
        """Whether a dotted path could lead into one of these columns."""
        noted = (_noted(name, self.flag) for name in columns if is_note(name))
        paths = (name for name in chain(self.given, *self.usual, *noted) if "." in name)
        return any(_key(path.partition(".")[0], columns) is not None for path in paths)

    def missing(self, where: str, columns: Iterable[str]) -> InputError:
        names = list(columns)
        absent = [name for name in self.given if not _address(name, dict.fromkeys(names))]
        wanted = f"column {absent[0]!r}" if absent else f"{self.name} column"
        there = ", ".join(repr(name[:40]) for name in names[:20]) or "none"
        return InputError(f"{where} has no {wanted}; its columns are {there}.", f"Set {self.flag}.")


def references(option: str | int | Sequence[str | int] | None) -> tuple[str, ...]:
    """Return a column option as a tuple, whether none, one or several were given."""
    several = [option] if isinstance(option, str | int) else option or ()
    return tuple(map(str, several))


def require_one_label_column(options: Reading) -> None:
    if len(references(options.label_column)) > 1:
        raise InputError("Give --label-column once. Only classify reads several, as 0/1 columns.")


def columns_to_remember(options: Reading) -> Columns:
    """A run carries column names over to other files, but never positions."""
    given = {name: references(getattr(options, option)) for name, option in _OPTIONS.items()}
    return {
        name: list(columns)
        for name, columns in given.items()
        if any(columns) and not any(map(str.isdecimal, columns))
    }


def note(columns: Columns) -> str:
    """Return the name of a column that lets a file be read with no flags, whatever its others."""
    flags = ((flag(_OPTIONS[field]), name) for field in columns for name in columns[field])
    return shlex.join(["foretell", *(word for pair in flags for word in pair)])


def is_ours(cells: Cells) -> bool:
    """Whether the row has the columns that `label`, `suggest` and `review` add."""
    return "row" in cells and (SUGGESTED_LABEL in cells or CHOSEN_BY in cells)


def is_prodigys(cells: Cells) -> bool:
    return {"answer", "_input_hash", "_task_hash"} <= cells.keys()


def is_note(column: object) -> bool:
    return isinstance(column, str) and column.startswith(_NOTE)


@lru_cache(maxsize=64)
def _noted(column: str, wanted: str) -> tuple[str, ...]:
    with suppress(ValueError):  # it is some other text, with an open quotation mark
        return tuple(name for word, name in pairwise(shlex.split(column)) if word == wanted)
    return ()


def as_list(value: Any) -> Sequence[Any]:
    """A list may come as a cell's text, as JSON or as pandas writes it."""
    if isinstance(value, str) and _ARRAY.fullmatch(value.strip()):  # Python would join its items
        value = f"[{', '.join(item[0] for item in re.finditer(_ITEM, value))}]"
    parsers: list[Callable[[str], Any]] = [json.loads, ast.literal_eval]
    for parse in parsers:
        if isinstance(value, str) and value.lstrip().startswith("["):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = parse(value.strip())
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple) else [value]


def fold(name: str) -> str:
    return name.strip().casefold()


@lru_cache(maxsize=4096)  # every record asks about the same few names
def plain_name(column: object) -> str:
    return re.sub(r"[\s_]", "", str(column)).casefold()


def value_at(cells: Cells, address: Address) -> Any:
    value: Any = cells
    for key in address:
        value = _child(value, key)
    # A file with a note is our own, so its apostrophes are those that we put before formulas.
    return value[1:] if is_guarded(value) and any(map(is_note, cells)) else value


def _child(value: Any, key: str) -> Any:
    """Look into an object, or into each object of a list. Lists within a list are joined."""
    if isinstance(value, list):
        found = (item.get(key) if isinstance(item, Mapping) else None for item in value)
        return [item for child in found for item in (child if isinstance(child, list) else [child])]
    return value[key]


def _address(reference: str, cells: Cells) -> Address | None:
    """Resolve a name, a number from 1, or a dotted path."""
    if (column := _key(reference, cells)) is not None:
        return (column,)
    if reference.isdecimal():
        return (list(cells)[int(reference) - 1],) if 0 < int(reference) <= len(cells) else None
    address, value = [], cells
    for part in reference.split("."):
        example = value[0] if isinstance(value, list) and value else value
        if not isinstance(example, Mapping) or (key := _key(part, example)) is None:
            return None
        address.append(key)
        value = _child(value, key)
    return tuple(address)


def _key(name: str, cells: Cells) -> str | None:
    alike = (column for column in cells if plain_name(column) == plain_name(name))
    return name if name in cells else next(alike, None)


def _number_then_name(column: str) -> tuple[int, str]:
    return int(re.sub(r"\D", "", column) or 0), plain_name(column)
