"""Refusing an option's value, with a message that names its flag."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, get_args

from foretell.errors import InputError


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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
        for name, value in values.items()
        if value is not False and value not in (None, "default", (), [])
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
    given = (f"{words} {bound}" for words, bound in bounds.items() if math.isfinite(bound))
    kind = "whole number" if whole else "number"
    raise InputError(f"{flag(name)} must be a {kind} {' and '.join(given)}, not {value!r}.")


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that the Literal type `choices` does not list."""
    if value not in get_args(choices):
        raise InputError(
            f"{name} must be {' or '.join(map(str, get_args(choices)))}, not {value!r}."
        )
