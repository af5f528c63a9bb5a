"""Label Studio's exports, full and minimal, as rows with a text, a label and spans."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from statistics import multimode
from typing import Any, NamedTuple

from foretell.changes import leave_out
from foretell.errors import InputError
from foretell.files.columns import Cells, Field, as_list, value_at

Row = tuple[str, Any, Any]  # its place, its cells, and the columns to look for fields in

_LABEL_KINDS = "choices", "rating", "number", "taxonomy"
_SIGNATURE = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"}
_LINK = re.compile(r"(/data/(upload|local-files)|(s3|gs|azure-blob):/)/.+\.\w+|https?://\S+\.txt")


class _Task(NamedTuple):
    where: str
    cells: Cells
    data: Cells  # what was shown
    annotations: list[Cells]  # each annotator's answers, by the name of each control


def with_plain_columns(
    located: Iterable[tuple[str, Any]], fields: Sequence[Field]
) -> Iterator[Row]:
    """Yield each row. Its cells and columns differ only in an export, whose annotators vote."""
    rest = iter(located)
    first = list(islice(rest, 1))
    if not first or not is_export(first[0][1]):
        yield from ((where, cells, cells) for where, cells in chain(first, rest))
        return
    tasks = [_task(where, cells) for where, cells in chain(first, rest)]
    answered = [item for task in tasks for answers in task.annotations for item in answers.items()]
    # A control that was left untouched is absent from its task.
    controls = dict.fromkeys(name for name, value in answered if value is not None)
    of_spans = list(dict.fromkeys(name for name, value in answered if _are_spans(value)))
    of_text = [name for name in controls if name not in of_spans]

    def plain(task: _Task, answers: Cells) -> Row:
        columns = {**task.cells, **task.data, **{name: answers.get(name) for name in controls}}
        texts = [
            value for name, value in task.data.items() if isinstance(value, str) and name != "label"
        ]
        if len(texts) == 1:
            columns.setdefault("text", texts[0])
        if len(of_text) == 1 and "label" not in of_spans:  # in place of a label that was imported
            columns["label"] = columns[of_text[0]]
        if of_spans:
            columns["spans"] = [span for name in of_spans for span in as_list(columns[name] or [])]
        for address in fields[0].find(columns):
            text = str(value_at(columns, address))
            if _LINK.fullmatch(text):
                raise InputError(
                    f"{task.where} holds a link to a file, {text[:80]}, and not its text. "
                    "Put each file's text in place of its link."
                )
        return task.where, task.cells, columns

    label = next((field for field in fields if field.name == "label"), None)
    if not label:
        yield from (plain(task, next(iter(task.annotations), {})) for task in tasks)
        return
    leave_out([task.where for task in tasks if not task.annotations], "tasks with no annotation")
    votes = [plain(task, answers) for task in tasks for answers in task.annotations]
    others = [field for field in fields if field is not label]
    if votes and not label.given and not (label.sparse and of_spans):
        where, cells, columns = votes[0]
        if not of_text and (unread := [name for name, _ in answered if name not in controls]):
            raise InputError(
                f"{where}: the annotators' answers to {unread[0]} are not choices, a taxonomy, "
                "numbers or labelled spans. Write a table with the columns text and label."
            )
        if not of_text and _is_minimal(cells):  # a CSV does not say which columns were imported
            known = {*_SIGNATURE, "agreement"}
            known.update(address[0] for field in others for address in field.find(columns))
            of_text = [name for name in cells if name not in known]
        remembered = {label.usual[0][0]} - {"label"}
        if len(of_text) > 1 and "label" not in controls and remembered.isdisjoint(of_text):
            either = " or ".join(of_text)
            raise InputError(f"{where}: the labels could be in {either}. Set --label-column.")
    yield from _majorities(votes, label, others)


def _majorities(votes: list[Row], label: Field, others: Sequence[Field]) -> Iterator[Row]:
    """Return the commonest annotation of each task. The minimal export has a row for each."""

    def answer(vote: Row) -> str:
        columns = vote[2]
        if label.sparse and (spans := list(filter(_are_spans, columns.get("spans", ())))):
            return str(
                sorted(f"{span['start']} {span.get('end')} {span['labels']}" for span in spans)
            )
        values = (value_at(columns, address) for address in label.find(columns))
        return str([sorted(map(str, as_list(value))) for value in values])

    tasks = defaultdict(list)
    for where, cells, columns in votes:
        shown = [value_at(columns, address) for field in others for address in field.find(columns)]
        task = where if _is_full(cells) else str([cells["id"], shown])
        tasks[task].append((where, cells, columns))
    winners = [commonest(rows, answer) for rows in tasks.values()]
    tied = [rows[0][0] for rows, winner in zip(tasks.values(), winners, strict=True) if not winner]
    leave_out(tied, "tasks on which the annotators tie")
    return filter(None, winners)


def commonest(votes: Sequence[Any], key: Callable[[Any], str] = str) -> Any:
    """Return the vote that wins, or None if there is none or a tie."""
    answers = list(map(key, votes))
    best = multimode(answers)
    return votes[answers.index(best[0])] if len(best) == 1 else None


def is_export(cells: Any) -> bool:
    return _is_full(cells) or _is_minimal(cells)


def _is_full(cells: Any) -> bool:
    match cells:
        case {"data": {}, "annotations": [*given]} | {"data": {}, "completions": [*given]}:
            return all(isinstance(a, Mapping) and isinstance(a.get("result"), list) for a in given)
    return False


def _is_minimal(cells: Any) -> bool:
    return isinstance(cells, Mapping) and _SIGNATURE <= cells.keys()


def _task(where: str, cells: Any) -> _Task:
    if _is_minimal(cells):
        return _minimal_task(where, cells)
    if not _is_full(cells):
        raise InputError(f"{where} is not a Label Studio task like the first. Export it again.")
    given = cells.get("annotations", cells.get("completions"))
    done = [item for item in given if not (item.get("was_cancelled") or item.get("skipped"))]
    done = [item for item in done if item.get("ground_truth")] or done
    return _Task(where, cells, cells["data"], [_answers(item["result"]) for item in done])


def _answers(results: list[Any]) -> Cells:
    """A control that gives neither labels nor spans, such as a comment, has None."""
    answers: dict[str, Any] = {}
    for result in results:
        match result:
            case {"value": {"start": _, "labels": _} as value}:
                name, found = result.get("from_name", "spans"), [value]
            case {"value": {} as value}:  # a relation between two spans has none
                name, found = result.get("from_name", "label"), _labels_in(value)
            case _:
                continue
        answers[str(name)] = [*(answers.get(str(name)) or ()), *found] or None
    return answers


def _labels_in(value: Any) -> list[Any]:
    """Return the labels that an answer gives to the whole text. A taxonomy's is a path."""
    if not isinstance(value, Mapping) or "start" in value:
        return []
    labels = (label for kind in _LABEL_KINDS for label in as_list(value.get(kind, [])))
    return [" > ".join(map(str, label)) if isinstance(label, list) else label for label in labels]


def _minimal_task(where: str, cells: Cells) -> _Task:
    """Its JSON has the data, `id`, the answers and `annotator`, in that order."""
    names = list(cells)
    shown = names[: min(map(names.index, ("id", "annotator", "annotation_id")))]
    controls = names[names.index("id") + 1 : names.index("annotator")] if shown else []
    values = {name: _unwrapped(value) for name, value in cells.items()}
    answers = {
        name: value
        for name, value in values.items()
        if (name in controls and name not in _SIGNATURE) or _are_spans(value)
    }
    data = {name: value for name, value in values.items() if name in shown or value != cells[name]}
    return _Task(where, cells, data, [] if cells["annotation_id"] in (None, "") else [answers])


def _unwrapped(value: Any) -> Any:
    """All but a single choice comes in objects, which a CSV export holds as JSON."""
    return [label for item in as_list(as_object(value)) for label in _labels_in(item)] or value


def as_object(value: Any) -> Any:
    """An object, a set or a tuple may come as a cell's text, as JSON or as Python writes it."""
    if isinstance(value, str) and re.match(r"""\s*[{(]\s*['"}]""", value):
        (found, *more) = as_list(f"[{value}]")
        return value if more or isinstance(found, str) else found
    return value


def _are_spans(value: Any) -> bool:
    objects = (item for item in as_list(value) if isinstance(item, Mapping))
    return any({"start", "labels"} <= item.keys() for item in objects)
