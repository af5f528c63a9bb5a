"""How much each word moved a prediction: the model reads the text again without it.

Tokens are taken out of the sequences that the model read, so nothing that truncation left out
slips in, and only the windows that held them are run again.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretell.data.tag.words import split_words
from foretell.data.text.records import LINE_BREAK, Text
from foretell.files.tables import Source
from foretell.nn.batch import Tree
from foretell.options import Reading
from foretell.progress import notify
from foretell.tasks.labelling import Prediction
from foretell.tasks.text.model import EncodedText, TextModel, Traced
from foretell.tokens.tokenizer import Ids

_MOST_TOKENS = 16_384  # that are read to explain one text, besides two passes over its windows
_TEXTS_AT_ONCE = 16


class Word(NamedTuple):
    """A word, or in a long text several in a row."""

    part: int  # which text of a pair
    start: int  # in characters
    end: int
    first: int  # in tokens, counted through both texts
    stop: int


class Removals(NamedTuple):
    """The sequences to run for one text: first its own, then each of those without a word."""

    words: list[Word]
    trees: list[Tree]
    changes: list[tuple[int, int]]  # for each later tree, which word it lacks and which tree it was


def explained(model: TextModel, source: Source, reading: Reading) -> Iterator[Prediction]:
    """Yield what `model.predict` does, with `words`."""
    for examples, outputs in model.in_chunks(source, reading, _TEXTS_AT_ONCE):
        items = [example.item for example in examples]
        plans = [_removals(model, item) for item in items]
        batch = [
            EncodedText([tree], item)
            for item, plan in zip(items, plans, strict=True)
            for tree in plan.trees
        ]
        found = iter(model.infer_quietly(batch))
        answers = model.answers(examples, outputs)
        for item, plan, (cells, result, columns) in zip(items, plans, answers, strict=True):
            effects = _effects(model, plan, list(islice(found, len(plan.trees))), result)
            words = {"words": _described(item, plan.words, effects)}
            yield Prediction(cells, result | words, columns | words)


def _removals(model: TextModel, item: Text) -> Removals:
    if not any(item.parts):
        return Removals([], [], [])
    traced = model.trace(item.parts)
    reads = np.bincount(  # of each token: 0 if it was cut, and more in a pair
        np.concatenate([places[places >= 0] for places in traced.places]),
        minlength=sum(map(len, traced.spans)),
    )
    words = [it for it in _words(item.parts, traced) if reads[it.first : it.stop].any()]
    affordable = _MOST_TOKENS // (reads.max(initial=1) * max(it.size for it in traced.trees))
    if len(words) > affordable:
        notify("In a long text, --explain weighs several words at a time.")
        words = _in_runs(words, max(1, affordable), reads)
    owners = np.full(len(reads) + 1, -1)  # the word of each token; the last is for the template
    for index, word in enumerate(words):
        owners[word.first : word.stop] = index
    trees, changes = list(traced.trees), []
    for at, (tree, places) in enumerate(zip(traced.trees, traced.places, strict=True)):
        own = owners[places.clip(-1)]
        for index in np.unique(own[own >= 0]).tolist():
            kept = own != index
            in_second = int(kept[len(kept) - tree.second_segment :].sum())
            trees.append(Tree(tree.trunk[kept], second_segment=in_second))
            changes.append((index, at))
    return Removals(words, trees, changes)


def _words(texts: Sequence[str], traced: Traced) -> list[Word]:
    """A blank goes with the word after it. Words that share a token, as in Chinese, are one."""
    words: list[Word] = []
    before = 0  # the tokens of the first text
    for part, (text, spans) in enumerate(zip(texts, traced.spans, strict=True)):
        bounds = np.array(split_words(text, as_conll=True), dtype=np.int64).reshape(-1, 2)
        stops = before + np.searchsorted(spans[:, 0], bounds[:, 1])
        done, reached = before, 0  # in tokens, and in the characters that those cover
        for (start, end), stop in zip(bounds.tolist(), stops.tolist(), strict=True):
            if start < reached:
                words[-1] = words[-1]._replace(end=end, stop=stop)
            elif stop > done:
                words.append(Word(part, start, end, done, stop))
            done, reached = stop, spans[stop - before - 1, 1] if stop > before else 0
        before += len(spans)
    return words


def _in_runs(words: list[Word], count: int, reads: Ids) -> list[Word]:
    """Join the words into about `count` runs, none of which crosses a cut or leaves its text."""
    runs: list[Word] = []
    for at, word in enumerate(words):
        starts_one = at * count // len(words) != (at - 1) * count // len(words)
        if starts_one or word.part != runs[-1].part or not reads[runs[-1].stop]:
            runs.append(word)
        else:
            runs[-1] = runs[-1]._replace(end=word.end, stop=word.stop)
    return runs


def _effects(
    model: TextModel, plan: Removals, outputs: list[Tensor], result: dict[str, Any]
) -> list[float]:
    """Return how far the answer's probability, or the value, falls without each word."""
    if not plan.words:
        return []
    count = len(plan.trees) - len(plan.changes)
    own, changed = torch.stack(outputs[:count]), torch.stack(outputs[count:])  # [trees, outputs]
    word, tree = torch.tensor(plan.changes).T
    whole = own.mean(dim=0)
    without = whole.repeat(len(plan.words), 1).index_add(0, word, (changed - own[tree]) / count)
    target = model.target
    answer = [*map(target.labels.index, result.get("labels", ()))] or [int(whole.argmax())]
    return (target.scores(whole) - target.scores(without))[:, answer].sum(dim=1).tolist()


def _described(item: Text, words: list[Word], effects: list[float]) -> list[dict[str, Any]]:
    names = ("text", "pair")[: len(item.parts)]
    texts = [item.record.text(name, "\n") for name in names]
    origins, described = list(map(_origins, texts)), []
    for word, effect in zip(words, effects, strict=True):
        start, last = origins[word.part][[word.start, word.end - 1]].tolist()
        text = texts[word.part][start : last + 1]
        where = {"part": names[word.part]} if item.paired else {}
        described.append({"text": text, "start": start, "end": last + 1, "effect": effect, **where})
    return described


def _origins(text: str) -> Ids:
    """Return where each character of the tidied text stood in the text as it was given."""
    kept = np.ones(len(text), dtype=bool)
    for match in LINE_BREAK.finditer(text):
        kept[match.start() + 1 : match.end()] = False
    broken = LINE_BREAK.sub("\n", text)
    return np.flatnonzero(kept)[len(broken) - len(broken.lstrip()) :]
