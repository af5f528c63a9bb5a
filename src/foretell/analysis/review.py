"""Which labels are likeliest to be wrong, judged by linear probes that did not see them.

Shapes: N texts, W width, C outputs.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextvars import Context
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foretell.analysis.editing import Editable, editable, sameness
from foretell.errors import InputError
from foretell.files.tables import Source
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.runs.loading import load_backbone
from foretell.tasks import bases
from foretell.tasks.classes import listed
from foretell.tasks.text.data import Texts, find_labels, read_data
from foretell.tasks.text.features import read_features
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.probe import best_ridge, out_of_fold
from foretell.tasks.text.records import Text, read_texts
from foretell.tasks.text.targets import SeveralLabels, Target
from foretell.training.devices import pick_device

_LOWER = 2 / 3  # of the layers; for some tasks, a probe gains by reading there as well
_LEAST_PENALTY = 100  # with less, a probe learns each wrong label and excuses the rows like it
_RARE = 2  # rows; a probe that is kept from one of so few has hardly seen their class


class Verdict(NamedTuple):
    row: int
    text: Text
    label: str | list[str]
    suggested: str | list[str]
    score: float
    same_text_as: int | None  # a row that has another label


class Review(NamedTuple):
    verdicts: list[Verdict]  # most doubtful first
    skipped: dict[int, Text]  # by row


def review(source: Source, options: Training, reading: Reading) -> Review:
    if options.base == "scratch":
        raise InputError("review needs a trained model. Give one as --base, or leave it out.")
    data = read_data(find_labels, source, None, options, reading)
    rows, texts, target = _numbered(source, reading), data.train, data.target
    numbers = {text.record.where: row for row, text in rows.items()}
    places = [numbers[text.record.where] for text in texts]
    scores, suggested = judge(*_states(data, options), target, len(texts))
    notify(
        f"A probe that did not see them agrees with "
        f"{sum(it.target == each for it, each in zip(texts, suggested, strict=True)):,} of the "
        f"{len(texts):,} rows. Where it does not, either may be wrong."
    )
    ranks, others = [(score, score) for score in scores], {}
    for at, (other, winner, is_backed) in _conflicts(texts, suggested).items():
        others[at], suggested[at] = places[other], winner
        ranks[at] = ranks[at] if is_backed else (1.0, scores[at])
    if others:
        notify(
            f"{len(others):,} rows have the text of another row but a different label, "
            f"such as rows {places[min(others)]} and {others[min(others)]}."
        )
    verdicts = [
        Verdict(
            places[at],
            texts[at],
            _named(target, texts[at].target),
            _named(target, suggested[at]),
            ranks[at][0],
            others.get(at),
        )
        for at in sorted(range(len(texts)), key=ranks.__getitem__, reverse=True)
    ]
    return Review(verdicts, {row: rows[row] for row in sorted(rows.keys() - places)})


def judge(
    states: Tensor, texts: Sequence[Text], target: Target, count: int
) -> tuple[list[float], list[Any]]:
    """For the first `count` texts, return 1 less the label's probability, and the likeliest label.

    That ranks wrong labels better than the margin to the likeliest does, which also lifts every
    row between two classes that are alike.
    """
    own = texts[:count]
    target.weigh(own, balanced=False)
    penalty = max(best_ridge(states, texts, target, count).penalty, _LEAST_PENALTY)
    outputs = out_of_fold(states, texts, target, penalty, count, seed=0)
    target.calibrate(outputs, own)
    logits, given = outputs / float(target.temperature), target.as_vectors(own).bool()  # [N, C]
    rare = given & (given.sum(dim=0) <= _RARE)
    if names := [target.labels[at] for at in rare.any(dim=0).nonzero()[:, 0]]:
        notify(f"Too few rows have {listed(names)} to learn from. Check the spelling of these.")
    if isinstance(target, SeveralLabels):
        # The worst label decides. Over all of them, small doubts would add up in any long text.
        yes = (logits - target.threshold.logit()).sigmoid().masked_fill(rare, 1)
        scores, chosen = (given.double() - yes).abs().amax(dim=1), (yes >= 0.5).numpy()
        return scores.tolist(), [tuple(row.nonzero()[0].tolist()) for row in chosen]
    shares = logits.softmax(dim=1)
    # A rare class is improbable whatever the text, so ask only how well one other class fits.
    rival = shares.masked_fill(given, 0).amax(dim=1)
    return rival.where(rare.any(dim=1), 1 - shares[given]).tolist(), shares.argmax(dim=1).tolist()


def to_edit(found: Review) -> list[Editable]:
    """Return every row: the doubtful first, and last those that lack a text or a label."""
    rows = []
    for it in found.verdicts:
        labels = it.text.record.fields["label"]
        (column, value), *others = labels.items()
        # Several labels need no flag as a list, and one label is plain text.
        if not others and (isinstance(it.label, list) or isinstance(value, list)):
            labels = {column: it.label}
        elif not it.text.label:  # in our file, a row of empty cells is one still to be labelled
            labels = dict.fromkeys(labels, 0)
        added = _added(it.row, it.suggested, round(it.score, 4), it.same_text_as)
        rows.append(editable(it.text, labels, added))
    for row, text in found.skipped.items():
        cells = {name: text.record.cells.get(name) for name in rows[0].fields["label"]}
        labels = text.record.fields.get("label", cells)
        labels = {name: None if value == [] else value for name, value in labels.items()}
        rows.append(editable(text, labels, _added(row)))
    return rows


def _added(
    row: int, suggested: Any = None, doubt: float | None = None, other: int | None = None
) -> dict[str, Any]:
    """None of these names is one that a text or a label is looked for under, as "score" is."""
    return {"row": row, "suggested_label": suggested, "doubt": doubt, "same_text_as": other}


def _numbered(source: Source, reading: Reading) -> dict[int, Text]:
    """Some rows, such as Label Studio's tasks with no annotation, are read only without labels."""

    def by_place(labels: bool) -> dict[str, Text]:
        texts = read_texts(source, reading, labels=labels, split="train")
        return {text.record.where: text for text in texts}

    labelled, every = by_place(True), Context().run(by_place, False)  # which announces nothing
    # Without labels, a .txt table is read as lines, of which its header is one.
    alike = all(at in every and every[at].parts == it.parts for at, it in labelled.items())
    return dict(enumerate((every | labelled if alike else labelled).values(), 1))


def _states(data: Texts, options: Training) -> tuple[Tensor, list[Text]]:
    """Return the states [N, W] of the texts and then of the class names, and both as texts."""
    device, paired = pick_device(options.device), data.train[0].paired
    texts = [text.text for text in data.train]
    backbone = load_backbone(str(bases.for_texts(texts, options, paired=paired).base))
    task = TextModel(backbone, data.target, paired=paired).to(device)
    encoded = data.encoded(task, hold_out=False)
    top, lower = backbone.depth, round(backbone.depth * _LOWER)
    pooled = read_features(backbone, encoded, {top, lower}).pooled
    target, examples = data.target.cpu(), [it.item for it in encoded.all]
    readings = pooled[top], torch.cat([pooled[lower], pooled[top]], dim=1)
    return min(readings, key=lambda it: best_ridge(it, examples, target, len(texts))), examples


def _conflicts(texts: Sequence[Text], suggested: Sequence[Any]) -> dict[int, tuple[int, Any, bool]]:
    """Find the copies of a text whose labels differ.

    Return for each a copy that disagrees, the commonest label (in a tie, the probe's), and
    whether most of the copies back its own.
    """
    copies, found = defaultdict(list), {}
    for at, text in enumerate(texts):
        copies[sameness(text)].append(at)
    for group in copies.values():
        votes = Counter(texts[at].target for at in group)
        if len(votes) > 1:
            winner = max(votes, key=lambda label: (votes[label], label == suggested[group[0]]))
            firsts = {texts[at].target: at for at in reversed(group)}
            for at in group:
                other = min(first for label, first in firsts.items() if label != texts[at].target)
                found[at] = other, winner, 2 * votes[texts[at].target] > len(group)
    return found


def _named(target: Target, indices: int | tuple[int, ...]) -> str | list[str]:
    if isinstance(indices, tuple):
        return [target.labels[at] for at in indices]
    return target.labels[indices]
