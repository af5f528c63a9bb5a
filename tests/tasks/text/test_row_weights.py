"""A row of weight 3 counts as three rows do."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import FIXTURES, prose
from sklearn.linear_model import LogisticRegression, Ridge

import foretell
from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.tables import Record
from foretell.tasks.ridge import least_error, standardised
from foretell.tasks.text.probe import fit_probe
from foretell.tasks.text.targets import Number, OneClass, SeveralLabels

TINY = {"base": FIXTURES / "random-bert", "steps": 1, "depth": 1}
RANDOM = np.random.default_rng(0)
STATES = torch.tensor(RANDOM.normal(size=(300, 4)), dtype=torch.float)
SCORES = STATES[:, :3].numpy() + RANDOM.normal(size=(300, 3))
COUNTS = np.where(SCORES.argmax(axis=1) == STATES[:, :3].argmax(dim=1).numpy(), 1, 4)
TARGETS = {
    "class": (lambda: OneClass(list("abc")), SCORES.argmax(axis=1).tolist()),
    "several": (
        lambda: SeveralLabels(list("abc")),
        [tuple(np.flatnonzero(row > 0)) for row in SCORES],
    ),
    "number": (lambda: Number(0, 1), SCORES[:, 0].tolist()),
}


def weighted(labels):
    record = Record("", {}, {})
    return [
        Text((str(at),), "", record, label, weight=float(count))
        for at, (label, count) in enumerate(zip(labels, COUNTS, strict=True))
    ]


@pytest.mark.parametrize("kind", TARGETS)
def test_the_probe_and_what_is_calibrated_are_those_of_repeated_rows(kind):
    make, labels = TARGETS[kind]
    rows, places = weighted(labels), np.arange(300).repeat(COUNTS)
    once = [replace(row, weight=1.0) for row in rows]

    def fitted(states, texts):
        target = make()
        target.weigh(texts, balanced=True)
        target.calibrate(3 * states[:, :3].double(), texts)
        probe = fit_probe(states, texts, target, 5)
        return [
            *probe.weight.flatten().tolist(),
            *(float(getattr(target, name)) for name in target.FITTED),
        ]

    found = fitted(STATES, rows)
    assert found == pytest.approx(
        fitted(STATES[places], [once[at] for at in places]), rel=0.03, abs=0.005
    )
    assert found != pytest.approx(fitted(STATES, once), rel=0.03, abs=0.005)


def test_the_probe_is_scikit_learns_with_sample_weight():
    make, labels = TARGETS["class"]
    probe = fit_probe(STATES, weighted(labels), make(), 5, scaled=True)
    theirs = LogisticRegression(C=1 / 5).fit(STATES, labels, sample_weight=COUNTS)
    assert probe(STATES).softmax(dim=1) == pytest.approx(theirs.predict_proba(STATES), abs=2e-3)


def test_the_leave_one_out_error_is_weighted():
    states, wanted, counts = STATES[:20], SCORES[:20], torch.tensor(COUNTS[:20]).float()
    error, penalty = least_error(states, torch.tensor(wanted), 20, counts)
    features, errors = standardised(states, counts)[0].numpy(), []
    for row, others in enumerate(~np.eye(20, dtype=bool)):
        ridge = Ridge(alpha=penalty).fit(features[others], wanted[others], COUNTS[:20][others])
        errors.append(COUNTS[row] * np.square(ridge.predict(features[[row]]) - wanted[row]).mean())
    assert error == pytest.approx(np.mean(errors), rel=1e-4)


ROWS = [{"text": prose(5, seed), "label": "ab"[seed % 2], "x": seed % 7} for seed in range(60)]


@pytest.mark.parametrize(
    "options",
    [
        TINY,
        TINY | {"feature_column": "x"},
        {"base": "scratch", "layers": 1, "width": 16, "steps": 30},
    ],
)
def test_weights_decide_where_the_texts_do_not(options):
    """Each text has both labels, so none can tell them apart by chance."""
    new = [{"text": prose(5, seed), "x": 1} for seed in range(60, 90)]
    both = ROWS + [row | {"label": "b" if row["label"] == "a" else "a"} for row in ROWS]
    for heavy in "ab":
        rows = [row | {"w": 100 if row["label"] == heavy else 1} for row in both]
        model = foretell.train("classify", rows, weight_column="w", **options)
        assert (model.predict_labels(new) == heavy).all()


def test_only_ratios_matter_and_a_row_of_no_weight_is_absent():
    rows = [row | {"w": "7,5"} for row in ROWS] + [{"text": "red", "label": "c", "w": "0"}]
    with pytest.warns(match="Leaving out 1 rows of weight 0"):
        model = foretell.train(
            "classify", rows[:50] + rows[60:], valid=ROWS[50:], weight_column="w", **TINY
        )
    plain = foretell.train("classify", ROWS[:50], valid=ROWS[50:], **TINY)
    assert model.predict(ROWS) == plain.predict(ROWS)


@pytest.mark.parametrize(
    ("weight", "cause"),
    [(-1, "is below 0"), (None, "is no weight"), ("heavy", "is not a number"), (0, "is zero")],
)
def test_bad_weights_are_refused(weight, cause):
    with pytest.raises(InputError, match=cause):
        foretell.train("classify", [row | {"w": weight} for row in ROWS], weight_column="w", **TINY)
