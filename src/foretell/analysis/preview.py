"""What was read, shown before training. A person sees here the misreads that no rule foresees."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from foretell.data.choose.records import Question
from foretell.data.conversations import Conversation
from foretell.data.splits import Labelled
from foretell.data.tag.entities import is_bio
from foretell.data.tag.records import Tagged
from foretell.data.text.records import FEATURES, Text
from foretell.progress import is_shown, notify
from foretell.runs.settings import FeatureColumn, NumberColumn

_CHARACTERS, _ITEMS = 100, 12  # shown of a text, and of a list
_CLASSES = 40  # of more than these, the commonest and the rarest are shown


def preview(data: Any) -> None:
    """Show the first row of a recipe's data, and the count of each class."""
    if not is_shown():
        return
    if not isinstance(data, Labelled):  # running text
        pieces = (piece for document in data.documents for piece in document.pieces())
        notify(f"The text starts: {_quoted(next(filter(str.strip, pieces), ''))}")
        return
    if not data.train:
        return
    first, names = data.train[0], data.facts.get("labels", [])
    where = first.where if isinstance(first, Conversation) else first.record.where
    parts = (f"\n  {name}: {_quoted(value)}" for name, value in _parts(first, names))
    notify(f"The first row, {where}:{''.join(parts)}")
    for place, column in enumerate(getattr(data, "features", ())):
        _show_column(column, [text.values[place] for text in data.train])
    if isinstance(first, Text) and not names:
        values = [text.target for text in data.train]
        notify(f"The labels run from {min(values):.15g} to {max(values):.15g}.")
    elif isinstance(first, Text):
        counts = Counter[str | None](dict.fromkeys(names, 0))  # a class may have only its name
        counts.update(name for text in data.train for name in _classes(text, names))
        counts.update(None for text in data.train if text.target == ())
        _show_counts("Rows of each class", counts)
    elif isinstance(first, Question):
        _show_counts("Right answers", Counter(question.label + 1 for question in data.train))
    elif isinstance(first, Tagged) and is_bio(names):
        spans = (span for item in data.train for span in item.entities)
        _show_counts("Entities of each type", Counter(kind for *_, kind in spans))
    elif isinstance(first, Tagged):
        _show_counts("Tags", Counter(tag for item in data.train for tag in item.labels))


def _parts(item: Any, names: Sequence[str]) -> list[tuple[str, Any]]:
    if isinstance(item, Text):
        label = _classes(item, names) if names else item.target
        if names and isinstance(item.target, int):
            label = names[item.target]
        texts = zip(("text", "second text"), item.parts, strict=False)
        values = zip(map(_quoted, item.record.fields.get(FEATURES, ())), item.values, strict=True)
        return [*texts, *values, ("label", label)]
    if isinstance(item, Question):
        answer = item.choices[item.label or 0]
        return [("context", item.context), ("options", item.choices), ("answer", answer)]
    if isinstance(item, Tagged):
        parts = [(f"{item.per}s", item.units), ("tags", item.labels)]
        if item.has_overlap:  # the tags show only the outermost
            marked = [f"[{item.raw[start:end]}]({kind})" for start, end, kind in item.entities]
            parts.append(("entities", marked))
        return parts
    return [(message["role"], message["content"]) for message in item.messages[:_ITEMS]]


def _show_column(column: FeatureColumn, values: Sequence[Any]) -> None:
    if isinstance(column, NumberColumn):
        held = f"numbers, from {column.knots[0]:.15g} to {column.knots[-1]:.15g}"
    else:
        held = f"categories, of which there are {len(set(values) - {''}):,}"
    if missing := sum(value in (None, "") for value in values):
        held += f"; {missing:,} missing"
    notify(f"{_quoted(column.name)} is read as {held}.")


def _classes(text: Text, names: Sequence[str]) -> list[str]:
    indices = text.target if isinstance(text.target, tuple) else [text.target]
    return [names[index] for index in indices]


def _show_counts(title: str, counts: Counter[Any]) -> None:
    def named(name: str | int | None) -> str:
        if name is None:
            return "no label"
        return f"option {name}" if isinstance(name, int) else _quoted(name)

    shown = [f"{named(name)}: {count:,}" for name, count in counts.most_common()]
    if (more := len(shown) - _CLASSES) > 0:
        shown[_CLASSES // 2 : -_CLASSES // 2] = [f"and {more:,} more"]
    notify(f"{title}: {', '.join(shown)}")


def _quoted(value: Any) -> str:
    """`repr` spells out line breaks, and whatever a terminal would obey or hide."""
    if isinstance(value, list):
        more = ", ..." if len(value) > _ITEMS else ""
        return f"[{', '.join(map(_quoted, value[:_ITEMS]))}{more}]"
    if isinstance(value, str):
        return repr(value[:_CHARACTERS]) + ("..." if len(value) > _CHARACTERS else "")
    return "missing" if value is None else f"{value:.15g}"
