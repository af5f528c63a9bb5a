"""Results on stdout, for people or as JSON."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any

from foretell.progress import printable


def print_json(value: Any) -> None:
    print(json.dumps(_finite(value), indent=2))


def print_text(text: str, end: str = "\n") -> None:
    """A terminal gets control characters spelled out; a file or pipe gets the text as it is."""
    print(printable(text) if sys.stdout.isatty() else text, end=end, flush=True)


def print_result(result: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    for item in result.get("items", ()):
        print(f"{item['log_prob']:10.4f}  {item['text']!r}")
    rows = {name: value for name, value in result.items() if not isinstance(value, dict)}
    rows |= {f"valid {name}": value for name, value in result.get("valid", {}).items()}
    rows.pop("items", None)
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{name.replace('_', ' '):{width}}  {_number(value)}")


def _number(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(_number, value))
    if isinstance(value, float):
        return f"{value:,.4f}" if abs(value) < 1000 else f"{value:,.1f}"
    return f"{value:,}"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, Mapping):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
