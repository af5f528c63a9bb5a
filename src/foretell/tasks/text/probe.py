"""Linear probes on frozen states: ridge regression to choose between them, then the target's loss.

Shapes: N texts, W width, C outputs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foretell.data.splits import first_copies, folds
from foretell.data.text.records import Text
from foretell.runs.learned import fingerprint, row_fingerprint
from foretell.tasks.ridge import Ridge, least_error, standardised
from foretell.tasks.text.targets import Number, Target, row_weights

_ITERATIONS = 40
_COSINE_SCALE = 20  # from cosines to logits, as sentence encoders are trained


class Probe(NamedTuple):
    weight: Tensor  # [C, W]
    bias: Tensor  # [C]

    def __call__(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.weight, self.bias)


class TextStates(NamedTuple):
    """Some texts, each with what a head reads of it."""

    states: Tensor  # [N, W]
    texts: list[Text]

    def joined(self, other: "TextStates") -> "TextStates":
        return TextStates(torch.cat([self.states, other.states]), self.texts + other.texts)

    def take(self, indices: list[int]) -> "TextStates":
        return TextStates(self.states[indices], [self.texts[index] for index in indices])


def best_ridge(states: Tensor, texts: Sequence[Text], target: Target, scored: int) -> Ridge:
    """Find the best penalty for the first `scored` rows, in the units of the target's own loss.

    Only the first copy of a text counts, since each would give the others away.
    """
    firsts = first_copies([fingerprint(text.text) for text in texts[:scored]])
    kept = [*firsts, *range(scored, len(texts))]
    distinct = [texts[index] for index in kept]
    wanted = target.as_vectors(distinct).double()
    error, penalty = least_error(states[kept], wanted, len(firsts), row_weights(distinct))
    # Squared error curves by 2, and cross-entropy by about the variance of a class's indicator.
    variance = float((wanted - wanted.mean(dim=0)).square().mean())
    return Ridge(error, penalty * (2 if isinstance(target, Number) else variance))


@torch.enable_grad()
def fit_probe(
    states: Tensor,
    texts: Sequence[Text],
    target: Target,
    penalty: float,
    *,
    scaled: bool = False,
    steps: int = _ITERATIONS,
) -> Probe:
    """Minimise the target's loss with this L2 penalty. States are standardised, unless `scaled`."""
    wanted, counts = target.wanted(texts), row_weights(texts)
    features, mean, deviation = (
        (states, torch.zeros(states.size(1)), 1) if scaled else standardised(states, counts)
    )
    weight = torch.zeros(len(target.labels), features.size(1), requires_grad=True)
    bias = torch.zeros(len(target.labels), requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=steps, history_size=8, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = target.loss(functional.linear(features, weight, bias), wanted, counts)
        total = (total + penalty / 2 * weight.square().sum()) / len(texts)
        total.backward()
        return total.detach()

    optimiser.step(loss)
    unscaled = weight.detach() / deviation
    return Probe(unscaled, bias.detach() - unscaled @ mean)


def nearest_mean(rows: TextStates, target: Target) -> Probe:
    """Score each class by the cosine to the mean of its rows. It suits one or two rows a class."""
    members = target.as_vectors(rows.texts).T * torch.tensor([text.weight for text in rows.texts])
    means = functional.normalize(members @ functional.normalize(rows.states))
    return Probe(means * _COSINE_SCALE / rows.states.norm(dim=1).mean(), torch.zeros(len(means)))


def out_of_fold(
    states: Tensor, texts: Sequence[Text], target: Target, penalty: float, scored: int, seed: int
) -> Tensor:
    rows = TextStates(states, list(texts))
    return cross_validated(
        lambda subset: fit_probe(*subset, target, penalty), rows, target, scored, seed
    )


def cross_validated(
    fit: Callable[[TextStates], Probe], rows: TextStates, target: Target, scored: int, seed: int
) -> Tensor:
    """Return outputs [scored, C] for the first rows, each from a probe that did not see it."""
    own = rows.texts[:scored]
    places = folds(list(map(row_fingerprint, own)), [text.target for text in own], seed)
    fold_of = np.append(places, [-1] * (len(rows.texts) - scored))
    outputs = torch.zeros(len(rows.texts), len(target.labels))
    for fold in np.unique(places):
        held, kept = fold_of == fold, np.flatnonzero(fold_of != fold).tolist()
        if len(kept) > 1:
            outputs[held] = fit(rows.take(kept))(rows.states[held])
    return outputs[:scored].double()
