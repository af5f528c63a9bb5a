"""Probes for when some classes have labelled rows, and others have little but their names.

Real texts resemble each other more than they resemble any name. So a probe that took rows and
names alike would give nearly every text to a class with rows. Here the rows say only how their
classes differ from each other. The numbers were chosen on Banking77's pool and validation file.
Shapes: N labelled rows, W width, C classes.
"""

from collections.abc import Sequence, Sized
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.models.sentences import SentenceSettings
from foretell.tasks.text.probe import TextStates
from foretell.tasks.text.targets import Target

_ROWS_FOR_HALF_TRUST = 3  # at least
_ENOUGH_TRUST, _NEARLY_ALL = 0.6, 0.75  # in a class's rows, and the share of classes that have it
_FAR_MORE = 4  # times the rows of the median class
_MIN_COSINE = 0.1  # between texts and their class's name, so that names always count
_TOWARDS_NAME = 0.4  # of the way that a stand-in is moved


def require_sentence_vectors(sentences: SentenceSettings) -> None:
    """A name stands for its class only where we compute the vectors that were trained."""
    if "Pooling" not in sentences.modules:  # a CrossEncoder has modules, but gives no vectors
        raise InputError(
            "This encoder was not trained to compare sentences, so it cannot tell a class by its "
            "name. Give a sentence-transformers model that embeds texts, or train this one on "
            "labelled rows of each class."
        )
    if parts := sentences.not_followed(["mean", "mean_sqrt_len", "cls"]):
        raise InputError(
            f"This sentence-transformers model has {' and '.join(parts)}, with which Foretell "
            "cannot tell a class by its name. Choose another model, or train this one on "
            "labelled rows of each class."
        )


def leans_on_names(texts: Sequence[Text], names: Sized, target: Target) -> bool:
    """Whether there are rows, but some class has none, or most have far fewer than the rest."""
    counts = target.wanted(texts).bincount(minlength=len(target.labels))
    typical = int(counts.median())
    is_uneven = typical < _ROWS_FOR_HALF_TRUST and counts.max() >= _FAR_MORE * typical
    return bool(texts and len(names) and (counts.min() == 0 or is_uneven))


def prototypes(train: TextStates, names: TextStates, target: Target) -> TextStates:
    """Return one example of each class: its name, moved by what sets its rows apart."""
    named, residuals, trust = _compared(train, names, target)
    # What all texts share is known less well from few classes, and one class teaches nothing else.
    trust = trust * (1 - 1 / trust.count_nonzero().clamp(min=1))
    vectors = named + trust.where(named.any(dim=1), 1)[:, None] * residuals
    states = functional.normalize(vectors) * names.states.norm(dim=1).mean()
    return TextStates(
        states, [replace(names.texts[0], target=index) for index in range(len(states))]
    )


def rows_outweigh_names(train: TextStates, names: TextStates, target: Target) -> bool:
    """Whether nearly every class is better known from its rows than from its name."""
    named, _, trust = _compared(train, names, target)
    is_known = (trust > _ENOUGH_TRUST) | ~named.any(dim=1)
    return float(is_known.float().mean()) > _NEARLY_ALL


def with_stand_ins(train: TextStates, names: TextStates, target: Target) -> TextStates:
    """Give each class that has no rows some of the others', moved from their name to its own."""
    named, classes = _name_vectors(train, names, target), target.wanted(train.texts)
    counts = classes.bincount(minlength=len(named))
    per_class = len(classes) // int(counts.count_nonzero())
    lacking = (counts == 0).nonzero()[:, 0].repeat_interleave(per_class)
    drawn = torch.randint(len(classes), lacking.shape, generator=torch.Generator().manual_seed(0))
    states = train.states[drawn]
    moves = (named[lacking] - named[classes[drawn]]) * states.norm(dim=1, keepdim=True)
    texts = [replace(names.texts[0], target=index) for index in lacking.tolist()]
    return train.joined(TextStates(states + _TOWARDS_NAME * moves, texts))


def _compared(
    train: TextStates, names: TextStates, target: Target
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the names [C, W], how each class's rows differ from its name, and the trust in that.

    Trust [C] runs from 0 to 1, by empirical Bayes: rows that vary much say little.
    """
    labels, units = target.as_vectors(train.texts), functional.normalize(train.states)
    counts, named = labels.sum(dim=0), _name_vectors(train, names, target)
    means = labels.T @ units / counts.clamp(min=1)[:, None]  # [C, W]
    weights = counts / (counts + _ROWS_FOR_HALF_TRUST) * named.any(dim=1)
    shared = weights @ (means - named) / weights.sum().clamp(min=1e-9)  # what any real text has
    residuals, both = means - named - shared, weights > 0
    half_trust = float(_ROWS_FOR_HALF_TRUST)
    degrees_of_freedom = len(units) - int(counts.count_nonzero())
    if both.sum() > 1 and degrees_of_freedom:
        noise = (units - labels @ means).square().sum() / degrees_of_freedom
        spread = residuals[both].square().sum() / (both.sum() - 1)
        signal = spread - (noise / counts[both]).mean()
        half_trust = max(half_trust, float(noise / signal.clamp(min=1e-9)))
    return named, residuals, counts / (counts + half_trust) * both


def _name_vectors(train: TextStates, names: TextStates, target: Target) -> Tensor:
    """Return each name's direction [C, W], as long as its part in a text's unit vector, or zero."""
    sums = target.as_vectors(names.texts).T @ functional.normalize(names.states)
    directions = functional.normalize(sums)
    own = directions[target.wanted(train.texts)]  # [N, W]
    cosine = (functional.normalize(train.states) * own).sum() / own.any(dim=1).sum().clamp(min=1)
    return directions * cosine.clamp(min=_MIN_COSINE)
