"""Which unlabelled rows to label next: those that the model is unsure of, and unlike each other.

With no model yet, they are those that best cover the others.

Shapes: N texts, M of them on the shortlist, W width, C outputs.
"""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foretell.analysis.editing import Editable, editable, sameness
from foretell.annotation.encoder import Encoder
from foretell.annotation.inbox import Inbox
from foretell.annotation.picking import SHORTLIST, most_typical, representatives
from foretell.annotation.rows import Row
from foretell.data.text.records import LABEL_NAMES
from foretell.errors import InputError
from foretell.files.columns import SUGGESTED_LABEL, Cells, Field, plain_name, value_at
from foretell.files.picked import BY_DIVERSITY
from foretell.files.tables import Source, name_of
from foretell.options import Reading
from foretell.predict.codec import Tally
from foretell.progress import notify, track
from foretell.tasks.tag.model import Tagging
from foretell.tasks.text.features import head_inputs
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import SeveralLabels, Target

_TEXTS_AT_ONCE = 512


class Candidate(NamedTuple):
    uncertainty: float
    row: int
    item: Any  # a Text or a Tagged
    state: Tensor  # [W]
    output: Tensor  # [C], or a row for each word


@torch.no_grad()
def suggest(
    task: TextModel | Tagging, unlabelled: Source, count: int, reading: Reading
) -> list[Candidate]:
    """Return the rows, the most informative first. Only the shortlist stays in memory."""
    learned = Counter(is_learned for *_, is_learned in _distinct(task, unlabelled, reading))
    total, name = (
        learned[False],
        name_of(unlabelled),
    )  # counting has found any fault before the work
    if not learned:
        raise InputError(f"{name} has no row with a text. Check --text-column.")
    if not total:
        raise InputError(f"The model has learned from every text in {name}. Give new texts.")
    if learned[True]:
        notify(f"Skipping {learned[True]:,} texts of {name} that the model has learned from.")
    if total < count:
        notify(f"{name} has only {total:,} different texts.")
    distinct = _distinct(task, unlabelled, reading)
    new = ((row, item) for row, item, is_learned in distinct if not is_learned)
    candidates = _candidates(task, new, total)
    shortlist = heapq.nlargest(
        SHORTLIST * count, candidates, key=lambda candidate: candidate.uncertainty
    )
    states = torch.stack([candidate.state for candidate in shortlist])
    weights = torch.tensor([candidate.uncertainty for candidate in shortlist])
    return [shortlist[index] for index in representatives(states, weights, count)]


def first_rows(inbox: Inbox, encoder: Encoder, count: int) -> list[Row]:
    texts = [row.text for row in inbox.texts]
    if len(texts) < len(inbox.copies):
        notify(f"Picking among {len(texts):,} texts of {inbox.name}, drawn at random.")
    if len(texts) < count:
        notify(f"{inbox.name} has only {len(texts):,} different texts.")
    with track("Reading the texts") as update:
        for done in range(0, len(texts), _TEXTS_AT_ONCE):
            update(done / len(texts), "")
            encoder.read(texts[done : done + _TEXTS_AT_ONCE])
    chosen = most_typical(encoder.vectors(texts), count)
    return [inbox.texts[index].chosen(BY_DIVERSITY) for index in chosen]


def uncertainty(target: Target | None, outputs: Tensor) -> Tensor:
    """Return 1 less the margin between the two likeliest answers; of several labels, the least."""
    logits = outputs / (target.temperature if target else 1)
    if isinstance(target, SeveralLabels):
        yes = (logits - target.threshold.logit()).sigmoid()
        return 1 - (2 * yes - 1).abs().amin(dim=1)
    best, second = logits.softmax(dim=1).topk(2).values.T
    return 1 - (best - second)


def to_edit(task: TextModel | Tagging, chosen: Sequence[Candidate]) -> list[Editable]:
    """Keep any label that a row has. Otherwise leave it empty, so no prediction is trained on."""
    if isinstance(task, Tagging):
        return [_spans_to_edit(task, candidate) for candidate in chosen]
    columns, rows = _label_columns(task, chosen), []
    missing = {"", "-1"}.difference(task.target.labels)
    for candidate in chosen:
        result = task.answers([candidate.item], [candidate.output]).results()[0]
        cells = candidate.item.record.cells
        labels = dict(_cell(cells, name) for name in columns)
        if all(_is_among(missing, value) for value in labels.values()):
            labels = dict.fromkeys(labels)
        suggestion = result["labels" if "labels" in result else "label"]
        rows.append(
            editable(candidate.item, labels, {"row": candidate.row, SUGGESTED_LABEL: suggestion})
        )
    return rows


def _spans_to_edit(task: Tagging, chosen: Candidate) -> Editable:
    """A predicted entity has the form of a span, so that a person can copy it."""
    found = task.answers([chosen.item], [chosen.output]).results()[0]["entities"]
    suggestion = [
        {name: entity[name] for name in ("start", "end", "text", "label")} for entity in found
    ]
    given = chosen.item.record.cells.get("spans")
    spans = {"spans": None if _is_among({"", "[]"}, given) else given}
    return editable(
        replace(chosen.item, from_spans=True),
        spans,
        {"row": chosen.row, SUGGESTED_LABEL: suggestion},
    )


def _cell(cells: Cells, name: str) -> tuple[str, Any]:
    """Return the column as the row spells it, and its value."""
    found = Field("label", "--label-column", (name,), ()).find({} if name.isdecimal() else cells)
    return (".".join(found[0]), value_at(cells, found[0])) if found else (name, cells.get(name))


def _label_columns(task: TextModel, chosen: Sequence[Candidate]) -> list[str]:
    """Use those that the model was trained from, or else one with nothing but its labels."""
    if remembered := (task.codec.columns or {}).get("label"):
        return task.target.labels if len(remembered) > 1 else remembered
    default_names, known = list(map(plain_name, LABEL_NAMES)), {"", *task.target.labels}
    for name in chosen[0].item.record.cells:
        fits = all(_is_among(known, candidate.item.record.cells.get(name)) for candidate in chosen)
        if plain_name(name) in (default_names if fits else ("label", "labels")):
            return [name]
    return ["label"]


def _is_among(spellings: set[str], value: Any) -> bool:
    return value in (None, []) or value != value or str(value).strip() in spellings


def _distinct(task: Any, unlabelled: Source, reading: Reading) -> Iterator[tuple[int, Any, bool]]:
    """Yield the first row with each text: its number, itself, and whether the model learned it."""
    seen, model = set(), task.predictor()
    for row, item in enumerate(task.codec.read(unlabelled, reading), 1):
        digest = hashlib.blake2b(ascii(sameness(item)).encode(), digest_size=12).digest()
        if item.text.strip() and digest not in seen:
            seen.add(digest)
            yield row, item, model.has_learned(item, pseudo_labelled=False)


def _candidates(task: Any, rows: Iterator[tuple[int, Any]], total: int) -> Iterator[Candidate]:
    tally, target = Tally(task.codec), getattr(task, "target", None)
    with track("Reading the texts") as update:
        for done in range(0, total, _TEXTS_AT_ONCE):
            chunk = list(islice(rows, _TEXTS_AT_ONCE))
            examples = task.encode([item for _, item in chunk], tally)
            for index, states in _head_inputs(task, examples):
                outputs = task.head(states)
                choices = outputs if target else task.choices(outputs)  # the least sure decides
                score, output = float(uncertainty(target, choices).max()), outputs.cpu()
                state = states.mean(dim=0).cpu()
                yield Candidate(score, *chunk[index], state, output[0] if target else output)
            update((done + len(chunk)) / total, "")
    tally.report()


def _head_inputs(task: TextModel | Tagging, examples: list[Any]) -> Iterator[tuple[int, Tensor]]:
    """Yield each example's index, and a row of states for each answer that it gets."""
    if isinstance(task, Tagging):
        return task.head_inputs(examples)
    batches = head_inputs(task, examples)
    pairs = (zip(indices, states[:, None], strict=True) for indices, states in batches)
    return chain.from_iterable(pairs)
