"""Results on stdout, for people or as JSON."""

import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from foretell.progress import printable

_MOST_CLASSES, _MISTAKES_PRINTED, _WORDS_PRINTED = 15, 5, 8
_SCORES = "precision", "recall", "f1", "support"
_ENTITY = "[{text}]({label}) {start}:{end}"
_UNSURE = "(unsure)"
_NOT_BY_GROUP = "accuracy_interval", "majority_baseline", "log_prob", "unknown_tokens"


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
    print_table([name.replace("_", " "), value] for name, value in figures.items())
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
            continue
        print(_answer(it, spans))
        if words := sorted(it.get("words", ()), key=lambda word: -abs(word["effect"])):
            strongest = (
                f"{it['effect']:+.3f} {_cell(it['text'])}" for it in words[:_WORDS_PRINTED]
            )
            print("   ", "  ".join(strongest))
    if as_json:
        print("]")


def print_comparison(result: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    _print_rows(
        it
        | {name: round(it[name]) for name in ("megabytes", "examples_per_second") if it[name] > 9}
        for it in result["models"]
    )
    print(f"\nDifferences on the same {result['examples']:,} rows:")
    _print_rows(
        {
            "model": it["model"],
            "minus": it["baseline"],
            "difference": f"{it['difference']:+.4f}",
            "95% interval": "{:+.4f} to {:+.4f}".format(*it["interval"]),
            "better": it["better"] or "cannot tell",
        }
        for it in result["differences"]
    )


def _answer(it: Mapping[str, Any], spans: bool) -> str:
    if spans and "entities" in it:
        return "\t".join(_cell(_ENTITY.format_map(entity)) for entity in it["entities"])
    if "labels" in it:
        labels = (_UNSURE if label is None else _cell(label) for label in it["labels"] or ())
        return (" " if "tokens" in it else ", ").join(labels)
    if "value" in it:
        return "" if it["value"] is None else f"{it['value']:.6g}"
    shares = it["probabilities"]
    shares = shares.values() if isinstance(shares, dict) else shares
    label = _UNSURE if it["label"] is None else _cell(str(it["label"]))
    return f"{label}\t{max(shares):.4f}" if shares else ""


def _figures(result: Mapping[str, Any]) -> dict[str, str]:
    figures = {name: _cell(it) for name, it in result.items() if not isinstance(it, dict | list)}
    figures.pop("group_by", None)  # it heads its table
    if result.get("accuracy_interval"):
        figures["accuracy"] += " (95%: {:.4f} to {:.4f})".format(*result["accuracy_interval"])
    return figures


def _print_details(metrics: Mapping[str, Any]) -> None:
    classes = metrics.get("classes", {})
    # A tagger of entities is judged by those, and not by its tags.
    kind = "entity" if "entity_types" in metrics else "class"
    if table := metrics.get("entity_types", classes):
        from foretell.tasks.metrics import weakest_first  # which imports PyTorch

        weakest = weakest_first(table)
        shown = weakest if len(table) <= _MOST_CLASSES else weakest[:10]
        print("\nWeakest first" + f", {len(shown)} of {len(table):,}" * (shown != weakest) + ":")
        _print_rows({kind: name, **{it: table[name][it] for it in _SCORES}} for name in shown)
    if pairs := metrics.get("confused_pairs"):
        print("\nThe most confused pairs:")
        _print_rows(pairs[:5])
    if "accuracy" in metrics and "confusion" in metrics and len(classes) <= _MOST_CLASSES:
        print()
        confusion = metrics["confusion"]
        rows = ([true, *(row.get(it, 0) for it in classes)] for true, row in confusion.items())
        print_table([["true \\ predicted", *classes], *rows])
    if thresholds := metrics.get("thresholds"):
        print("\nWith predict --threshold:")
        _print_rows(_distinct(thresholds))
    if groups := metrics.get("groups"):
        print()
        names = [it for it in max(groups.values(), key=len) if it not in _NOT_BY_GROUP]
        rows = (
            [group or "(empty)", *(_figures(figures).get(it) for it in names)]
            for group, figures in groups.items()
        )
        print_table([[metrics["group_by"], *(it.replace("_", " ") for it in names)], *rows])
    if mistakes := metrics.get("mistakes"):
        print("\nThe worst mistakes:")
        for it in mistakes[:_MISTAKES_PRINTED]:
            _print_mistake(it)


def _distinct(thresholds: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Leave out each threshold that changes nothing from the one before."""
    before = None
    for row in thresholds:
        figures = _figures(row)
        figures.pop("accuracy_interval", None)
        if (now := list(figures.values())[1:]) != before:
            yield figures | {"threshold": f"{row['threshold']:g}"}
        before = now


def _print_rows(rows: Iterable[Mapping[str, Any]]) -> None:
    first, *rest = rows
    header = ["F1" if name == "f1" else name.replace("_", " ") for name in first]
    print_table([header, *(row.values() for row in (first, *rest))])


def _print_mistake(it: Mapping[str, Any]) -> None:
    where, label, predicted = (_cell(it[name]) for name in ("where", "label", "predicted"))
    if "spans" in it:
        print(f"{where}:\n    labelled   {label}\n    predicted  {predicted}")
        return
    if "missed" in it:
        wrong = (f"{kind} {', '.join(it[kind])}" for kind in ("missed", "extra") if it[kind])
        print(f"{where}: {_cell('; '.join(wrong))}")
    else:
        sure = f" at {it['confidence']:.0%}" if "confidence" in it else ""
        print(f"{where}: {predicted or 'no label'}{sure}, not {label or 'no label'}")
    if it["text"]:  # a question may be all options
        print("   ", _cell(it["text"][:90]) + ("..." if it["text"][90:] else ""))


def print_table(rows: Iterable[Iterable[Any]]) -> None:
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
