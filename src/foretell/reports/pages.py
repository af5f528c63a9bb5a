"""Filling the HTML templates. Every value is escaped, so users' text stays text."""

import base64
import math
import zlib
from typing import Any

import jinja2
import numpy as np

from foretell.progress import key_in_words, printable, shared_folder
from foretell.reports.labels import visible
from foretell.reports.maps import COLOURS, Maps, Weights

_MANY_WEIGHTS = 10_000_000
_FAINT = 0.001  # a page of many weights leaves out those below this, which halves its size
_LONGEST_LIST = 30


def render(template: str, **values: Any) -> str:
    page = _templates.get_template(template).render(values)
    return page.encode(errors="backslashreplace").decode()  # half a character cannot be saved


def viewer_data(maps: Maps) -> dict[str, Any]:
    """Return what viewer.js reads. It unpacks one layer at a time."""
    least = _FAINT if maps.weights.size > _MANY_WEIGHTS else 0
    return {
        "tokens": [visible(token) for token in maps.tokens],
        "colours": COLOURS,
        "least": least,
        "layers": [_packed(layer, least) for layer in maps.weights],
    }


def _packed(weights: Weights, least: float) -> str:
    """Keep each weight's root in one byte, which holds the weight to within 0.004."""
    roots = np.rint(np.sqrt(weights, where=weights >= least, out=np.zeros_like(weights)) * 255)
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)  # quick, and little repeats here but zeros
    packed = deflate.compress(roots.astype(np.uint8).tobytes()) + deflate.flush()
    return base64.b64encode(packed).decode()


def readable(value: object) -> str:
    """Write a setting, a metric or a user's text for a person."""
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() if math.isnan(value):
            return "–"
        case float() if 0.9999 < value < 1:  # not to be rounded up to a perfect score
            return f"{value:.7g}"
        case float():
            return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
        case list() | tuple():
            hidden = len(value) - _LONGEST_LIST
            more = f" and {hidden:,} more" if hidden > 0 else ""
            return ", ".join(map(readable, value[:_LONGEST_LIST])) + more or "–"
        case dict():
            given = (
                f"{name}: {readable(item)}" for name, item in value.items() if item is not None
            )
            return readable(list(given))
        case str() if value.isspace():
            return visible(value)
    return printable(str(value))


def score(value: float) -> str:
    """Write a metric for a column, in which all have the same number of decimals."""
    rounds_to_one = 0.9995 <= value < 1  # which would pass for a perfect score
    return f"{min(value, 0.999) if rounds_to_one else value:,.3f}" if math.isfinite(value) else "–"


def percent(fraction: float) -> str:
    if fraction < 1 - 1e-9:  # only a perfect score is 100%
        fraction = min(fraction, 0.999)
    return f"{fraction:.1%}"


def heading(key: str) -> str:
    return key_in_words(key).replace("f1", "F1")


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_filters = heading, percent, printable, readable, score, shared_folder, viewer_data
_templates.filters |= {function.__name__: function for function in _filters}
