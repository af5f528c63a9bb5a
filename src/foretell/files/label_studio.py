"""Label Studio's exports, full and minimal, as rows with a text, a label and spans."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from foretell.errors import InputError
from foretell.files.columns import Cells, as_list
from foretell.progress import notify

_WHOLE_TEXT_ANSWERS = "choices", "rating", "number"


class _Task(NamedTuple):
    data: Cells  # what was shown
    answers: Cells | None  # by the name of each control; None if nobody has answered


def with_plain_columns(
    located: Iterable[tuple[str, Any]], *, labels: bool
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each row's place, its cells, and the columns to look for fields in.

    The last two differ only in an export. If `labels`, its unanswered tasks are left out.
    """
    rest = iter(located)
    first = list(islice(rest, 1))
    if not first or not (_is_full(first[0][1]) or _is_minimal(first[0][1])):
        yield from ((where, cells, cells) for where, cells in chain(first, rest))
        return
    rows = [(where, cells, _task(cells, where)) for where, cells in chain(first, rest)]
    # A control that was left untouched is absent from its task.
    controls = dict.fromkeys(name for *_, task in rows for name in task.answers or ())
    answered = [task.answers for *_, task in rows if task.answers]
    of_spans = [name for name in controls if any(_are_spans(it.get(name)) for it in answered)]
    of_text = [name for name in controls if name not in of_spans]
    if labels and (waiting := [where for where, _, task in rows if task.answers is None]):
        notify(f"Leaving out {len(waiting):,} tasks with no annotation, from {waiting[0]} on.")
    for where, cells, task in rows:
        if labels and task.answers is None:
            continue
        answers = controls | dict(task.answers or {})
        columns = {**cells, **task.data, **answers}
        texts = [value for value in task.data.values() if isinstance(value, str)]
        if len(texts) == 1:
            columns.setdefault("text", texts[0])
        if len(of_text) == 1 and "label" not in cells and "label" not in of_text:
            columns["label"] = answers[of_text[0]]
        if of_spans:
            columns["spans"] = [span for it in of_spans for span in as_list(answers[it] or [])]
        yield where, cells, columns


def _is_full(cells: Any) -> bool:
    if not isinstance(cells, Mapping) or not isinstance(cells.get("data"), Mapping):
        return False
    annotations = cells.get("annotations", cells.get("completions"))
    return isinstance(annotations, list) and all(
        isinstance(each, Mapping) and isinstance(each.get("result"), list) for each in annotations
    )


def _is_minimal(cells: Any) -> bool:
    return isinstance(cells, Mapping) and {"id", "annotator", "annotation_id"} <= cells.keys()


def _task(cells: Any, where: str) -> _Task:
    if _is_minimal(cells):
        return _minimal_task(cells)
    if not _is_full(cells):
        raise InputError(f"{where} is not a Label Studio task like the first. Export it again.")
    annotations = cells.get("annotations", cells.get("completions"))
    done = [it for it in annotations if not (it.get("was_cancelled") or it.get("skipped"))]
    done = [it for it in done if it.get("ground_truth")] or done
    done.sort(key=lambda it: str(it.get("updated_at") or it.get("created_at") or ""))
    if done[1:]:
        notify("Some tasks have several annotations, and none is ground truth. Reading the latest.")
    return _Task(cells["data"], _answers(done[-1]["result"]) if done else None)


def _answers(results: list[Any]) -> Cells:
    answers: dict[str, list[Any]] = {}
    for result in results:
        value = result.get("value") if isinstance(result, Mapping) else None
        if not isinstance(value, Mapping):  # a relation between two spans
            continue
        if "start" in value:
            name, found = "spans", [value] if "labels" in value else []
        else:
            kinds = (kind for kind in _WHOLE_TEXT_ANSWERS if kind in value)
            name, found = "label", [item for kind in kinds for item in as_list(value[kind])]
        if found:
            answers.setdefault(str(result.get("from_name", name)), []).extend(found)
    return answers


def _minimal_task(cells: Cells) -> _Task:
    """Its JSON has the data, `id`, the answers and `annotator`, in that order."""
    names = list(cells)
    shown = list(takewhile(lambda name: name not in ("id", "annotator", "annotation_id"), names))
    controls = names[names.index("id") + 1 : names.index("annotator")] if shown else []
    values = {name: _unwrapped(value) for name, value in cells.items()}
    answers = {
        name: value
        for name, value in values.items()
        if (name in controls and name != "annotation_id") or _are_spans(value)
    }
    data = {name: value for name, value in values.items() if name in shown or value != cells[name]}
    return _Task(data, None if cells["annotation_id"] in (None, "") else answers)


def _unwrapped(value: Any) -> Any:
    """Several choices come in an object, which a CSV export holds as JSON."""
    if isinstance(value, str) and value.startswith('{"choices"'):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value.get("choices", value) if isinstance(value, Mapping) else value


def _are_spans(value: Any) -> bool:
    return any(
        isinstance(it, Mapping) and {"start", "labels"} <= it.keys() for it in as_list(value)
    )
