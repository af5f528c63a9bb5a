"""Language modelling, from scratch or continuing from a trained model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.documents import Document, Documents
from foretell.files.tables import Source
from foretell.inference.windows import Window, require_causal, window_size
from foretell.models.backbone import Backbone
from foretell.nn.transformer import Transformer
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.runs.loading import StoredModel
from foretell.tasks import scratch
from foretell.tasks.bases import decoder_in_place_of
from foretell.tasks.fine_tuning import chosen_base, trained_share
from foretell.tasks.lm.corpus import Corpus, CorpusWindows, tokenise
from foretell.tasks.lm.model import LanguageModelling
from foretell.tasks.lm.survey import Survey, split_off
from foretell.tasks.replies.conversations import holds_replies
from foretell.tasks.replies.recipe import Replies
from foretell.tasks.spec import Export, Start, TaskSpec
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.job import Job
from foretell.training.loop import Stage
from foretell.training.plan import Budget, Plan

# Under a time budget. Lines are never cut anew, so they are learned by heart much sooner.
_MOST_EPOCHS, _MOST_EPOCHS_OF_LINES = 100, 12
_FINE_TUNING_WINDOW = 256
_CHECK_TOKENS = 2048, 65_536  # the least and most that one validation reads
_COMMON = 10  # occurrences that make a character fit to start a text
_CHAT_NOTE = (
    "Lay a conversation out with `apply_chat_template`. Unlike Foretell, transformers reads a "
    "control token's name in a message as that token, so remove such names from untrusted text."
)


@dataclass
class _Data:
    documents: Documents
    survey: Survey
    cuts: list[int]  # the stretches to hold out, if there is no validation text
    valid: Documents | list[Document]  # the list is filled as those stretches are met
    checksums: dict[str, int]
    text_column: list[str]
    _corpus: Corpus | None = None

    def corpus(self, tokenizer: Tokenizer) -> Corpus:
        """Tokenise the training text, the first time only."""
        if self._corpus is None:
            held_out = self.valid if isinstance(self.valid, list) else []
            passages, survey = split_off(self.documents, self.cuts, held_out), self.survey
            self._corpus = self.checked(
                tokenise(
                    passages, tokenizer, ends=survey.has_examples, characters=survey.characters
                )
            )
            if count := self._corpus.unknown:
                notify(f"{count:,} characters are not in the vocabulary, and are read as unknown.")
        return self._corpus

    def checked(self, corpus: Corpus) -> Corpus:
        if not corpus.size:
            raise InputError(f"{self.documents.name} is too short: it gives no tokens. Add text.")
        return corpus


def _read(
    train: Source, valid: Source | None, options: Training, reading: Reading
) -> _Data | Replies:
    chosen_base(options, default=None)  # which refuses options that conflict
    documents = Documents(train, reading, lines=options.lines)
    given = None if valid is None else Documents(valid, reading, lines=options.lines)
    if holds_replies(documents):
        return Replies.read(documents, given, options, reading)
    survey = Survey.of(documents, lines=options.lines)
    checksums = {"training data": survey.checksum}
    column = columns_to_remember(reading).get("text", [])
    if given is not None:
        checksums["validation data"] = Survey.of(given, lines=options.lines).checksum
        return _Data(documents, survey, [], given, checksums, column)
    cuts = survey.held_out_cuts(options.seed, documents.name)
    characters = sum(cuts[1::2]) - sum(cuts[::2])
    notify(f"Holding out {characters:,} of {survey.characters:,} characters to validate.")
    return _Data(documents, survey, cuts, [], checksums, column)


def _build(data: _Data | Replies, options: Training) -> Start:
    if base := chosen_base(options, default=None):
        stored = StoredModel(base := str(decoder_in_place_of(base)))
        require_causal(stored.config)
        backbone = stored.backbone(trained_share(stored, options, usual=1))
        plan = _continuing(backbone.transformer, data, backbone.tokenizer, options)
    else:
        if isinstance(data, Replies):
            tokenizer = data.new_tokenizer(options)
            corpus, sizing = data.for_sizing(tokenizer, options)
        else:
            tokenizer = _new_tokenizer(data.documents, data.survey, options)
            corpus, sizing = data.corpus(tokenizer), options
        transformer, plan = _from_scratch(len(tokenizer), corpus, sizing)
        backbone = Backbone(transformer, tokenizer)
    if isinstance(data, Replies):
        return data.start(backbone, plan.adjusted(options), base, options)
    task = LanguageModelling(backbone, lines=options.lines, text_column=data.text_column)
    return Start(task, plan.adjusted(options), base)


def _schedule(start: Start, data: _Data | Replies, options: Training) -> Job:
    if isinstance(data, Replies):
        return data.job(start)
    task, plan = start.task, start.plan
    tokenizer, config = task.backbone.tokenizer, task.transformer.config
    corpus, window = data.corpus(tokenizer), plan.window or config.context
    passages = (document.pieces() for document in data.valid)
    valid = data.checked(tokenise(passages, tokenizer, ends=options.lines, characters=None))
    batch_tokens = plan.batch_size * min(window, _mean_length(corpus))
    planned = scratch.planned_tokens(config, plan.budget, corpus.size, batch_tokens)
    sample, checks = _checks(CorpusWindows(valid, window), valid.size, planned)
    draw = partial(CorpusWindows, corpus, window)
    return Job(
        stages=[Stage(task, draw, sample, replace(plan, checks=checks))],
        base=start.base,
        checksums=data.checksums,
        facts={"examples": len(data.survey.lengths)},
        specimen=tokenizer.decode(sample[0].tokens[1:].tolist()),
        evaluate=lambda: task.evaluate_documents(data.valid),
    )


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


LM = TaskSpec(
    title="A language model",
    options="lines text_column",
    read=_read,
    build=_build,
    restore=LanguageModelling.restore,
    schedule=_schedule,
    export=_export,
)


def preliminary_stage(
    backbone: Backbone, plan: Plan, texts: Iterable[Document], held_out: Iterable[Document]
) -> Stage:
    """Train another task's backbone as a language model on these texts, under this plan."""
    config = backbone.transformer.config
    require_causal(config)
    corpus, valid = (
        tokenise((it.pieces() for it in each), backbone.tokenizer, ends=True, characters=None)
        for each in (texts, held_out)
    )
    window = min(config.context, _FINE_TUNING_WINDOW)
    sample, _ = _checks(CorpusWindows(valid, window), valid.size, corpus.size)
    draw = partial(CorpusWindows, corpus, window)
    return Stage(LanguageModelling(backbone), draw, sample, replace(plan, checks=1, window=window))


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


def _from_scratch(vocab_size: int, corpus: Corpus, options: Training) -> tuple[Transformer, Plan]:
    budget = Budget.asked(options) or Budget(seconds=float(np.clip(corpus.size // 5000, 20, 600)))
    if budget.seconds:
        budget = replace(budget, epochs=_MOST_EPOCHS_OF_LINES if options.lines else _MOST_EPOCHS)
    config, plan = scratch.size_model(
        vocab_size, corpus.size, budget, options, example=_mean_length(corpus)
    )
    if corpus.size < 2 * config.context:
        config = replace(config, context=max(2, corpus.size // 2))
        notify(f"The text is short, so the context shrinks to {config.context} tokens.")
    if options.preset != "llama":  # which must stay a model that transformers has
        characters = options.tokenizer in (None, "char")
        config, plan = scratch.with_ngrams(config, plan, corpus.size, characters=characters)
    return Transformer(config).initialise(), plan


def _continuing(
    transformer: Transformer, data: _Data | Replies, tokenizer: Tokenizer, options: Training
) -> Plan:
    config = transformer.config
    window = window_size(config, options.context or min(config.context, _FINE_TUNING_WINDOW))
    if isinstance(data, Replies):
        budget, batch_size = data.budget_and_batch(options)
    else:
        budget = Budget.asked(options) or Budget(epochs=1)
        batch_size = max(1, 1024 // min(window, _mean_length(data.corpus(tokenizer))))
    return Plan(
        window=window,
        budget=budget,
        batch_size=batch_size,
        optimiser="adamw",
        lr=1e-4 * max(1, (576 / config.width) ** 1.5),  # narrow models take larger steps
        weight_decay=0.01,
        warmup=0.08,
        cooldown=0.92,
        checks=1,
        micro_batch_tokens=1024,
    )


def _checks(windows: Sequence[Window], tokens: int, planned: float) -> tuple[list[Window], int]:
    """Return an even sample of the windows, and how often to read it: a few percent of the work."""
    wanted = min(tokens, float(np.clip(planned / 100, *_CHECK_TOKENS)))
    count = max(1, round(len(windows) * wanted / tokens))
    sample = [windows[index * len(windows) // count] for index in range(count)]
    return sample, int(np.clip(planned / 10 / wanted, 1, 10))
