"""Language modelling, from scratch or continuing from a trained model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foretell.errors import InputError
from foretell.files.columns import columns_to_remember
from foretell.files.documents import Document, Documents
from foretell.files.tables import Source
from foretell.inference.windows import Window, require_causal, window_size
from foretell.nn.transformer import Transformer
from foretell.options import Reading, Training
from foretell.progress import notify
from foretell.runs.loading import load_checkpoint
from foretell.tasks import scratch
from foretell.tasks.lm.corpus import Corpus, tokenise
from foretell.tasks.lm.model import CorpusWindows, LanguageModelling
from foretell.tasks.lm.survey import Survey, split_off
from foretell.tokens.tokenizer import Tokenizer
from foretell.training.job import Job, chosen_base
from foretell.training.loop import Stage
from foretell.training.objective import Task
from foretell.training.plan import Budget, Plan

# Under a time budget. Lines are never cut anew, so they are learned by heart much sooner.
_MOST_EPOCHS, _MOST_EPOCHS_OF_LINES = 100, 12
_FINE_TUNING_WINDOW = 256
_CHECK_TOKENS = 2048, 65_536  # the least and most that one validation reads
_COMMON = 10  # occurrences that make a character fit to start a text


def prepare(train: Source, valid: Source | None, options: Training, reading: Reading) -> Job:
    base = chosen_base(options, default=None)
    documents = Documents(train, reading, lines=options.lines)
    survey = Survey.of(documents, lines=options.lines)
    checksums = {"training data": survey.checksum}
    held_out: list[Document] = []
    validation: Iterable[Document] = held_out
    if valid is None:
        cuts = survey.held_out_cuts(options.seed, documents.name)
        valid_characters = sum(cuts[1::2]) - sum(cuts[::2])
        notify(f"Holding out {valid_characters:,} of {survey.characters:,} characters to validate.")
    else:
        cuts, validation = [], Documents(valid, reading, lines=options.lines)
        valid_survey = Survey.of(validation, lines=options.lines)
        valid_characters = valid_survey.characters
        checksums["validation data"] = valid_survey.checksum

    checkpoint = load_checkpoint(base) if base else None
    tokenizer = checkpoint.tokenizer if checkpoint else _new_tokenizer(documents, survey, options)
    passages = split_off(documents, cuts, held_out)
    corpus = tokenise(passages, tokenizer, ends=survey.has_examples, characters=survey.characters)
    passages = (document.pieces() for document in validation)
    valid_corpus = tokenise(passages, tokenizer, ends=options.lines, characters=valid_characters)
    if not corpus.size or not valid_corpus.size:
        raise InputError(f"{documents.name} is too short: it gives no tokens. Add text.")
    if corpus.unknown:
        notify(f"{corpus.unknown:,} characters are not in the vocabulary, and are read as unknown.")

    if checkpoint:
        transformer = checkpoint.transformer
        require_causal(transformer.config)
        window, plan = _continuing(transformer, corpus, options)
    else:
        transformer, plan = _from_scratch(len(tokenizer), corpus, options)
        window = transformer.config.context
    columns = columns_to_remember(reading).get("text", [])
    task = LanguageModelling(transformer, tokenizer, lines=options.lines, text_column=columns)

    plan = plan.adjusted(options)
    batch_tokens = plan.batch_size * min(window, _mean_length(corpus))
    planned = scratch.planned_tokens(transformer.config, plan.budget, corpus.size, batch_tokens)
    sample, checks = _checks(CorpusWindows(valid_corpus, window), valid_corpus.size, planned)
    stage = Stage(
        task, partial(CorpusWindows, corpus, window), sample, replace(plan, checks=checks)
    )
    return Job(
        stages=[stage],
        records=len(survey.lengths),
        base=base,
        checksums=checksums,
        specimen=tokenizer.decode(sample[0].tokens[1:].tolist()),
        evaluate=lambda: task.evaluate_documents(validation),
    )


def preliminary_stage(
    task: Task[Any], plan: Plan, texts: Iterable[Document], held_out: Iterable[Document]
) -> Stage:
    """Train the task's Transformer as a language model on these texts, under this plan."""
    transformer, tokenizer = task.transformer, task.tokenizer
    require_causal(transformer.config)
    corpus, valid = (
        tokenise((it.pieces() for it in each), tokenizer, ends=True, characters=None)
        for each in (texts, held_out)
    )
    window = min(transformer.config.context, _FINE_TUNING_WINDOW)
    sample, _ = _checks(CorpusWindows(valid, window), valid.size, corpus.size)
    model = LanguageModelling(transformer, tokenizer)
    return Stage(model, partial(CorpusWindows, corpus, window), sample, replace(plan, checks=1))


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
    return Transformer(config).initialise(), plan


def _continuing(transformer: Transformer, corpus: Corpus, options: Training) -> tuple[int, Plan]:
    config = transformer.config
    window = window_size(config, options.context or min(config.context, _FINE_TUNING_WINDOW))
    return window, Plan(
        budget=Budget.asked(options) or Budget(epochs=1),
        batch_size=max(1, 1024 // min(window, _mean_length(corpus))),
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
