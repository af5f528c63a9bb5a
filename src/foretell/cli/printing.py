"""Results on stdout, for people or as JSON."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from foretell.progress import printable

_MOST_CLASSES_IN_MATRIX, _MISTAKES_PRINTED = 15, 5
_SCORES = "precision", "recall", "f1", "support"
_ENTITY = "[{text}]({label}) {start}:{end}"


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
    valid = result.get("valid", {})
    figures = _figures(result) | {f"valid {name}": it for name, it in _figures(valid).items()}
    source = figures.pop("validation", None)  # a sentence
    _print_table([name.replace("_", " "), value] for name, value in figures.items())
    _print_details(valid or result)
    if source:
        print(f"\n{source}")


def print_predictions(
    predictions: Iterable[Mapping[str, Any]], *, as_json: bool, spans: bool = False
) -> None:
    """Print each as it comes. There is at least one. Whoever trained on `spans` gets them back."""
    for index, it in enumerate(predictions):
        if as_json:
            print("," if index else "[", json.dumps(_finite(it)))
        elif spans and "entities" in it:
            print("\t".join(_cell(_ENTITY.format_map(entity)) for entity in it["entities"]))
        elif "labels" in it:
            print((" " if "tokens" in it else ", ").join(map(_cell, it["labels"] or ())))
        elif "value" in it:
            print("" if it["value"] is None else f"{it['value']:.6g}")
        else:
            shares = it["probabilities"]
            shares = shares.values() if isinstance(shares, dict) else shares
            print(f"{_cell(str(it['label']))}\t{max(shares):.4f}" if shares else "")
    if as_json:
        print("]")


def _figures(result: Mapping[str, Any]) -> dict[str, str]:
    figures = {name: _cell(it) for name, it in result.items() if not isinstance(it, dict | list)}
    if "accuracy_interval" in result:
        figures["accuracy"] += " (95%: {:.4f} to {:.4f})".format(*result["accuracy_interval"])
    return figures


def _print_details(metrics: Mapping[str, Any]) -> None:
    classes = metrics.get("classes")
    for kind, table in ("entity", metrics.get("entity_types")), ("class", classes):
        if table:
            print()
            rows = ([name, *(scores[it] for it in _SCORES)] for name, scores in table.items())
            _print_table([[kind, "precision", "recall", "F1", "support"], *rows])
    if classes and "confusion" in metrics and len(classes) <= _MOST_CLASSES_IN_MATRIX:
        print()
        confusion = metrics["confusion"]
        rows = ([true, *(row.get(it, 0) for it in classes)] for true, row in confusion.items())
        _print_table([["true \\ predicted", *classes], *rows])
    if mistakes := metrics.get("mistakes"):
        print("\nThe worst mistakes:")
        for it in mistakes[:_MISTAKES_PRINTED]:
            _print_mistake(it)


def _print_mistake(it: Mapping[str, Any]) -> None:
    where, label, predicted = (_cell(it[name]) for name in ("where", "label", "predicted"))
    if "spans" in it:
        print(f"{where}:\n    labelled   {label}\n    predicted  {predicted}")
        return
    sure = f" at {it['confidence']:.0%}" if "confidence" in it else ""
    print(f"{where}: {predicted or 'no label'}{sure}, not {label or 'no label'}")
    print("   ", _cell(it["text"][:90]) + ("..." if it["text"][90:] else ""))


def _print_table(rows: Iterable[Iterable[Any]]) -> None:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.4f}" if abs(value) < 1000 else f"{value:,.1f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "undefined" if value is None else printable(" ".join(value.split()))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, Mapping):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
