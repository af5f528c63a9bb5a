"""Which pretrained model to start from, and whether it can do what is asked."""

import os
import random
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from statistics import median
from typing import NamedTuple

import langdetect  # type: ignore[import-untyped]

from foretell.checkpoints.loading import StoredModel
from foretell.checks import refuse
from foretell.data.classes import class_key, listed
from foretell.errors import InputError
from foretell.inference.windows import window_size
from foretell.models.backbone import Backbone
from foretell.options import Training
from foretell.options.training import DECODER as DECODER
from foretell.progress import notify

_ENGLISH_TEXTS = "sentence-transformers/all-mpnet-base-v2"
_ENGLISH_PAIRS = "cross-encoder/nli-deberta-v3-base"  # it has learned entailment: SNLI and MNLI
_ENGLISH_WORDS = _ENGLISH_PAIRS  # on validation files it tags as well as RoBERTa, or better
_SECOND_TEACHER = "FacebookAI/roberta-base"
_SHORT_TEXTS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ANY_LANGUAGE = "FacebookAI/xlm-roberta-base"

_LONG = 500  # characters; the small multilingual model was trained on sentences
_SAMPLE, _OPENING = 150, 300  # texts, and characters of each, that stand for the data
_SCRATCH_ONLY = "preset", "tokenizer", "vocab_size", "layers", "width", "heads"


class Choice(NamedTuple):
    base: str | None  # None is from scratch
    reason: str | None = None  # None if the user named it


def named(options: Training, default: str | None) -> str | None:
    """Return the model to start from, or None for training from scratch."""
    base = options.base or default
    if base is None or base == "scratch":
        needing = ["recipe"] if options.recipe == "ulmfit" else []
        needing += ["freeze", "lora", "unfreeze", "layer_decay"]
        refuse(options, needing, "needs a trained model. Give --base")
        return None
    refuse(options, _SCRATCH_ONLY, "is fixed by the base model. Use --base scratch")
    return os.fspath(base)


def for_texts(texts: Sequence[str], options: Training, *, paired: bool) -> Choice:
    if (base := named(options, DECODER)) is None or options.base:
        return Choice(base)
    if not is_english(texts):
        is_long = median(map(len, texts)) > _LONG
        reason = f"the texts are {'long' if is_long else 'short'}, and not all English"
        return fetched(_ANY_LANGUAGE if is_long else _SHORT_TEXTS, reason)
    if paired:
        return _for_english(_ENGLISH_PAIRS, options, "English pairs")
    return _for_english(_ENGLISH_TEXTS, options)


def for_words(texts: Sequence[str], options: Training) -> Choice:
    if (base := named(options, DECODER)) is None or options.base:
        return Choice(base)
    if not is_english(texts):
        return fetched(_ANY_LANGUAGE, "the texts are not all English")
    return _for_english(_ENGLISH_WORDS, options)


def for_second_teacher(first: str | None, options: Training) -> Choice | None:
    """Only the default tagger has one, and only if training may take as long as it needs."""
    if options.base or first != _ENGLISH_WORDS or options.time or options.steps:
        return None
    try:
        StoredModel(_SECOND_TEACHER)
    except InputError as error:
        raise InputError(
            f"{error} It helps to mark the unlabelled texts. To do without it, add --base {first}."
        ) from None
    notify(f"A second teacher for the unlabelled texts will start from {_SECOND_TEACHER}.")
    return Choice(_SECOND_TEACHER)


def is_english(texts: Sequence[str]) -> bool:
    """Short texts are often taken for some other language, but seldom all for the same one."""
    langdetect.DetectorFactory.seed = 0
    votes: Counter[str] = Counter()
    for text in _sample(texts):
        try:  # it skips words in capitals
            votes[langdetect.detect(text.lower() if text.isupper() else text)] += 1
        except langdetect.LangDetectException:  # a script that it does not know, or no letters
            votes["other"] += any(char.isalpha() and not char.isascii() for char in text)
    return votes.pop("en", 0) >= 3 * max(votes.values(), default=0)


def opened(base: str, options: Training) -> StoredModel:
    """Refuse the options that this base cannot honour, before any weights are downloaded."""
    stored = StoredModel(base)
    if not stored.config.layers:
        raise InputError(f"{base} has no layers to train. Train its teacher, and distill again.")
    if stored.is_encoder:
        reason = f"needs a decoder, and {base} is an encoder. Give one as --base, such as {DECODER}"
        refuse(options, _decoder_options(options), reason)
    check_layers(options, stored.config.layers)
    window_size(stored.config, options.max_tokens, "--max-tokens")
    window_size(stored.config, options.context)
    return stored


def loaded(
    stored: StoredModel, texts: Sequence[str], options: Training, fraction: float
) -> Backbone:
    """Load a base that can read these texts, if there is room to train this fraction of it."""
    tokenizer, config, sample = stored.tokenizer(), stored.config, _sample(texts)
    unknown = sum(tokenizer.knows_none(tokenizer.encode(text)) for text in sample)
    if 2 * unknown > len(sample):
        raise InputError(
            "The base model's vocabulary has none of the words in most of these texts. "
            "Give --base scratch, which learns a vocabulary from them, or a --base that was "
            "trained on their script."
        )
    if options.freeze is not None or options.depth:
        depth = options.depth or config.layers
        frozen = depth // 2 if options.freeze is None else options.freeze
        fraction = max(0, depth - frozen) / config.layers
    of_all_weights = 1.0 if fraction == 1 else fraction * config.block_weights / config.weights
    return stored.backbone(0.0 if options.lora else of_all_weights)


def check_layers(options: Training, layers: int) -> None:
    for name, asked in ("--depth", options.depth), ("--freeze", options.freeze):
        if asked and asked > layers:
            raise InputError(f"{name} {asked}: the model has {layers} layers.")


def require_classes_kept(
    base: str | None, task: str, labels: Collection[str], key: Callable[[str], str] = class_key
) -> None:
    """A run's head is made anew, so it would lose each class that the data has no row of."""
    run = base and StoredModel(base).description
    if run and run["task"] == task:
        present = set(map(key, labels))
        known = run["task_settings"].get("labels", [])
        if lacking := [name for name in known if key(name) not in present]:
            raise InputError(
                f"{base} knows {listed(lacking)}, which the data has no rows of, so the new model "
                "would forget them. Add the rows that it was trained on, or to start afresh, "
                f"give --base {run['origin'].base or 'scratch'}."
            )


def _decoder_options(options: Training) -> list[str]:
    """Return the given options that only a decoder can honour."""
    given = {
        "recipe": options.recipe != "default",
        "prompt": options.prompt,
        "label_words": options.label_words not in (None, "none"),
        "lm_weight": options.lm_weight,
        "lm_epochs": options.lm_epochs,
        "attention": options.attention == "causal",
    }
    return [name for name in given if given[name]]


def _for_english(encoder: str, options: Training, what: str = "English") -> Choice:
    if _decoder_options(options):
        return fetched(DECODER, "an option that was given needs a decoder")
    return fetched(encoder, f"the texts are {what}")


def fetched(base: str, reason: str) -> Choice:
    try:
        StoredModel(base)
    except InputError as error:
        raise InputError(f"{error} It suits this data best; --base names another.") from None
    notify(f"Starting from {base}, since {reason}. --base names another.")
    return Choice(base, reason)


def _sample(texts: Sequence[str]) -> list[str]:
    chosen = random.Random(0).sample(list(texts), min(len(texts), _SAMPLE))
    return [text[:_OPENING] for text in chosen]
