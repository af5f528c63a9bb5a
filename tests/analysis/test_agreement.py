"""The promised agreement holds on fresh traffic, however the students were chosen."""

import numpy as np
import pytest
from scipy.stats import binom

from foretell.analysis.agreement import Sample, Student, quickest, texts_needed

TARGET = 0.95


def student(draw, texts, skill, cost, name="a"):
    """Its margins are calibrated, and larger with more `skill`."""
    margins = draw.exponential(skill, texts)
    return Student(name, cost, margins, draw.random(texts) < 1 / (1 + np.exp(-margins)))


def sample_of(texts, chooses, tests, rows=None, keys=None):
    places = np.arange(texts)
    rows = np.ones(texts, np.int64) if rows is None else rows
    is_tested = (chooses <= places) & (places < chooses + tests)
    return Sample(
        rows, places if keys is None else keys, places < chooses, is_tested, np.ones(texts)
    )


def agreements(found, students):
    """By brute force: whether each text gets the teacher's answer."""
    by_name, same = {each.name: each for each in students}, np.ones(len(students[0].agrees), bool)
    for stage, least in reversed([*zip(found.students, [*found.margins, -1], strict=False)]):
        own = by_name[stage.name]
        same = np.where(own.margins >= least, own.agrees, same)
    return same


def test_the_promise_holds_nine_times_in_ten_with_three_students_to_choose_from():
    kinds = [(2.0, 0.01, "tiny"), (3.0, 0.05, "small"), (4.0, 0.12, "medium")]
    draw = np.random.default_rng(0)
    fresh = [student(draw, 100_000, *kind) for kind in kinds]
    results, lengths = [], set()
    for _ in range(60):
        found = quickest(
            [student(draw, 700, *kind) for kind in kinds], sample_of(700, 200, 500), TARGET
        )
        results.append(agreements(found, fresh).mean())
        lengths.add(len(found.students))
    assert np.mean(np.array(results) >= TARGET) >= 0.9
    assert np.mean(results) < 0.975  # and not by passing nearly everything on
    assert 2 in lengths


@pytest.mark.parametrize("seed", range(5))
def test_one_more_disagreement_would_fail_the_binomial_test(seed):
    own = student(np.random.default_rng(seed), 1100, 2.0, 0.01)
    own.agrees[:100] = True
    found = quickest([own], sample := sample_of(1100, 100, 1000), TARGET)
    wrong = (~agreements(found, [own]))[sample.tests].sum()
    assert binom.cdf(wrong, 1000, 1 - TARGET) <= 0.05 < binom.cdf(wrong + 2, 1000, 1 - TARGET)
    passed_on = (own.margins < found.margins[0])[sample.tests].mean()
    assert found.reached == pytest.approx((1, passed_on))


def test_the_teacher_is_left_out_or_left_alone():
    draw, sample = np.random.default_rng(0), sample_of(600, 100, 500)
    good = student(draw, 600, 100.0, 0.01)
    found = quickest([good], sample, TARGET)
    assert (len(found.students), found.has_teacher, found.cost) == (1, False, pytest.approx(0.01))
    guessing = good._replace(agrees=draw.random(600) < 0.5)
    assert quickest([guessing], sample, TARGET).students == ()
    assert quickest([good._replace(cost=0.9)], sample, TARGET).students == ()


def test_short_texts_do_not_hide_the_disagreements_of_long_ones():
    sample = sample_of(1100, 100, 1000)
    is_long = np.arange(1100) % 5 < 2
    agrees = np.arange(1100) % 35 > 0  # those that differ are all long
    own = Student("a", 0.01, np.where(agrees, 5.0, 1.0), agrees)
    assert own.agrees[sample.tests].mean() > 0.965 and own.agrees[is_long].mean() < TARGET
    assert not quickest([own], sample, TARGET).has_teacher
    assert quickest([own], sample._replace(lengths=10 + 90 * is_long), TARGET).has_teacher


def test_copies_are_no_evidence():
    texts, perfect = texts_needed(TARGET), Student("a", 0.01, np.full(200, 5.0), np.ones(200, bool))
    assert quickest([perfect], sample_of(200, 20, texts), TARGET).students
    pasted = sample_of(200, 20, texts - 1, rows=np.full(200, 50))
    respelled = sample_of(200, 20, 100, keys=np.arange(200) // 2)
    for sample in pasted, respelled:
        assert not quickest([perfect], sample, TARGET).students


@pytest.mark.parametrize("place", [300, 900], ids=["tested", "learned"])
def test_a_common_text_that_disagrees_is_passed_on(place):
    margins, agrees, rows = np.full(1000, 5.0), np.ones(1000, bool), np.ones(1000, np.int64)
    margins[place], agrees[place], rows[place] = 3.0, False, 250
    found = quickest([Student("a", 0.01, margins, agrees)], sample_of(1000, 100, 500, rows), TARGET)
    assert 3 < found.margins[0] <= 5
    assert found.reached[-1] == pytest.approx(250 / 1249)
