"""Which labels are likeliest to be wrong, judged by linear probes that did not see them.

Shapes: N texts, W width, C outputs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from foretell.analysis.editing import Editable, editable, sameness
from foretell.checkpoints.loading import load_backbone
from foretell.checks import refuse_unused
from foretell.data.classes import listed
from foretell.data.tag.entities import best_tags, spans_of
from foretell.data.tag.levels import by_level, in_reading_order
from foretell.data.tag.records import Per, Tagged, marks_column, read_sequences
from foretell.data.text.records import Text, read_texts
from foretell.errors import InputError
from foretell.files.columns import SUGGESTED_LABEL
from foretell.files.exports import is_argilla_question
from foretell.files.several import quietly
from foretell.files.tables import Source
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.tasks import bases
from foretell.tasks.tag.decisions import grain_for, uses_iob1
from foretell.tasks.tag.model import Tagging
from foretell.tasks.tag.recipe import TAG
from foretell.tasks.text.data import Texts, find_labels, read_data
from foretell.tasks.text.features import Features
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.probe import best_ridge, out_of_fold
from foretell.tasks.text.targets import OneClass, SeveralLabels, Target
from foretell.training.devices import pick_device

_LOWER_DEPTH = 2 / 3  # of the layers; for some tasks, a probe gains by reading there as well
_MIN_PENALTY = 100  # with less, a probe fits wrong labels, and so passes the rows like them
_RARE = 2  # rows; a probe that holds out one of so few has hardly seen their class


class Verdict(NamedTuple):
    row: int
    item: Any  # a Text or a Tagged
    label: str | list[Any]  # a class, several, or entities
    suggested: str | list[Any]
    score: float
    same_text_as: int | None = None  # a row that has another label


class Review(NamedTuple):
    verdicts: list[Verdict]  # most doubtful first
    skipped: dict[int, Any]  # by row


def review_texts(source: Source, options: Training, reading: Reading) -> Review:
    data = read_data(find_labels, source, None, options, reading)
    texts, target = data.train, data.target
    places, skipped = _numbered(
        texts, reading, lambda own, labels: read_texts(source, own, labels=labels, split="train")
    )
    scores, suggested = judge(*_states(data, options), target, len(texts))
    ranks, others = [(score, score) for score in scores], {}
    for index, (other, winner, is_backed) in _conflicts(texts, suggested).items():
        others[index], suggested[index] = places[other], winner
        ranks[index] = ranks[index] if is_backed else (1.0, scores[index])
    if others:
        notify(
            f"{len(others):,} rows have the text of another row but a different label, "
            f"such as rows {places[min(others)]} and {others[min(others)]}."
        )
    verdicts = []
    for index in sorted(range(len(texts)), key=ranks.__getitem__, reverse=True):
        given, found = _named(target, texts[index].target), _named(target, suggested[index])
        verdicts.append(
            Verdict(places[index], texts[index], given, found, ranks[index][0], others.get(index))
        )
    return Review(verdicts, skipped)


def review_tags(source: Source, options: Training, reading: Reading) -> Review:
    """The probe reads words, and a sentence scores as the most doubtful of its own."""
    unused = ["pair_column", "multi_label", "label_separator", "label_kind"]
    refuse_unused(reading, unused, "the data holds tags")
    data = TAG.recipe_for(source, reading).read(source, None, options, reading)
    items, labels = data.train, data.facts["labels"]
    if items[0].per != "word":
        raise InputError(f"review reads words, and {data.name} tags characters. Give tagged words.")
    spans = items[0].from_spans
    if any(item.has_overlap for item in items):
        notify("Of spans that overlap, only the outermost is judged. The others stay as they are.")

    def read(own: Reading, labels: bool) -> Iterable[Tagged]:
        per: Per | None = None if labels else "word"
        return read_sequences(source, own, labels=labels, per=per, spans=spans and not labels)

    places, skipped = _numbered(items, reading, read)
    backbone = load_backbone(str(bases.for_words([item.raw for item in items], options).base))
    task = Tagging(
        replace(backbone, depth=round(backbone.depth * _LOWER_DEPTH)),
        labels=labels,
        per="word",
        look_ahead=not backbone.is_encoder,
        from_spans=spans,
        grain=grain_for(items),
        iob1=uses_iob1(items),
    ).to(pick_device(options.device))
    examples = task.encode(items)
    by_index = sorted(task.head_inputs(examples))
    states = torch.cat([state.cpu() for _, state in by_index])  # [words, W]
    # Each word has its sentence for a text, so that they share a fold.
    words = [
        Text((example.item.text,), "", example.item.record, tag)
        for example in examples
        for tag in example.targets
    ]
    target = OneClass(labels)
    outputs = out_of_fold(states, words, target, _MIN_PENALTY, len(words), seed=0)
    target.calibrate(outputs, words)
    probabilities = torch.from_numpy(target.scores(outputs.numpy()))
    verdicts, by_example = [], probabilities.split([len(example.targets) for example in examples])
    for row, example, word_probabilities in zip(places, examples, by_example, strict=True):
        log_probs = word_probabilities.log().numpy()
        best = [labels[tag] for tag in best_tags(labels, log_probs, iob1=task.codec.settings.iob1)]
        given, found = (_entities(example.split, tags) for tags in (example.split.labels, best))
        doubt = 1 - float(word_probabilities[range(len(best)), example.targets].min())
        verdicts.append(Verdict(row, example.item, given, found, doubt))
    return Review(sorted(verdicts, key=lambda verdict: -verdict.score), skipped)


def judge(
    states: Tensor, texts: Sequence[Text], target: Target, count: int
) -> tuple[list[float], list[Any]]:
    """For the first `count` texts, return 1 less the label's probability, and the likeliest label.

    That ranks wrong labels better than the margin to the likeliest does, which also lifts every
    row between two classes that are alike.
    """
    own = texts[:count]
    target.weigh(own, balanced=False)
    penalty = max(best_ridge(states, texts, target, count).penalty, _MIN_PENALTY)
    outputs = out_of_fold(states, texts, target, penalty, count, seed=0)
    target.calibrate(outputs, own)
    logits, given = outputs / float(target.temperature), target.as_vectors(own).bool()  # [N, C]
    rare = given & (given.sum(dim=0) <= _RARE)
    if names := [target.labels[index] for index in rare.any(dim=0).nonzero()[:, 0]]:
        notify(f"Too few rows have {listed(names)} to learn from. Check the spelling of these.")
    if isinstance(target, SeveralLabels):
        # The worst label decides. Over all of them, small doubts would add up in any long text.
        yes = (logits - target.threshold.logit()).sigmoid().masked_fill(rare, 1)
        scores, chosen = (given.double() - yes).abs().amax(dim=1), (yes >= 0.5).numpy()
        return scores.tolist(), [tuple(row.nonzero()[0].tolist()) for row in chosen]
    probabilities = logits.softmax(dim=1)
    # A rare class is improbable whatever the text, so ask only how well one other class fits.
    rival = probabilities.masked_fill(given, 0).amax(dim=1)
    doubts = rival.where(rare.any(dim=1), 1 - probabilities[given])
    return doubts.tolist(), probabilities.argmax(dim=1).tolist()


def to_edit(found: Review) -> list[Editable]:
    """Return every row: the doubtful first, and last those that training leaves out."""
    columns = {tuple(verdict.item.record.fields["label"]) for verdict in found.verdicts}
    # Files may differ in their 0/1 columns.
    is_mixed = len(columns) > 1 and any(len(names) > 1 for names in columns)
    rows = []
    for verdict in found.verdicts:
        added = _added(
            verdict.row, verdict.suggested, round(verdict.score, 4), verdict.same_text_as
        )
        labels = {"labels": verdict.label} if is_mixed else _labels_of(verdict)
        rows.append(editable(verdict.item, labels, added))
    for number, item in found.skipped.items():
        cells = {name: item.record.cells.get(name) for name in rows[0].fields["label"]}
        undecided = {name: None for name in cells if is_argilla_question(name, item.record.cells)}
        labels = item.record.fields.get("label") or cells | undecided
        labels = {name: None if value == [] else value for name, value in labels.items()}
        rows.append(editable(item, labels, _added(number)))
    return rows


def _labels_of(verdict: Verdict) -> dict[str, Any]:
    item = verdict.item
    if isinstance(item, Tagged):
        spans = [_quoted(item, *span) for span in item.spans or ()]
        return {marks_column(item): spans if item.from_spans else item.labels}
    labels = item.record.fields["label"]
    (column, value), *others = labels.items()
    # Several labels need no flag as a list, and one label is plain text.
    if not others and (isinstance(verdict.label, list) or isinstance(value, list)):
        return {column: verdict.label}
    # In our file, a row of empty cells is one still to be labelled.
    return labels if item.label else dict.fromkeys(labels, 0)


def _added(row: int, suggested: Any = None, doubt: Any = None, other: Any = None) -> dict[str, Any]:
    """None of these names is one that a text or a label is looked for under, as "score" is."""
    return {"row": row, SUGGESTED_LABEL: suggested, "doubt": doubt, "same_text_as": other}


def _numbered(
    used: Sequence[Any], reading: Reading, read: Callable[[Reading, bool], Iterable[Any]]
) -> tuple[list[int], dict[int, Any]]:
    """Return the number of each row that is used, and the other rows by theirs.

    Some, such as the rejected and Label Studio's open tasks, are read only without labels.
    """

    def by_place(own: Reading, labels: bool) -> dict[str, Any]:
        return quietly(lambda: {item.record.where: item for item in read(own, labels)}) or {}

    labelled, every = by_place(reading, True), by_place(reading, False)
    # Without labels, a .txt table is read as lines, of which its header is one.
    texts = {where: item.record.fields["text"] for where, item in every.items()}
    alike = all(texts.get(where) == item.record.fields["text"] for where, item in labelled.items())
    rows = every | labelled if alike else labelled
    # A row keeps its number in the file, whatever --where passes over.
    whole = by_place(replace(reading, where=None), False) if reading.where else {}
    order = whole if whole.keys() >= rows.keys() else rows
    numbers = {where: number for number, where in enumerate(order, 1) if where in rows}
    places = [numbers.pop(item.record.where) for item in used]
    return places, {number: rows[where] for where, number in numbers.items()}


def _entities(item: Tagged, tags: Sequence[str]) -> list[dict[str, Any]]:
    """The tags mark the outermost. With them go the item's own further levels."""
    further = [span for level in by_level(item.spans or ())[1:] for span in level]
    spans = in_reading_order({*spans_of(tags, item.offsets), *further})
    return [_quoted(item, *span) for span in spans]


def _quoted(item: Tagged, start: int, end: int, label: str) -> dict[str, Any]:
    return {"start": start, "end": end, "text": item.raw[start:end], "label": label}


def _states(data: Texts, options: Training) -> tuple[Tensor, list[Text]]:
    """Return the states [N, W] of the texts and then of the class names, and both as texts."""
    device, paired = pick_device(options.device), data.train[0].paired
    texts = [text.text for text in data.train]
    backbone = load_backbone(str(bases.for_texts(texts, options, paired=paired).base))
    task = TextModel(backbone, data.target, paired=paired).to(device)
    encoded = data.encoded(task, hold_out=False)
    top, lower = backbone.depth, round(backbone.depth * _LOWER_DEPTH)
    pooled = Features(backbone, encoded, {top, lower}).read().pooled
    target, examples = data.target.cpu(), [example.item for example in encoded.all]
    readings = pooled(top), torch.cat([pooled(lower), pooled(top)], dim=1)
    best = min(readings, key=lambda states: best_ridge(states, examples, target, len(texts)))
    return best, examples


def _conflicts(texts: Sequence[Text], suggested: Sequence[Any]) -> dict[int, tuple[int, Any, bool]]:
    """Find the copies of a text whose labels differ.

    Return for each a copy that disagrees, the commonest label (in a tie, the probe's), and
    whether most of the copies back its own.
    """
    copies, found = defaultdict(list), {}
    for index, text in enumerate(texts):
        copies[sameness(text)].append(index)
    for group in copies.values():
        votes = Counter(texts[index].target for index in group)
        if len(votes) > 1:
            winner = max(votes, key=lambda label: (votes[label], label == suggested[group[0]]))
            firsts = {texts[index].target: index for index in reversed(group)}
            for index in group:
                other = min(
                    first for label, first in firsts.items() if label != texts[index].target
                )
                found[index] = other, winner, 2 * votes[texts[index].target] > len(group)
    return found


def _named(target: Target, indices: int | tuple[int, ...]) -> str | list[str]:
    if isinstance(indices, tuple):
        return [target.labels[index] for index in indices]
    return target.labels[indices]
