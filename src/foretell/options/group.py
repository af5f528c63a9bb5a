"""A group of options: a frozen dataclass whose fields carry their help and their bounds."""

import os
from collections.abc import Iterable
from dataclasses import Field, dataclass, field
from types import MappingProxyType
from typing import Any, ClassVar, Literal, TypeVar, dataclass_transform, get_args, get_origin

from foretell import checks

PathName = str | os.PathLike[str]
Source = PathName | Iterable[Any]
COMMON = "Common"  # the heading of the options that most users need
LARGEST = 1e18  # past this, arithmetic on an option overflows

_Part = TypeVar("_Part", bound="Group")


def option(help: str, default: object = None, *, flag: str = "", **bounds: float) -> Any:
    """`bounds` are those of `check_number`. `flag` is for one that is not named as its keyword."""
    return field(default=default, metadata={"help": help, "flag": flag, "bounds": bounds})


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Group:
    options: ClassVar[dict[str, Field[Any]]] = {}  # by name, in the order of the groups

    def __init_subclass__(cls, heading: str = COMMON) -> None:
        """--help lists the class's own options under the `heading`."""
        own = {name: it for name, it in vars(cls).items() if isinstance(it, Field) and it.metadata}
        for it in own.values():
            it.metadata = MappingProxyType({**it.metadata, "heading": heading})
        bases = (base.options for base in cls.__bases__ if issubclass(base, Group))
        cls.options = {name: it for each in (*bases, own) for name, it in each.items()}
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, it in self.options.items():
            if hasattr(value := getattr(self, name), "tolist"):
                object.__setattr__(self, name, value := value.tolist())  # JSON has no NumPy
            if value is not None and (choices := choices_of(it)):
                checks.check_choice(flag_of(it), value, choices)
            if bounds := it.metadata["bounds"]:
                whole = it.type in (int, int | None)
                checks.check_number(name, value, whole=whole, **bounds)
                checks.check_number(name, value if whole else None, below=2**63)

    def given(self) -> dict[str, object]:
        """Return the options that are not at their defaults."""
        values = ((it, getattr(self, name)) for name, it in self.options.items())
        return {
            it.name: value
            for it, value in values
            if value is not None and (it.default is None or value not in (it.default, []))
        }

    def part(self, kind: type[_Part], *data: Source) -> _Part:
        """Return those of these options that `kind` has."""
        shared = {name: it for name, it in self.given().items() if name in kind.options}
        return kind(*data, **shared)


def flag_of(option: Field[Any]) -> str:
    return option.metadata["flag"] or checks.flag(option.name)


def choices_of(option: Field[Any]) -> object:
    """Return the Literal in its type, if there is one."""
    kinds = option.type, *get_args(option.type)
    return next((it for it in kinds if get_origin(it) is Literal), None)
