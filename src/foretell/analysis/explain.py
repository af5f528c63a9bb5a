"""How much each word moved a prediction: the model reads the text again without it.

Tokens are taken out of the sequences that the model read, so nothing that truncation left out
slips in, and only the windows that held them are run again.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from foretell.data.tag.words import split_words
from foretell.data.text.records import LINE_BREAK, Text, parts_in
from foretell.files.tables import Source, rereadable
from foretell.metrics.intervals import Values
from foretell.options import Reading
from foretell.predict.answers import Answers
from foretell.predict.cascade import PassedOn
from foretell.predict.codec import Chunk, Tally
from foretell.predict.engine import by_row, logits_of
from foretell.predict.predictor import Predictor
from foretell.predict.text import Parts, TextCodec, Traced
from foretell.progress import notify, track
from foretell.tokens.packed import Packed
from foretell.tokens.ragged import Ids
from foretell.tokens.tree import Tree

_MAX_TOKENS = 16_384  # that are read to explain one text, besides two passes over its windows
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


def explained(
    model: Predictor[Text, Parts], source: Source, reading: Reading, threshold: float | None
) -> Iterator[tuple[Chunk[Parts], Answers]]:
    """Yield what `model.predict` does, with `words`."""
    chunks = partial(model.codec.chunks, rereadable(source), reading, _TEXTS_AT_ONCE)
    total = sum(len(chunk.inputs) for chunk in chunks())  # which also finds any fault
    tally, passed_on = Tally(model.stages[0].codec), PassedOn(model.cascade)
    with track("Predicting") as update:
        for chunk in chunks():
            routing = model.routed(chunk.inputs)
            tally.add(routing.first)
            passed_on.add(routing)
            answers, tables = routing.answers(threshold), filter(None, chunk.tables)
            written = [texts for table in tables for texts in parts_in(table, as_written=True)]
            results, answers.words = answers.results(), [[] for _ in written]
            for place, stage in enumerate(model.stages):  # each explains the rows that it answered
                codec = cast(TextCodec, stage.codec)
                rows = np.flatnonzero(routing.answered_by == place).tolist()
                own = [chunk.inputs[row] for row in rows]
                plans = [_removals(codec, parts) for parts in own]
                packed = codec.with_features(Packed.of([plan.trees for plan in plans]), own)
                found = by_row(logits_of(stage.engine, packed), packed, len(rows))
                for row, plan, logits in zip(rows, plans, found, strict=True):
                    effects = _effects(codec, plan, logits, results[row])
                    answers.words[row] = _described(written[row], plan.words, effects)
            yield chunk, answers
            update(tally.rows / max(1, total), "")
    tally.report()
    passed_on.report()


def _removals(codec: TextCodec, parts: Parts) -> Removals:
    if not any(parts):
        return Removals([], [], [])
    traced = codec.trace(parts)
    reads = np.bincount(  # of each token: 0 if it was cut, and more in a pair
        np.concatenate([places[places >= 0] for places in traced.places]),
        minlength=sum(map(len, traced.spans)),
    )
    words = [word for word in _words(parts, traced) if reads[word.first : word.stop].any()]
    longest = max(tree.size for tree in traced.trees)
    affordable = _MAX_TOKENS // (reads.max(initial=1) * longest)
    if len(words) > affordable:
        notify("In a long text, --explain weighs several words at a time.")
        words = _in_runs(words, max(1, affordable), reads)
    owners = np.full(len(reads) + 1, -1)  # the word of each token; the last is for the template
    for index, word in enumerate(words):
        owners[word.first : word.stop] = index
    trees, changes = list(traced.trees), []
    for tree_index, (tree, places) in enumerate(zip(traced.trees, traced.places, strict=True)):
        own = owners[places.clip(-1)]
        for index in np.unique(own[own >= 0]).tolist():
            kept = own != index
            in_second = int(kept[len(kept) - tree.second_segment :].sum())
            trees.append(Tree(tree.trunk[kept], second_segment=in_second))
            changes.append((index, tree_index))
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
    for index, word in enumerate(words):
        starts_one = index * count // len(words) != (index - 1) * count // len(words)
        if starts_one or word.part != runs[-1].part or not reads[runs[-1].stop]:
            runs.append(word)
        else:
            runs[-1] = runs[-1]._replace(end=word.end, stop=word.stop)
    return runs


def _effects(
    codec: TextCodec, plan: Removals, logits: Values, result: dict[str, Any]
) -> list[float]:
    """Return how far the answer's probability, or the value, falls without each word."""
    if not plan.words:
        return []
    count = len(plan.trees) - len(plan.changes)
    own, changed = logits[:count], logits[count:]  # [trees, outputs]
    word, tree = np.array(plan.changes).T
    whole = own.mean(axis=0)
    without = np.tile(whole, (len(plan.words), 1))
    np.add.at(without, word, (changed - own[tree]) / count)
    kind = codec.label_type
    answer = [*map(kind.labels.index, result.get("labels", ()))] or [int(whole.argmax())]
    return (kind.scores(whole) - kind.scores(without))[:, answer].sum(axis=1).tolist()


def _described(texts: Parts, words: list[Word], effects: list[float]) -> list[dict[str, Any]]:
    origins, described = list(map(_origins, texts)), []
    for word, effect in zip(words, effects, strict=True):
        start, last = origins[word.part][[word.start, word.end - 1]].tolist()
        text = texts[word.part][start : last + 1]
        where = {"part": ("text", "pair")[word.part]} if len(texts) > 1 else {}
        described.append({"text": text, "start": start, "end": last + 1, "effect": effect, **where})
    return described


def _origins(text: str) -> Ids:
    """Return where each character of the tidied text stood in the text as it was given."""
    kept = np.ones(len(text), dtype=bool)
    for match in LINE_BREAK.finditer(text):
        kept[match.start() + 1 : match.end()] = False
    broken = LINE_BREAK.sub("\n", text)
    return np.flatnonzero(kept)[len(broken) - len(broken.lstrip()) :]
