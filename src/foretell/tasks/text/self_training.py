"""Self-training: a probe gives unlabelled texts pseudo-labels, and learns from its surest.

The numbers were chosen on Banking77's validation file.
Shapes: U unlabelled texts, N labelled ones, W width, D directions, C classes.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from foretell.tasks.text.neighbours import Neighbours
from foretell.tasks.text.probe import Probe, TextStates, fit_probe, nearest_mean
from foretell.tasks.text.targets import Target

FEW_A_CLASS = 4  # examples, names included; with fewer, class means beat a fitted probe
_MANY_A_CLASS = 30  # with so many, fine-tuning alone gets far beyond the self-trained probe
_FRACTIONS = 0.3, 0.55, 0.8  # of each class's pseudo-labels that are learned from, round by round
_NEIGHBOURS, _DIRECTIONS = 8, 256
_LABEL_WEIGHT = 3  # a given label counts as this many pseudo-labels
_LENGTH, _PENALTY = 10, 3  # of a projected state, and on the probe's squared weights
_MAX_IMBALANCE, _MAX_REGRET = 0.4, 0.08  # past either, self-training mostly does harm


class SelfTraining:
    def __init__(
        self,
        unlabelled: TextStates,
        labelled: TextStates,
        target: Target,
        *,
        mostly_names: bool = False,
    ) -> None:
        """Find the texts' main directions and each one's neighbours. Neither needs a label.

        Class names are unlike real texts, so with `mostly_names` the probe is the class means.
        """
        self._target, self._by_means = target, mostly_names
        states = torch.cat([unlabelled.states, labelled.states])
        self._mean = states.mean(dim=0)
        variances, axes = torch.linalg.eigh((states - self._mean).T.cov())
        variances, axes = variances[-_DIRECTIONS:], axes[:, -_DIRECTIONS:]
        if not mostly_names:  # halfway to whitening, so that small differences count for more
            axes = axes / (variances + variances.mean() / 20) ** 0.25
        self._axes = axes * _LENGTH / ((states - self._mean) @ axes).norm(dim=1).mean()  # [W, D]
        self._unlabelled = self._projected(unlabelled)
        # A neighbour is likely to share a text's class only where each class has many texts.
        count = min(_NEIGHBOURS, len(unlabelled.texts) // (10 * len(target.labels)))
        self._neighbours = Neighbours(self._unlabelled.states, count) if count else None

    def fit(self, labelled: TextStates) -> tuple[Probe, dict[int, int]]:
        """Return the last probe, and the pseudo-labels that it learned, by the text's index."""
        own = self._projected(labelled)
        given = own.take([*range(len(own.texts))] * _LABEL_WEIGHT)
        labels = self._target.as_vectors(own.texts)  # [N, C]
        spread = self._neighbours.spread(own.states, labels) if self._neighbours else None
        probe = self._probe(given)
        for fraction in _FRACTIONS:
            probabilities = probe(self._unlabelled.states).softmax(dim=1)  # [U, C]
            if spread is not None:  # a probe alone cuts through clusters that have few labels
                probabilities = (probabilities + spread) / 2
            pseudo_labels = self._surest(probabilities, labels.mean(dim=0), fraction)
            states, texts = self._unlabelled.take(list(pseudo_labels))
            pairs = zip(texts, pseudo_labels.values(), strict=True)
            texts = [replace(text, target=label) for text, label in pairs]
            probe = self._probe(given.joined(TextStates(states, texts)))
        weight = probe.weight @ self._axes.T  # [C, W]
        return Probe(weight, probe.bias - weight @ self._mean), pseudo_labels

    def _surest(self, probabilities: Tensor, prior: Tensor, fraction: float) -> dict[int, int]:
        # Left alone, a class that is predicted too often would grow with every round.
        evened = functional.normalize(probabilities * prior / probabilities.mean(dim=0), p=1)
        confidence, labels = evened.max(dim=1)
        order, pseudo_labels = confidence.argsort(descending=True, stable=True), dict[int, int]()
        for label in labels.unique().tolist():
            own = order[labels[order] == label].tolist()
            pseudo_labels |= dict.fromkeys(own[: max(1, round(fraction * len(own)))], label)
        return pseudo_labels

    def _probe(self, rows: TextStates) -> Probe:
        if self._by_means:
            return nearest_mean(rows, self._target)
        return fit_probe(*rows, self._target, _PENALTY, scaled=True)

    def _projected(self, rows: TextStates) -> TextStates:
        return TextStates((rows.states - self._mean) @ self._axes, rows.texts)


class Mismatch(NamedTuple):
    """Signs that self-training has failed, which need no held-out row.

    It takes each class to be as common as among the given examples. If one fills most of the
    unlabelled texts, those are dealt out among the others.
    """

    imbalance: float = 0.0  # from 0, if the classes are as common as expected, to 1
    regret: float = 0.0  # the fraction of the plain probe's lead that the pseudo-labels give up
    commonest: str = ""  # the class that most exceeds its expected frequency
    fraction: float = 0.0  # of the texts that the plain probe gives to it

    @classmethod
    def of(
        cls, plain: Tensor, pseudo_labels: dict[int, int], given: TextStates, target: Target
    ) -> "Mismatch":
        """`plain` holds the logits [U, C] of the probe that read no unlabelled text."""
        prior = target.as_vectors(given.texts).mean(dim=0)
        fractions = plain.argmax(dim=1).bincount(minlength=len(prior)) / len(plain)
        imbalance = (fractions - prior).abs().sum() / 2 / (1 - prior.min())
        logits, labels = plain[list(pseudo_labels)], torch.tensor([*pseudo_labels.values()])
        below_best = logits.amax(dim=1, keepdim=True) - logits
        lead = below_best.sum() / (len(prior) - 1)  # over the mean of the other classes
        regret = below_best.gather(1, labels[:, None]).sum() / lead.clamp(min=1e-9)
        index = int((fractions - prior).argmax())
        return cls(float(imbalance), float(regret), target.labels[index], float(fractions[index]))


def reason_to_drop(
    plain: Tensor, self_trained: Tensor, rows_a_class: float, mismatch: Mismatch | None = None
) -> str | None:
    """Judge self-training by the held-out rows [N] that each probe got right. None accepts it."""
    if mismatch and mismatch.imbalance > _MAX_IMBALANCE:
        return (
            f"Their classes are too uneven for safe pseudo-labels: {mismatch.fraction:.0%} of them "
            f"seem to be {mismatch.commonest[:80]!r}. Give a more even mix, or label some."
        )
    if mismatch and mismatch.regret > _MAX_REGRET:
        return "The pseudo-labels strayed too far from the given examples. Label more rows."
    gained, lost = int((self_trained & ~plain).sum()), int((plain & ~self_trained).sum())
    counts = f"of {len(plain):,} held-out rows, pseudo-labels made {gained} right and {lost} wrong"
    if gained < lost:
        return f"It did harm: {counts}."
    if rows_a_class >= _MANY_A_CLASS and gained - lost <= 2.5 * (gained + lost) ** 0.5:
        return f"With so many labels a class it must clearly help, and {counts}."
    return None
