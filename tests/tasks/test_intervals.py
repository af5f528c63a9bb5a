"""Intervals, against SciPy where it has the method, and by their coverage on simulated rows."""

import numpy as np
import pytest
from scipy import stats

from foretell.analysis.compare import paired_interval
from foretell.metrics.intervals import t_quantile
from foretell.metrics.scores import (
    Ratio,
    class_metrics,
    correlations,
    error_metrics,
    intervals,
    label_set_metrics,
    text_intervals,
    with_interval,
)
from foretell.tasks.text.targets import OneClass

ROWS = 5000


def ratio(metric, parts, wholes=None):
    wholes = np.ones(len(parts)) if wholes is None else wholes
    return Ratio(metric, np.array(parts), np.array(wholes))


def entities(draw, skill):
    """Some sentences are harder than others, so their mistakes come together."""
    wanted = draw.poisson(3, ROWS)
    found = draw.binomial(wanted, chance := draw.beta(*skill, ROWS))
    return 2 * found, wanted + found + draw.poisson(2 * (1 - chance))


def classes(draw):
    wanted = draw.integers(3, size=ROWS)
    return wanted, np.where(draw.random(ROWS) < 0.8, wanted, (wanted + 1) % 3)


def label_sets(draw):
    wanted = draw.random((ROWS, 4)) < 0.4
    return wanted, wanted ^ (draw.random((ROWS, 4)) < draw.beta(1, 5, (ROWS, 1)))


def numbers(draw):
    wanted = draw.normal(size=ROWS)
    return wanted, wanted + draw.normal(size=ROWS)


def documents(draw):
    tokens = np.ceil(draw.lognormal(4, 1, ROWS))
    return -tokens * draw.gamma(30, 0.1, ROWS), tokens, tokens * draw.uniform(3, 5, ROWS)


def text_figures(log_probs, tokens, sizes):
    bits = -log_probs.sum() / sizes.sum() / np.log(2)
    passages = np.c_[log_probs, tokens, sizes]
    perplexity = np.exp(-log_probs.sum() / tokens.sum())
    return {"perplexity": perplexity, "bits_per_byte": bits, **text_intervals(passages, bits)}


POPULATIONS = {
    "entities": (
        lambda draw: entities(draw, (3, 2)),
        lambda *args: with_interval(ratio("entity_f1", *args)),
    ),
    "easy entities": (
        lambda draw: entities(draw, (4, 0.3)),
        lambda *args: with_interval(ratio("entity_f1", *args)),
    ),
    "classes": (classes, lambda a, b: class_metrics("abc", a.tolist(), b.tolist())),
    "labels": (label_sets, lambda *args: label_set_metrics("abcd", *map(np.array, args))),
    "numbers": (numbers, lambda a, b: correlations(a, b) | error_metrics(np.array(abs(a - b)))),
    "text": (documents, text_figures),
}


@pytest.mark.parametrize("count", [12, 100])
@pytest.mark.parametrize("kind", POPULATIONS)
def test_intervals_cover_the_truth_and_are_not_far_too_wide(kind, count):
    draw, (make, measure) = np.random.default_rng(0), POPULATIONS[kind]
    truth = measure(*(columns := make(draw)))
    samples = [
        measure(*(column[rows] for column in columns))
        for rows in draw.integers(ROWS, size=(200, count))
    ]
    names = [key.removesuffix("_interval") for key in truth if key.endswith("_interval")]
    assert names
    for name in names:
        low, high = np.transpose([sample[f"{name}_interval"] for sample in samples])
        assert np.mean((low <= truth[name]) & (truth[name] <= high)) >= 0.9, name
        assert np.median(high - low) < 2 * 3.92 * np.std([sample[name] for sample in samples]), name


@pytest.mark.parametrize(("right", "total"), [(0, 1), (10, 10), (0, 12), (1, 15), (830, 1000)])
def test_one_answer_in_each_row_gives_scipys_wilson(right, total):
    expected = stats.binomtest(right, total).proportion_ci(method="wilson")
    found = intervals(ratio("accuracy", np.arange(total) < right))
    assert found == {"accuracy_interval": pytest.approx(list(expected), abs=1e-6)}


def test_a_perfect_score_keeps_an_open_interval():
    assert intervals(ratio("entity_f1", [6] * 10, [6] * 10))["entity_f1_interval"][0] < 0.75
    assert class_metrics("ab", [0, 1] * 5, [0, 1] * 5)["macro_f1_interval"][0] < 0.75
    low, high = correlations(np.arange(10.0), np.arange(10.0) ** 2)["spearman_interval"]
    assert low < 0.95 and high == pytest.approx(1)


def test_tags_in_one_sentence_are_not_independent():
    wanted, predicted = [0, 1] * 50, [0, 1] * 40 + [1, 0] * 10
    measured = class_metrics("ab", wanted, predicted, [10] * 10)
    expected = list(stats.binomtest(8, 10).proportion_ci(method="wilson"))
    assert measured["accuracy_interval"] == pytest.approx(expected, abs=1e-6)
    assert measured["macro_f1_interval"][0] <= expected[0] + 1e-6


def test_too_few_rows_give_no_interval():
    assert intervals(ratio("entity_f1", [0, 0], [0, 0])) == {"entity_f1_interval": None}
    assert error_metrics(np.ones(1))["rmse_interval"] is None
    assert correlations(np.arange(3.0), np.array([0.0, 2, 1]))["pearson_interval"] is None


def test_on_many_rows_the_intervals_are_scipys():
    draw = np.random.default_rng(0)
    wanted, predicted = (column[:600] for column in numbers(draw))
    expected = list(stats.pearsonr(wanted, predicted).confidence_interval())
    assert correlations(wanted, predicted)["pearson_interval"] == pytest.approx(expected, abs=0.005)
    errors = abs(wanted - predicted)
    expected = list(
        stats.bootstrap([errors], np.mean, n_resamples=2000, rng=draw).confidence_interval
    )
    assert error_metrics(np.array(errors))["mae_interval"] == pytest.approx(expected, abs=0.005)
    degrees = [1, 2, 9, 200, 50_000]
    assert list(map(t_quantile, degrees)) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-6)


def test_balanced_training_counts_a_predicted_class_that_no_row_has():
    target = OneClass(["a", "b"])
    target.balanced, measured = True, class_metrics("ab", [0, 0], [0, 1]) | {"loss": 1}
    assert measured["macro_f1"] == pytest.approx(2 / 3)
    assert target.selection_score(measured) == pytest.approx((1 / 3, -1))


@pytest.mark.parametrize("ties", [0, 300])
def test_the_verdict_on_accuracy_is_the_exact_sign_tests(ties):
    few = [(wins, losses) for wins in range(2, 20) for losses in range(7)]
    for wins, losses in *few, (645, 576), (645, 575), (576, 645), (575, 645):
        new, old = np.repeat([[1, 0, 1], [0, 1, 1]], [wins, losses, ties], axis=1)
        low, high = paired_interval(ratio("accuracy", new), ratio("accuracy", old))
        assert -1 <= low <= (wins - losses) / len(new) <= high <= 1
        assert (low > 0 or high < 0) == (stats.binomtest(wins, wins + losses).pvalue <= 0.05)


@pytest.mark.parametrize("metric", ["mae", "bits_per_byte", "micro_f1", "entity_f1"])
def test_five_wins_tell_nothing_by_any_metric(metric):
    for count in 2, 5:
        new, old = (ratio(metric, [part] * count, [4] * count) for part in (4, 1))
        low, high = paired_interval(new, old)
        assert low <= 0 <= high
    assert paired_interval(*(ratio(metric, [part] * 9, [4] * 9) for part in (4, 1)))[0] > 0


@pytest.mark.parametrize("count", [10, 200, 50_000])
def test_the_interval_of_a_difference_in_mae_is_scipys_paired_t(count):
    new, old = np.random.default_rng(count).exponential(size=(2, count))
    expected = stats.ttest_rel(new, old).confidence_interval()
    found = paired_interval(ratio("mae", new), ratio("mae", old))
    assert found == pytest.approx(list(expected), abs=1e-6)


def test_the_interval_of_a_difference_in_f1_is_near_scipys_paired_bootstrap():
    draw = np.random.default_rng(0)
    wanted = draw.random((1000, 6)) < 0.3
    predictions = (wanted ^ (draw.random(wanted.shape) < noise) for noise in (0.1, 0.13))
    sums = [
        counts.sum(1) for each in predictions for counts in (2 * (wanted & each), 1 * wanted + each)
    ]

    def difference(a, b, c, d, axis):
        return a.sum(axis) / b.sum(axis) - c.sum(axis) / d.sum(axis)

    expected = stats.bootstrap(sums, difference, paired=True, method="percentile", rng=draw)
    found = paired_interval(ratio("micro_f1", *sums[:2]), ratio("micro_f1", *sums[2:]))
    assert found == pytest.approx(list(expected.confidence_interval), abs=1e-3)
