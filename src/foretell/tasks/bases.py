"""Which pretrained model to start from, when the user names none."""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import langdetect  # type: ignore[import-untyped]

from foretell.errors import InputError
from foretell.models.hub import ModelName
from foretell.options import Training
from foretell.progress import notify, warn
from foretell.runs.loading import StoredModel

DECODER = "HuggingFaceTB/SmolLM2-135M"
_ENGLISH_TEXTS = "sentence-transformers/all-mpnet-base-v2"
_SHORT_TEXTS = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_ENGLISH_WORDS = "FacebookAI/roberta-base"
_ANY_LANGUAGE = "FacebookAI/xlm-roberta-base"

_LAYERS, _CONTEXT = 12, 512  # of each of those encoders
_LONG = 500  # characters; the small multilingual model was trained on sentences
_SAMPLE, _OPENING = 150, 300  # texts, and characters of each, that tell the language


class Choice(NamedTuple):
    base: str
    reason: str


def for_texts(texts: Sequence[str], options: Training, *, paired: bool) -> Choice:
    if is_english(texts):
        if paired:
            return _announced(Choice(DECODER, "the texts are English pairs"))
        return _usable(Choice(_ENGLISH_TEXTS, "the texts are English"), options)
    if median(map(len, texts)) > _LONG:
        return _usable(Choice(_ANY_LANGUAGE, "the texts are long, and not all English"), options)
    return _usable(Choice(_SHORT_TEXTS, "the texts are short, and not all English"), options)


def for_words(texts: Sequence[str], options: Training) -> Choice:
    if is_english(texts):
        return _usable(Choice(_ENGLISH_WORDS, "the words are English"), options)
    return _usable(Choice(_ANY_LANGUAGE, "the words are not all English"), options)


def decoder_options(options: Training) -> list[str]:
    """Return the given options that only a decoder can honour."""
    given = {
        "recipe": options.recipe != "default",
        "prompt": options.prompt,
        "label_words": options.label_words not in (None, "none"),
        "lm_weight": options.lm_weight,
        "unlabelled": options.unlabelled,
        "lm_epochs": options.lm_epochs,
        "attention": options.attention == "causal",
    }
    return [name for name in given if given[name]]


def needs_decoder(options: Training) -> bool:
    """Whether an option rules out the usual encoders."""
    deep = max(options.depth or 0, options.freeze or 0) > _LAYERS
    long = max(options.max_tokens or 0, options.context or 0) > _CONTEXT
    return deep or long or bool(decoder_options(options))


def decoder_in_place_of(model: ModelName) -> ModelName:
    """Return the model, unless it is a run whose encoder was chosen here."""
    stored = StoredModel(model)
    origin = stored.description["origin"] if stored.description else {}
    return stand_in() if stored.is_encoder and "base_reason" in origin.get("choices", {}) else model


def stand_in() -> str:
    """Scripts may count on a run with no --base being a language model, as format 1's all were."""
    warn(
        f"This model is an encoder, which cannot score or continue text. {DECODER} stands in for "
        "it, and has learned nothing from this run."
    )
    return DECODER


def is_english(texts: Sequence[str]) -> bool:
    """Short texts are often taken for some other language, but seldom all for the same one."""
    langdetect.DetectorFactory.seed = 0
    votes: Counter[str] = Counter()
    for text in random.Random(0).sample(list(texts), min(len(texts), _SAMPLE)):
        with suppress(langdetect.LangDetectException):  # a text with no letters
            votes[langdetect.detect(text[:_OPENING])] += 1
    return votes.pop("en", 0) >= 3 * max(votes.values(), default=0)


def _usable(choice: Choice, options: Training) -> Choice:
    if needs_decoder(options):
        return _announced(Choice(DECODER, "an option that was given needs it"))
    try:
        StoredModel(choice.base)
    except InputError as error:  # a machine that is offline may hold only the decoder
        try:
            StoredModel(DECODER)
        except InputError:
            raise error from None
        choice = Choice(DECODER, f"{choice.base}, which suits the data better, cannot be had")
    return _announced(choice)


def _announced(choice: Choice) -> Choice:
    notify(f"Starting from {choice.base}, since {choice.reason}. --base names another.")
    return choice
