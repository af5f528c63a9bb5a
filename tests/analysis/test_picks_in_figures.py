"""Rows that `suggest` or `label` picked are no sample of the traffic."""

import pytest
from conftest import FIXTURES, colour_texts

import foretell


@pytest.fixture
def model():
    return foretell.train("classify", colour_texts(30), base=FIXTURES / "random-bert", steps=1)


@pytest.fixture
def rows(model):
    """The model is right on every row."""
    texts = [f"the cat slept and then {row['text']}" for row in colour_texts(80, seed=1)]
    pairs = zip(texts, model.predict_labels(texts), strict=True)
    return [{"text": text, "label": label} for text, label in pairs]


def picked(rows):
    return [row | {"chosen_by": "diversity"} for row in rows]


def test_eval_says_that_its_figures_are_of_picks(model, rows):
    with pytest.warns(match="picked 30 of these rows"):
        assert model.evaluate(picked(rows[:30]) + rows[30:])["examples"] == 80


@pytest.mark.filterwarnings("ignore:Every text")
def test_no_promise_rests_on_picks(model, rows):
    with pytest.raises(foretell.InputError, match="drawn at random"):
        model.calibrate(picked(rows), target=0.8)
    drawn = [row | {"chosen_by": "random"} for row in rows[30:]]
    with pytest.warns(match="Leaving out 30 rows that suggest or label picked"):
        assert model.calibrate(picked(rows[:30]) + drawn, target=0.8)["examples"] == 50
