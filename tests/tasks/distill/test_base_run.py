"""A student whose base is a run has learned that run's texts, so no metric takes them for new."""

import signal

import pytest
from conftest import FIXTURES, colour_texts

import foretell
from foretell import InputError
from foretell.tasks.distill import recipe

pytestmark = pytest.mark.filterwarnings("ignore:Leaving out")

BASE = str(FIXTURES / "random-bert")
ROWS = list({row["text"]: row for row in colour_texts(500, seed=1)}.values())
KNOWN, NEW = ROWS[:200], ROWS[200:400]
TEXTS = [row["text"] for row in KNOWN + NEW]


@pytest.fixture(autouse=True)
def few_texts_suffice(monkeypatch):
    monkeypatch.setattr(recipe, "_MIN_TEXTS", 100)


@pytest.fixture(scope="module")
def teacher():
    return foretell.train("classify", ROWS[400:], base=BASE, depth=1, steps=40, lr=5e-3)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    foretell.train("classify", KNOWN, base=BASE, steps=1, out=folder)
    return folder


def test_no_metric_or_promise_rests_on_the_texts_of_the_base(teacher, base):
    student = foretell.distill(teacher, unlabelled=TEXTS, base=base, steps=2)
    assert student.evaluate(KNOWN)["learned_rows"] == len(KNOWN)
    held_out = student.summary["valid"]["examples"]
    assert 0 < held_out == len(NEW) - student.evaluate(NEW)["learned_rows"]
    with pytest.raises(InputError, match="has not learned from, and the data has 0"):
        student.calibrate(KNOWN, target=0.8)
    with pytest.raises(InputError, match="has learned all texts"):
        foretell.distill(teacher, unlabelled=TEXTS[:200], base=base, steps=2)


def test_such_a_student_resumes_on_the_same_split(teacher, base, before_step, tmp_path):
    options = {"unlabelled": TEXTS, "base": base, "steps": 4}
    whole = foretell.distill(teacher, **options).summary["valid"]
    before_step(2, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        foretell.distill(teacher, out=tmp_path, **options)
    resumed = foretell.distill(teacher, out=tmp_path, resume=True, **options).summary["valid"]
    assert (resumed["examples"], resumed["loss"]) == (
        whole["examples"],
        pytest.approx(whole["loss"]),
    )
