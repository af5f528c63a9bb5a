"""Rows that `suggest` or `label` picked measure no accuracy, but they do fit the temperature."""

import pytest
from conftest import FIXTURES, colour_texts

import foretell

ROWS = colour_texts(90)


@pytest.mark.parametrize("drawn", [0, 3])
@pytest.mark.parametrize("more", [{}, {"unlabelled": [row["text"] for row in colour_texts(99, 2)]}])
def test_picked_rows_give_the_temperature_that_the_same_rows_give_unmarked(drawn, more):
    options = {"base": FIXTURES / "random-bert", "steps": 4, **more}
    picked = ROWS[:drawn] + [row | {"chosen_by": "diversity"} for row in ROWS[drawn:]]
    model, plain = (foretell.train("classify", rows, **options) for rows in (picked, ROWS))
    ours, theirs = (each.evaluate(colour_texts(9, 1))["temperature"] for each in (model, plain))
    assert ours == pytest.approx(theirs) and abs(ours - 1) > 0.05
    assert model.summary["valid"].get("examples", 0) == drawn
