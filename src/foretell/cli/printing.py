"""Results on stdout, as JSON or for people. The wording and layout are in templates/."""

import json
import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.cells import cell_len, set_cell_size

from foretell.progress import key_in_words, printable, shared_folder

Result = Mapping[str, Any]
Cells = Iterable[Iterable[Any]]

_WIDTH = 100  # of a training summary, and of any output that goes to no terminal
_WORDS_PRINTED = 8
_ENTITY = "[{text}]({label}) {start}:{end}"
_UNSURE = "(unsure)"
_NOTES = {"shortened": "\t(shortened)", "unknown": "\t(no word is known to the model)"}


def print_json(value: Any) -> None:
    print(json.dumps(_finite(value), indent=2))


def print_text(text: str, end: str = "\n") -> None:
    """A terminal gets control characters spelled out; a file or pipe gets the text as it is."""
    print(printable(text) if sys.stdout.isatty() else text, end=end, flush=True)


def print_training(
    summary: Result, task: str, folder: str | os.PathLike[str], as_json: bool = False
) -> None:
    """Say how good the model is and how that is known, what was trained, and what to do next."""
    run = printable(shlex.quote(os.fspath(folder)))
    _print(
        "distilling.txt" if "teacher" in summary else "training.txt",
        summary,
        as_json,
        task=task,
        run=run,
    )


def print_result(result: Result, *, as_json: bool) -> None:
    _print("result.txt", result, as_json)


def print_calibration(result: Result, *, as_json: bool) -> None:
    _print("calibration.txt", result, as_json)


def print_comparison(result: Result, *, as_json: bool) -> None:
    _print("comparison.txt", result, as_json)


def print_predictions(predictions: Iterable[Result], *, as_json: bool, spans: bool = False) -> None:
    """Print each as it comes. Whoever trained on `spans` gets them back."""
    index = -1
    for index, result in enumerate(predictions):
        if as_json:
            print("," if index else "[", json.dumps(_finite(result)))
            continue
        notes = "".join(note for key, note in _NOTES.items() if result.get(key))
        print(_answer(result, spans) + notes)
        if words := sorted(result.get("words", ()), key=lambda word: -abs(word["effect"])):
            strongest = (
                f"{word['effect']:+.3f} {_cell(word['text'])}" for word in words[:_WORDS_PRINTED]
            )
            print("   ", "  ".join(strongest))
    if as_json:
        print("[]" if index < 0 else "]")


def print_table(rows: Cells) -> None:
    print(_table(rows))


def _print(template: str, result: Result, as_json: bool, **values: str) -> None:
    if as_json:
        print_json(result)
        return
    import jinja2  # which --help does not need

    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(__package__), jinja2.PackageLoader("foretell.reports")]
        ),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    filters = _cell, _cut, _formatted, _fits, _heading, _table, _tables, _wrapped
    templates.filters |= {function.__name__.lstrip("_"): function for function in filters}
    templates.filters["shared_folder"] = shared_folder
    print(templates.get_template(template).render(values, result=result), end="")


def _answer(result: Result, spans: bool) -> str:
    if spans and "entities" in result:
        return "\t".join(_cell(_ENTITY.format_map(entity)) for entity in result["entities"])
    if "entities" in result:
        return _with_entities(result["tokens"], result["labels"], result["entities"])
    if "labels" in result:
        labels = [_UNSURE if label is None else _cell(label) for label in result["labels"] or ()]
        if any(len(token) > 1 for token in result.get("tokens", ())):  # words, and not characters
            labels = list(map("{}/{}".format, map(_cell, result["tokens"]), labels))
        return (" " if "tokens" in result else ", ").join(labels)
    if "value" in result:
        return "" if result["value"] is None else f"{result['value']:.6g}"
    probabilities = result["probabilities"]
    probabilities = probabilities.values() if isinstance(probabilities, dict) else probabilities
    label = _UNSURE if result["label"] is None else _cell(str(result["label"]))
    if not probabilities:
        return ""
    line = f"{label}\t{max(probabilities):.4f}"
    # The score can be low where the probability is high, which would look like an error.
    score = result.get("score", max(probabilities))
    if result["label"] is None and not math.isclose(score, max(probabilities), abs_tol=1e-4):
        line += f"\t(its score, {score:.4f}, is below the threshold)"
    return line


def _with_entities(tokens: list[str], tags: list[str | None], entities: list[Result]) -> str:
    """Write "the [red bird](pet) sat". An entity is sought only among the tagged tokens."""
    gap = " " if any(len(token) > 1 for token in tokens) else ""
    pairs = zip(tokens, tags, strict=True)
    tagged = gap.join("\0" * len(token) if tag in ("O", "o") else token for token, tag in pairs)
    line, marked, done = gap.join(tokens), "", 0
    for entity in entities:
        letters = r"\s*".join(map(re.escape, "".join(entity["text"].split())))
        found = re.compile(letters).search(tagged, done)
        start, end = found.span() if found else (done, done)
        marked, done = f"{marked}{line[done:start]}[{entity['text']}]({entity['label']})", end
    return _cell(marked + line[done:])


def _formatted(result: Result) -> dict[str, str]:
    """Return each single value as text, with its interval if it has one."""
    metrics = {}
    for name, value in result.items():
        if isinstance(value, dict | list):
            continue
        if name.endswith(("_interval", "learned_rows", "group_by")):
            continue
        metrics[name] = _cell(value)
        if interval := result.get(f"{name}_interval"):
            low, high = (_cell(float(end)) for end in interval)
            metrics[name] += f" (95%: {low} to {high})"
    return metrics


def _table(rows: Cells) -> str:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)


def _tables(rows: list[list[Any]]) -> Iterator[str]:
    """The columns that do not fit go in further tables, each with the first column again."""
    while len(rows[0]) > 1:
        widths = range(3, len(rows[0]) + 1)
        stop = 2 + sum(_fits(_table(row[:width] for row in rows)) for width in widths)
        yield _table(row[:stop] for row in rows)
        rows = [[row[0], *row[stop:]] for row in rows]


def _fits(table: str) -> bool:
    return max(map(cell_len, table.split("\n"))) <= shutil.get_terminal_size((_WIDTH, 0)).columns


def _wrapped(text: str) -> str:
    from rich.console import Console  # which predictions do not need
    from rich.text import Text

    return "\n".join(line.plain.rstrip() for line in Text(_cell(text)).wrap(Console(), _WIDTH))


def _cut(text: str, width: int) -> str:
    text = _cell(text)
    return text if cell_len(text) <= width else set_cell_size(text, width - 3) + "..."


def _heading(name: str) -> str:
    return "F1" if name == "f1" else key_in_words(name)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.4f}" if abs(value) < 1000 else f"{value:,.1f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "undefined" if value is None else printable(" ".join(value.split()))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
