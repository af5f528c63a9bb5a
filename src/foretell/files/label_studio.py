"""Label Studio's exports, full and minimal, as rows with a text, a label and spans."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from foretell.changes import changed, leave_out
from foretell.errors import InputError
from foretell.files.columns import Cells, Field, as_list, value_at

Row = tuple[str, Any, Any]  # its place, its cells, and the columns to look for fields in

_WHOLE_TEXT_ANSWERS = "choices", "rating", "number"
_OWN_COLUMNS = "id annotator annotation_id created_at updated_at lead_time agreement".split()


class _Task(NamedTuple):
    data: Cells  # what was shown
    annotations: list[Cells]  # each annotator's answers, by the name of each control


def with_plain_columns(
    located: Iterable[tuple[str, Any]], fields: Sequence[Field]
) -> Iterator[Row]:
    """Yield each row's place, its cells, and the columns to look for fields in.

    The last two differ only in an export. Where labels are read, its annotators vote on each task.
    """
    rest = iter(located)
    first = list(islice(rest, 1))
    if not first or not is_export(first[0][1]):
        yield from ((where, cells, cells) for where, cells in chain(first, rest))
        return
    rows = [(where, cells, _task(cells, where)) for where, cells in chain(first, rest)]
    answered = [answers for *_, task in rows for answers in task.annotations]
    # A control that was left untouched is absent from its task.
    controls = dict.fromkeys(name for answers in answered for name in answers)
    of_spans = [name for name in controls if any(_are_spans(it.get(name)) for it in answered)]
    of_text = [name for name in controls if name not in of_spans]

    def plain(where: str, cells: Cells, data: Cells, answers: Cells) -> Row:
        columns = {**cells, **data, **controls, **answers}
        texts = [it for name, it in data.items() if isinstance(it, str) and name != "label"]
        if len(texts) == 1:
            columns.setdefault("text", texts[0])
        if len(of_text) == 1 and "label" not in of_spans:  # in place of a label that was imported
            columns["label"] = columns[of_text[0]]
        if of_spans:
            columns["spans"] = [span for it in of_spans for span in as_list(columns[it] or [])]
        return where, cells, columns

    if not (label := next((field for field in fields if field.name == "label"), None)):
        yield from (plain(at, cells, it.data, [*it.annotations, {}][0]) for at, cells, it in rows)
        return
    leave_out([at for at, _, task in rows if not task.annotations], "tasks with no annotation")
    votes = [plain(at, cells, task.data, it) for at, cells, task in rows for it in task.annotations]
    others = [field for field in fields if field is not label]
    if votes and not label.given and not (label.sparse and of_spans):
        where, cells, columns = votes[0]
        if not of_text and _is_minimal(cells):  # a CSV does not say which columns were imported
            known = {*_OWN_COLUMNS, *(at[0] for field in others for at in field.find(columns))}
            of_text = [name for name in cells if name not in known]
        remembered = {label.usual[0][0]} - {"label"}
        if of_text[1:] and "label" not in controls and remembered.isdisjoint(of_text):
            either = " or ".join(of_text)
            raise InputError(f"{where}: the labels could be in {either}. Set --label-column.")
    yield from _majorities(votes, label, others)


def _majorities(votes: list[Row], label: Field, others: Sequence[Field]) -> Iterator[Row]:
    """Yield the commonest annotation of each task. The minimal export has a row for each."""

    def answer(columns: Cells) -> str:
        if label.sparse and (spans := [it for it in columns.get("spans", ()) if _are_spans(it)]):
            return str(sorted(f"{it['start']} {it.get('end')} {it['labels']}" for it in spans))
        return str([sorted(map(str, as_list(value_at(columns, at)))) for at in label.find(columns)])

    tasks, tied = defaultdict(list), []
    for where, cells, columns in votes:
        shown = [value_at(columns, at) for field in others for at in field.find(columns)]
        task = where if _is_full(cells) else str([cells["id"], shown])
        tasks[task].append((where, cells, columns))
    for rows in tasks.values():
        answers = [answer(columns) for *_, columns in rows]
        (best, most), *rest = Counter(answers).most_common()
        if rest and rest[0][1] == most:
            tied.append(rows[0][0])
        else:
            yield rows[answers.index(best)]
    if tied:
        message = f"Leaving out {len(tied):,} tasks on which the annotators tie, from {tied[0]} on."
        changed("rows_left_out", len(tied), message)


def is_export(cells: Any) -> bool:
    return _is_full(cells) or _is_minimal(cells)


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
    return _Task(cells["data"], [_answers(it["result"]) for it in done])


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
    return _Task(data, [] if cells["annotation_id"] in (None, "") else [answers])


def _unwrapped(value: Any) -> Any:
    """Several choices come in an object, which a CSV export holds as JSON."""
    found = as_object(value)
    return found.get("choices", value) if isinstance(found, Mapping) else value


def as_object(value: Any) -> Any:
    """An object, a set or a tuple may come as a cell's text, as JSON or as Python writes it."""
    if isinstance(value, str) and re.match(r"""\s*[{(]\s*['"}]""", value):
        (found, *more) = as_list(f"[{value}]")
        return value if more or isinstance(found, str) else found
    return value


def _are_spans(value: Any) -> bool:
    return any(
        isinstance(it, Mapping) and {"start", "labels"} <= it.keys() for it in as_list(value)
    )
