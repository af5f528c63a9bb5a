"""Refusing an option's value, with a message that names its flag."""

import math
from collections.abc import Iterable
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, Literal, TypeVar, get_args, get_origin

from foretell.errors import InputError

_Options = TypeVar("_Options")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def options_from(kind: type[_Options], keywords: dict[str, Any], *, last: bool = True) -> _Options:
    """Build options from the keywords that are theirs. After the `last`, none may be left."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    given = {name: keywords.pop(name) for name in names & keywords.keys()}
    # NumPy's numbers become Python's, which can be saved as JSON.
    given |= {
        name: it.tolist()
        for name, it in given.items()
        if isinstance(it, Real) and hasattr(it, "tolist")
    }
    options = kind(**given)
    if last and keywords:
        raise InputError(f"There is no option named {min(keywords)!r} here.")
    return options


def refuse(options: object, names: Iterable[str], reason: str) -> None:
    """An option that would have no effect is an error."""
    for name in _given(options, names):
        raise InputError(f"{flag(name)} {reason}, or leave it out.")


def refuse_unused(options: object, names: Iterable[str], reason: str) -> None:
    for name in _given(options, names):
        raise InputError(f"{flag(name)} has no effect: {reason}. Leave it out.")


def _given(options: object, names: Iterable[str]) -> list[str]:
    values = {name: getattr(options, name, None) for name in names}
    return [
        name
        for name, it in values.items()
        if it is not False and it not in (None, "default", (), [])
    ]


def check_number(
    name: str,
    value: object,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
    below: float = math.inf,
    whole: bool = False,
) -> None:
    """Refuse a value that is given and lies outside the bounds."""
    if value is None:
        return
    number: Any = value
    if isinstance(value, Integral if whole else Real):
        if least <= number <= most and above < number < below:
            return
    bounds = {"at least": least, "above": above, "at most": most, "below": below}
    wanted = " and ".join(f"{words} {at}" for words, at in bounds.items() if math.isfinite(at))
    raise InputError(f"{flag(name)} must be a {'whole ' * whole}number {wanted}, not {value!r}.")


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that the Literal type `choices` does not list."""
    if value not in get_args(choices):
        raise InputError(
            f"{name} must be {' or '.join(map(str, get_args(choices)))}, not {value!r}."
        )


def check_choices(options: Any) -> None:
    """Check each field of a dataclass whose type is a Literal."""
    for field in fields(options):
        value = getattr(options, field.name)
        for kind in field.type, *get_args(field.type):
            if value is not None and get_origin(kind) is Literal:
                check_choice(flag(field.name), value, kind)
