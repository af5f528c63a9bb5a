"""The balance between finding and missing entities, and the calibration of their confidence."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from foretell.metrics.scores import Ratio
from foretell.predict.tag_decoder import TagDecoder
from foretell.runs.settings import UNCHANGED, TagSettings
from foretell.tasks.tag.balance import fit_balance, fit_curve


def drawn(count, slope, shift):
    """Return confidences, and outcomes whose true chance is that curve of them."""
    draw = torch.Generator().manual_seed(0)
    log_odds = 3 * torch.randn(count, generator=draw, dtype=torch.float64)
    chance = (slope * log_odds + shift).sigmoid()
    return log_odds.sigmoid(), torch.rand(count, generator=draw) < chance


def test_the_curve_is_scikit_learns_logistic_regression():
    confidence, right = drawn(5000, 0.4, -0.7)
    peer = LogisticRegression(C=1e6).fit(confidence.logit()[:, None], right)
    expected = [peer.coef_[0, 0], peer.intercept_[0]]
    assert fit_curve(confidence, right).tolist() == pytest.approx(expected, abs=0.02)


def test_a_few_entities_that_are_all_right_claim_no_certainty():
    confidence = torch.full((8,), 0.9999, dtype=torch.float64)
    curve = fit_curve(confidence, torch.ones(8, dtype=torch.bool))
    settings = TagSettings(labels=["B-x", "O"], per="word", window=9, curve=tuple(curve.tolist()))
    assert 0.8 < TagDecoder(settings).confidences(np.array([0.9999])) < 0.97


def test_no_entities_leave_the_confidence_as_it_is():
    curve = fit_curve(torch.zeros(0, dtype=torch.float64), torch.zeros(0, dtype=torch.bool))
    assert curve.tolist() == list(UNCHANGED)


@pytest.mark.parametrize(
    "entities, gain, expected",
    [(1000, 0.02, 2), (1000, 0, 0), (10, 0.002, 0), (10, 0.1, 2), (3, 0.1, 0)],
)
def test_the_balance_moves_as_far_as_the_evidence_goes(entities, gain, expected):
    def ratio_with(balance):
        wholes = np.full((entities,), 2.0)
        return Ratio("entity_f1", wholes * (0.7 - gain * np.abs(balance - 2)), wholes)

    assert fit_balance(ratio_with) == expected
