"""Language modelling on running text, from scratch or continuing from a trained model."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from foretell.changes import changed
from foretell.checkpoints.loading import StoredModel
from foretell.data.conversations import holds_replies
from foretell.data.splits import Past, unseen
from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.documents import Document, Documents
from foretell.files.tables import Source
from foretell.inference.windows import Window, require_causal
from foretell.metrics.scores import Metrics
from foretell.models.backbone import Backbone
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.runs.schema import Decisions
from foretell.tasks import bases, next_token, scratch
from foretell.tasks.lm import mixing
from foretell.tasks.lm.corpus import Corpus, CorpusWindows, tokenise
from foretell.tasks.lm.model import LanguageModelling
from foretell.tasks.lm.survey import Survey, document_key, split_off
from foretell.tasks.replies.recipe import REPLIES
from foretell.tasks.spec import Export, Recipe, Start, TaskSpec
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.history import History
from foretell.training.job import Job
from foretell.training.loop import Stage
from foretell.training.plan import Budget, Plan
from foretell.training.validation_time import sample_of_fraction

_BATCH_TOKENS = 1024  # when continuing from a trained model
_CHECK_TOKENS = 2048, 65_536  # the least and most that one validation reads
_MIXING_TOKENS = 32_768  # of validation text, which choose the weight of the counts
_PASSAGE = re.compile(r"(?s).{1,2000}\S{0,100}")  # of validation text, where time is short
_COMMON = 10  # occurrences that make a character fit to start a text
_CHAT_NOTE = (
    "Lay a conversation out with `apply_chat_template`. Unlike Foretell, transformers reads a "
    "control token's name in a message as that token, so remove such names from untrusted text."
)


@dataclass
class _Data:
    documents: Documents
    given: Documents | None  # the validation text
    survey: Survey
    checksums: dict[str, int]
    text_column: list[str]
    seed: int
    is_timed: bool  # whether --time was given, which covers validation too
    past: Past = field(default_factory=Past)
    _corpora: tuple[Corpus, Corpus] | None = None

    @cached_property
    def cuts(self) -> list[int]:
        """The stretches to hold out, if there is no validation text."""
        if self.given is not None:
            return []
        cuts = self.survey.held_out_cuts(self.seed, self.documents.name, self.past)
        characters = sum(cuts[1::2]) - sum(cuts[::2])
        notify(f"Validating on {characters:,} of {self.survey.characters:,} characters.")
        return cuts

    @cached_property
    def valid(self) -> list[Document]:
        """Those that are held out are added as the training text is tokenised."""
        if not (given := list(self.given or ())):
            return []
        kept = unseen(list(map(document_key, given)), self.survey.keys.tolist(), self.past)
        return [given[index] for index in kept]

    def corpora(self, tokenizer: Tokenizer) -> tuple[Corpus, Corpus]:
        """Tokenise the training text and the validation text, the first time only."""
        if self._corpora is None:
            passages, survey = split_off(self.documents, self.cuts, self.valid), self.survey
            train = tokenise(
                passages, tokenizer, ends=survey.has_examples, characters=survey.characters
            )
            held = (document.pieces() for document in self.valid)
            valid = tokenise(held, tokenizer, ends=survey.lines, characters=None)
            if not train.size or (self.valid and not valid.size):
                raise InputError(
                    f"{self.documents.name} is too short: it gives no tokens. Add text."
                )
            if count := train.unknown:
                message = (
                    f"{count:,} characters are not in the vocabulary, and are read as unknown."
                )
                changed("unknown_characters", count, message)
            self._corpora = train, valid
        return self._corpora


def _read(train: Source, valid: Source | None, options: Training, reading: Reading) -> _Data:
    bases.named(options, default=None)  # which refuses options that conflict
    documents = Documents(train, reading, lines=options.lines)
    given = None if valid is None else Documents(valid, reading, lines=options.lines)
    survey = Survey.of(documents, lines=options.lines)
    checksums = {"training data": survey.checksum}
    if given is not None:
        checksums["validation data"] = Survey.of(given, lines=options.lines).checksum
    column = columns_to_remember(reading).get("text", [])
    return _Data(documents, given, survey, checksums, column, options.seed, bool(options.seconds))


def _build(data: _Data, options: Training) -> Start[LanguageModelling]:
    _ = data.cuts, data.valid  # either may be refused, so before a model loads
    if base := bases.named(options, default=None):
        openings = [next(document.pieces(), "") for document in islice(data.documents, 1000)]
        backbone = next_token.loaded(base, openings, options)
        corpus, valid = data.corpora(backbone.tokenizer)
        config, budget = backbone.transformer.config, Budget.asked(options) or Budget(epochs=1)
        if mixing.is_allowed(config):  # the base's counts stay until new ones do better
            backbone.transformer.counts = StoredModel(base).checkpoint().backbone.transformer.counts
        window = next_token.window_of(config, options)
        batch_size = max(1, _BATCH_TOKENS // min(window, _mean_length(corpus)))
        plan = next_token.plan_for(config, budget, batch_size, window)
    else:
        tokenizer = _new_tokenizer(data.documents, data.survey, options)
        corpus, valid = data.corpora(tokenizer)
        backbone, plan = next_token.from_scratch(tokenizer, corpus.size, len(corpus.spans), options)
    plan = plan.adjusted(options)
    planned = _planned_tokens(backbone, plan, corpus)
    # Validation is to take a few percent of the work.
    checks = int(np.clip(planned / 10 / max(1, _checked_tokens(valid, planned)), 1, 10))
    task = LanguageModelling(backbone, lines=options.lines, text_column=data.text_column)
    order = mixing.order_for(backbone.transformer.config, data.survey.characters, corpus, valid)
    return Start(task, [replace(plan, checks=checks)], base, Decisions(count_order=order))


def _schedule(start: Start[LanguageModelling], data: _Data) -> Job:
    task, (plan,) = start.task, start.plans
    tokenizer, survey = task.backbone.tokenizer, data.survey
    corpus, valid = data.corpora(tokenizer)
    window = plan.window or task.transformer.config.context
    checked = _checked_tokens(valid, _planned_tokens(task.backbone, plan, corpus))
    sample = _sample(valid, window, checked)
    held = set(map(document_key, data.valid))
    own = [key for key in survey.keys.tolist() if key not in held]
    if data.cuts:
        own.append(survey.mark(data.seed))
    task.learned = data.past.learned.with_own(own)

    order = start.decisions.count_order
    mixing_tokens = min(valid.size, _MIXING_TOKENS) if order else 0

    def finish(history: History) -> None:
        if order:
            windows = _sample(valid, window, mixing_tokens * history.final_fraction)
            mixing.mix_in(task.backbone, corpus, order, windows)

    def evaluate(fraction: float) -> Metrics:
        if fraction == 1:
            return task.evaluate_documents(data.valid)
        passages = data.valid if task.lines else list(_passages(data.valid))
        chosen = sample_of_fraction(passages, fraction, fewest=1)
        if len(chosen) == len(passages):
            return task.evaluate_documents(data.valid)
        return task.evaluate_documents(chosen) | {"sampled_from": len(passages)}

    stage = Stage(
        task,
        partial(CorpusWindows, corpus, window),
        sample,
        plan,
        validates_in_time=data.is_timed,
        final_tokens=2 * valid.size + mixing_tokens,  # scoring windows overlap by half
    )
    return Job(
        stages=[stage],
        base=start.base,
        decisions=start.decisions,
        checksums=data.checksums,
        facts={"examples": len(survey.lengths)},
        sample_text=tokenizer.decode(
            (sample or CorpusWindows(corpus, window))[0].tokens[1:].tolist()
        ),
        validated_on="none" if not sample else "held_out" if data.given is None else "valid",
        evaluate=evaluate if sample else None,
        finish=finish,
    )


def _passages(documents: Iterable[Document]) -> Iterator[Document]:
    """Cut long documents between words, so that a sample can be drawn from even one."""
    for document in documents:
        for piece in document.pieces():
            yield from map(Document, _PASSAGE.findall(piece))


def _export(task: LanguageModelling) -> Export:
    backbone, context = task.backbone, task.transformer.config.context
    require_causal(task.transformer.config)
    start = f"Every text must follow the start token (id {backbone.tokenizer.start})."
    example, notes = '"Some text."', [f"{start} The tokenizer adds it."]
    if backbone.tokenizer.chat:
        example, notes = '[{"role": "user", "content": "Some text."}]', [_CHAT_NOTE]
    return Export(
        head="lm",
        template=replace(backbone.template, separator=()),
        max_tokens=context,
        example=f"{example}, max_new_tokens={min(50, context // 2)}",
        notes=notes,
    )


def _recipe_for(train: Source, reading: Reading) -> Recipe[Any, Any]:
    """Running text and replies differ in their data and their objective."""
    return REPLIES if holds_replies(Documents(train, reading)) else Recipe(_read, _build, _schedule)


LM = TaskSpec(
    recipe_for=_recipe_for,
    restore=LanguageModelling.restore,
    export=_export,
)


def preliminary_stage(
    backbone: Backbone, plan: Plan, texts: Iterable[Document], held_out: Iterable[Document]
) -> Stage:
    """Train another task's backbone as a language model on these texts, under this plan."""

    def corpus_of(documents: Iterable[Document]) -> Corpus:
        passages = (document.pieces() for document in documents)
        return tokenise(passages, backbone.tokenizer, ends=True, characters=None)

    corpus, valid = corpus_of(texts), corpus_of(held_out)
    window = plan.window or backbone.transformer.config.context
    draw = partial(CorpusWindows, corpus, window)
    sample = _sample(valid, window, _checked_tokens(valid, corpus.size))
    return Stage(LanguageModelling(backbone), draw, sample, plan, validates_in_time=True)


def _new_tokenizer(documents: Documents, survey: Survey, options: Training) -> Tokenizer:
    pieces = (piece for document in documents for piece in document.pieces())
    tokenizer = scratch.make_tokenizer(pieces, survey.characters, options)
    # Running text has too few beginnings to learn from, so it starts as a line or a word does.
    if options.tokenizer in (None, "char", "bpe") and not survey.has_examples:
        if survey.line_breaks >= _COMMON or survey.spaces:
            tokenizer.start = int(
                tokenizer.encode("\n" if survey.line_breaks >= _COMMON else " ")[0]
            )
    return tokenizer


def _mean_length(corpus: Corpus) -> int:
    return max(1, corpus.size // len(corpus.spans))


def _planned_tokens(backbone: Backbone, plan: Plan, corpus: Corpus) -> float:
    config = backbone.transformer.config
    batch_tokens = plan.batch_size * min(plan.window or config.context, _mean_length(corpus))
    return scratch.planned_tokens(config, plan.budget, corpus.size, batch_tokens)


def _checked_tokens(valid: Corpus, planned: float) -> float:
    return min(valid.size, float(np.clip(planned / 100, *_CHECK_TOKENS)))


def _sample(valid: Corpus, window: int, tokens: float) -> Sequence[Window]:
    """Return an even sample of the validation windows, with about so many tokens at most."""
    if not valid.size:
        return []
    windows = CorpusWindows(valid, window)
    count = max(1, round(len(windows) * min(tokens, valid.size) / valid.size))
    return [windows[index * len(windows) // count] for index in range(count)]
