"""Giving a command a flag for each option of a group, and opening the model that it names."""

import inspect
import os
from collections.abc import Callable
from dataclasses import Field
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from cyclopts import Group, Parameter

import foretell
from foretell.options import group
from foretell.options.calls import Loading

ModelName = Annotated[str, Parameter(help="A run folder, a Hugging Face folder, or a hub name.")]
Json = Annotated[bool, Parameter(help="Print the result as one JSON value.")]

_Command = TypeVar("_Command", bound=Callable[..., None])
_Model = TypeVar("_Model", bound="foretell.Model")


def flags(*kinds: type[group.Group]) -> Callable[[_Command], _Command]:
    """The command's `**options` become these flags. It gets only those that were given."""

    def decorate(command: Any) -> Any:
        signature = inspect.signature(command)
        *own, _ = signature.parameters.values()
        options = {name: option for kind in kinds for name, option in kind.options.items()}
        options.pop("progress", None)  # a command always shows it
        # The common flags stand first, with the command's own.
        headings = dict.fromkeys(option.metadata["heading"] for option in options.values())
        panels = {}
        for place, heading in enumerate(headings):
            panels[heading] = Parameter(group=Group(heading, sort_key=place))
        panels[group.COMMON] = Parameter()
        added = [
            _parameter(option, panels[option.metadata["heading"]]) for option in options.values()
        ]
        parameters = [*own, *added]
        command.__signature__ = signature.replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _parameter(option: Field[Any], panel: Parameter) -> inspect.Parameter:
    kind: Any = option.type
    if os.PathLike[str] in get_args(kind) and option.name != "base":  # a hub name is no path
        kind = Path | None
    elif type(None) in get_args(kind):  # Python may take more, but a flag takes the first of them
        kind = get_args(kind)[0] | None
    flag = Parameter(
        name=group.flag_of(option),
        help=option.metadata["help"],
        show_default=bool(option.default),
        allow_leading_hyphen=option.name == "stop",
    )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default,
        annotation=Annotated[kind, flag, panel],
    )


def named(kind: type[_Model], model: str, options: dict[str, Any]) -> _Model:
    """Take the hardware's flags out of `options`. No weights are read until the model is used."""
    return kind(model, **{name: options.pop(name) for name in Loading.options if name in options})
