"""A group of options: a frozen dataclass whose fields carry their help and their bounds."""

import os
from collections.abc import Iterable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from functools import cache
from inspect import Parameter, Signature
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


class _Signature:
    """What `inspect.signature` gives for a group: its fields, with the positional ones first."""

    def __get__(self, _: object, kind: Any) -> Signature:
        return _signature_of(kind)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
class Group:
    """Its methods are written once, since generating them for each group slows every start."""

    options: ClassVar[dict[str, Field[Any]]] = {}  # by name, in the order of the groups
    _defaults: ClassVar[dict[str, object]] = {}  # of every field; MISSING where there is none
    _positional: ClassVar[list[str]] = []
    __signature__ = _Signature()

    def __init_subclass__(cls, heading: str = COMMON) -> None:
        """--help lists the class's own options under the `heading`."""
        own = {name: value for name, value in vars(cls).items() if _is_option(value)}
        for option in own.values():
            option.metadata = MappingProxyType({**option.metadata, "heading": heading})
        cls.options = {}
        for base in cls.__bases__:
            if issubclass(base, Group):
                cls.options |= base.options
        cls.options |= own
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out its signature
        declared = fields(dataclass(init=False, repr=False, eq=False, kw_only=True)(cls))  # type: ignore[arg-type]
        cls._defaults = {member.name: member.default for member in declared}
        cls._positional = [member.name for member in declared if not member.kw_only]

    def __init__(self, *arguments: object, **keywords: object) -> None:
        given = dict(zip(self._positional, arguments, strict=False), **keywords)
        values = self._defaults | given
        is_dropped = len(given) < len(arguments) + len(keywords)  # one too many, or given twice
        is_unknown = len(values) > len(self._defaults)
        if is_dropped or is_unknown or any(value is MISSING for value in values.values()):
            self.__signature__.bind(*arguments, **keywords)  # which raises the usual TypeError
        vars(self).update(values)
        self.__post_init__()

    def __post_init__(self) -> None:
        for name, option in self.options.items():
            value = getattr(self, name)
            if value is option.default:
                continue
            if hasattr(value, "tolist"):
                value = value.tolist()  # JSON has no NumPy
                object.__setattr__(self, name, value)
            if value is not None and (choices := choices_of(option)):
                checks.check_choice(flag_of(option), value, choices)
            if bounds := option.metadata["bounds"]:
                whole = option.type in (int, int | None)
                checks.check_number(name, value, whole=whole, **bounds)
                checks.check_number(name, value if whole else None, below=2**63)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __repr__(self) -> str:
        values = (f"{name}={getattr(self, name)!r}" for name in self._defaults)
        return f"{type(self).__name__}({', '.join(values)})"

    def _values(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self._defaults)

    def given(self) -> dict[str, object]:
        """Return the options that are not at their defaults."""
        values = vars(self)
        return {
            name: value
            for name, option in self.options.items()
            if (value := values[name]) is not None
            and (option.default is None or value not in (option.default, []))
        }

    def part(self, kind: type[_Part], *data: Source) -> _Part:
        """Return those of these options that `kind` has."""
        shared = {name: value for name, value in self.given().items() if name in kind.options}
        return kind(*data, **shared)


def _is_option(value: object) -> bool:
    return isinstance(value, Field) and bool(value.metadata)


@cache
def _signature_of(kind: Any) -> Signature:
    parameters = [
        Parameter(
            member.name,
            Parameter.KEYWORD_ONLY if member.kw_only else Parameter.POSITIONAL_OR_KEYWORD,
            default=Parameter.empty if member.default is MISSING else member.default,
            annotation=member.type,
        )
        for member in fields(kind)
    ]
    return Signature(sorted(parameters, key=lambda parameter: parameter.kind))


def flag_of(option: Field[Any]) -> str:
    return option.metadata["flag"] or checks.flag(option.name)


def choices_of(option: Field[Any]) -> object:
    """Return the Literal in its type, if there is one."""
    kinds = option.type, *get_args(option.type)
    return next((kind for kind in kinds if get_origin(kind) is Literal), None)
