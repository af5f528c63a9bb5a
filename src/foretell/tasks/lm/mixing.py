"""Mixing a small language model with n-gram counts, as far as held-out text says that it helps.

On little text the two make different mistakes, so the mix is better than either.

Shapes: N held-out tokens, M n-gram models.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretell.inference.next_tokens import NextTokens
from foretell.inference.windows import Window, score_windows
from foretell.models.backbone import Backbone
from foretell.nn.config import Config
from foretell.nn.counts import Counts, Integers
from foretell.nn.transformer import Transformer
from foretell.progress import notify
from foretell.tasks.lm.corpus import Corpus
from foretell.tasks.lm.kneser_ney import count_ngrams

_CHARACTER_ORDER, _SUBWORD_ORDER = 10, 5  # longer n-grams gained nothing on held-out text
_MAX_TOKENS, _STRETCH = 1 << 22, 1 << 14  # that are counted, and in one stretch of a longer text
_WEIGHTS = np.arange(1, 100) / 100
_MIN_HELD_OUT = 200  # tokens; a weight that is chosen on fewer is mostly luck
_MIN_GAIN = 0.002  # nats for each token; less is not worth the table's size and time


def is_allowed(config: Config) -> bool:
    """Only Foretell's own architecture is mixed. Others can be exported, which would drop it."""
    return config.mix_previous


def order_for(config: Config, characters: int, corpus: Corpus, valid: Corpus) -> int:
    """Return the length of the n-grams to count in a corpus of so many characters, or 0."""
    if not is_allowed(config) or valid.size < _MIN_HELD_OUT:
        return 0
    return _CHARACTER_ORDER if characters < 1.5 * corpus.size else _SUBWORD_ORDER


def mix_in(backbone: Backbone, corpus: Corpus, order: int, held: Sequence[Window]) -> None:
    """Give the model the corpus's counts, its base run's or none: whichever is best on `held`."""
    notify(f"Counting n-grams of up to {order} tokens.")
    transformer, tokenizer = backbone.transformer, backbone.tokenizer
    vocabulary = [tokenizer.decode([token]) for token in range(transformer.config.vocab_size)]
    new = count_ngrams(*_counted_part(corpus), order, vocabulary)
    candidates = [new, transformer.counts] if transformer.counts else [new]
    own, *counted = _probabilities(transformer, candidates, held).T
    losses = np.array(  # [M, weights]
        [[-np.log(own + weight * (ngram - own)).mean() for weight in _WEIGHTS] for ngram in counted]
    )
    best, index = np.unravel_index(losses.argmin(), losses.shape)
    transformer.counts = None
    if losses.min() < -np.log(own).mean() - _MIN_GAIN:
        transformer.counts = replace(candidates[best], weight=float(_WEIGHTS[index]))
    else:
        notify("The counts do not help on the validation text, so they are left out.")


def _counted_part(corpus: Corpus) -> tuple[Integers, Integers]:
    """Return tokens and their positions in a passage. A long text gives evenly spread stretches."""
    size = len(corpus.tokens)
    places = np.arange(min(size, _MAX_TOKENS))
    firsts = np.zeros_like(places)  # where each token's stretch starts
    if size > _MAX_TOKENS:
        firsts = places // _STRETCH * (size // (_MAX_TOKENS // _STRETCH))
        places = firsts + places % _STRETCH
    starts = corpus.spans[:, 0]
    firsts = np.maximum(firsts, starts[starts.searchsorted(places, side="right") - 1])
    return corpus.tokens[places].astype(np.int64), places - firsts


def _probabilities(
    transformer: Transformer, candidates: Sequence[Counts], windows: Sequence[Window]
) -> NDArray[np.float64]:
    """Return each target's probability [N, 1 + M]: the Transformer's own, then each candidate's."""
    models = [None, *(replace(counts, weight=1.0) for counts in candidates)]

    def read(predicted: NextTokens, targets: Tensor) -> Tensor:
        columns = [replace(predicted, counts=counts).log_probs(targets) for counts in models]
        return torch.stack(columns, dim=1)

    scored = score_windows(transformer.eval(), enumerate(windows), read)
    return np.exp(np.concatenate([log_probs for _, log_probs in scored]))
