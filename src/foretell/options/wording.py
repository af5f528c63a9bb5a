"""Messages name options as flags. A caller in Python is told of keywords."""

import os
import re
from contextlib import _GeneratorContextManager
from dataclasses import Field
from functools import partial
from typing import Any, get_args

from foretell.options.calls import Loading
from foretell.options.group import Group, choices_of, flag_of
from foretell.options.tasks import AnyPredict, AnyTrain
from foretell.progress import worded_by

# What is in quotes is the user's own text, and torchrun's flag has no keyword.
_FLAG = (
    r"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w/-])(?P<flag>--(?!nproc)[a-z][a-z-]*)"""
    r"(?P<value> \w+(?:[-.]\w+)*)?"
)


def in_python(kind: Any = Loading, *given: object) -> _GeneratorContextManager[None]:
    """Inside this block or function, messages name keywords: the call's own, or else train's.

    A path among the `given` arguments stays as it is.
    """
    return worded_by(partial(_with_keywords, kind, given))


def _with_keywords(kind: type[Group], given: tuple[object, ...], message: str) -> str:
    options: dict[str, Field[Any]] = {}
    for group in AnyTrain, AnyPredict, kind:
        options |= {flag_of(option): option for option in group.options.values()}

    def keyword(match: re.Match[str]) -> str:
        if not (flag := match["flag"]):
            return match[0]
        option, value = options.get(flag), match["value"] or ""
        name = option.name if option else flag[2:].replace("-", "_")
        if option and option.type is bool:
            return f"{name}=True{value}"
        choices = *get_args(option and choices_of(option)), "scratch", "onnx", "transformers"
        if re.fullmatch(r" [\d.]+", value):
            return f"{name}={value[1:]}"
        return f'{name}="{value[1:]}"' if value[1:] in choices else f"`{name}`{value}"

    paths = (os.path.normpath(value) for value in given if isinstance(value, str | os.PathLike))
    kept = (re.escape(path) for path in paths if " --" in path and path in message)
    return re.sub("|".join([*kept, _FLAG]), keyword, message)
