"""Giving a function the fields of an options class as arguments, for callers, `help` and mypy."""

import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from difflib import get_close_matches
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from foretell.errors import InputError
from foretell.options.wording import in_python as in_python

P = ParamSpec("P")
First = TypeVar("First")
Result = TypeVar("Result")

_END = object()


def takes(
    kind: Callable[P, object],
) -> Callable[[Callable[[First, Any], Result]], Callable[Concatenate[First, P], Result]]:
    """Turn `f(first, options: kind)` into `f(first, <the arguments of kind>)`."""

    def decorate(function: Any) -> Any:
        def call(*args: object, **keywords: object) -> object:
            for name in keywords:
                if name not in signature.parameters:
                    nearest = get_close_matches(name, signature.parameters, 1)
                    hint = f"Did you mean {nearest[0]!r}?" if nearest else "help() lists them."
                    raise InputError(f"{function.__name__} has no keyword {name!r}. {hint}")
            if function.__name__ == "train" and len(args) > 2:
                raise InputError(
                    "train takes the labels in its rows, and options as keywords: "
                    'train(task, [{"text": text, "label": label} for text, label in zip(X, y)]). '
                    "For fit(X, y), use TextClassifier or TextRegressor from "
                    "foretell.integrations.sklearn."
                )
            bound = signature.bind(*args, **keywords)
            names = [name for name in fields if name in bound.arguments]
            given: Any = {name: bound.arguments.pop(name) for name in names}
            with in_python(kind, *given.values()):
                result = function(*bound.args, options=kind(**given))  # type: ignore[call-arg]
            return _each_in_python(result, kind) if inspect.isgenerator(result) else result

        signature = inspect.signature(_presented(call, function, kind))
        fields = inspect.signature(kind).parameters
        return call

    return decorate


def _each_in_python(items: Generator[Any, Any, Any], kind: Any) -> Iterator[Any]:
    """A generator does its work after the call has returned."""
    with closing(items):
        while True:
            with in_python(kind):
                if (item := next(items, _END)) is _END:
                    return
            yield item


def narrowed(
    kind: Callable[P, object],
) -> Callable[[Callable[Concatenate[First, ...], Result]], Callable[Concatenate[First, P], Result]]:
    """Turn a method of every task into one that shows only the keywords of `kind`."""
    return lambda method: _presented(lambda *a, **k: method(*a, **k), inspect.unwrap(method), kind)


def _presented(call: Any, function: Any, kind: Any) -> Any:
    own, theirs = inspect.signature(function), inspect.signature(kind).parameters
    parameters = [parameter for name, parameter in own.parameters.items() if name != "options"]
    parameters += [parameter for name, parameter in theirs.items() if name not in kind.options]
    parameters += [theirs[name] for name in kind.options]
    parameters.sort(key=lambda parameter: parameter.kind)
    wraps(function)(call).__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call.__annotations__.pop("self", None)
    call.__annotations__["return"] = own.return_annotation
    lines = (f"    {name}: {option.metadata['help']}" for name, option in kind.options.items())
    call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keywords:", *lines])
    return call
