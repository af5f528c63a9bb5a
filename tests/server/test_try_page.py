"""The page for trying a model, in a real browser."""

from dataclasses import replace

import pytest
from conftest import FIXTURES, colour_texts, prose
from test_serve import serving

import foretell
from foretell.tasks.spec import restored


@pytest.fixture(scope="module")
def shown(browser):
    """Serve a task, and return what its page says about a text."""
    page = browser.new_page()

    def ask(task, *texts, labels=("Text",), threshold=None):
        with serving(task.predictor(), threshold) as client:
            page.goto(str(client.base_url))
            for label, text in zip(labels, texts, strict=True):
                page.get_by_label(label, exact=True).fill(text)
            page.keyboard.press("Control+Enter")
            page.locator(".verdict").wait_for()
            return page.locator(".verdict, .reason").all_inner_texts()

    return ask


@pytest.mark.filterwarnings("ignore:.*vocabulary")
@pytest.mark.parametrize("score", ["fitted", "probability"])
def test_a_stored_threshold_is_named(shown, score):
    model = foretell.load(FIXTURES / "format-3" / f"threshold-{score}")
    texts = [row["text"] for row in colour_texts(30)] + [prose(4, seed) for seed in range(30)]
    answers = dict(zip(texts, model.predict(texts), strict=True))
    unsure = next(text for text in texts if answers[text]["label"] is None)
    sure = next(text for text in texts if answers[text]["label"] is not None)
    task = restored(model._checkpoint)
    threshold = task.target.gate.threshold
    verdict, reason = shown(task, unsure)
    assert verdict == "Unsure"
    if score == "fitted":
        said = f"scores {round(answers[unsure]['score'], 4):g}, below the model's stored threshold"
        assert f"{said} of {threshold:g}." in reason
    else:
        assert reason.endswith(f"reaches the model's stored threshold of {100 * threshold:g}%.")
    assert shown(task, sure) == [answers[sure]["label"]]


@pytest.mark.parametrize(("several", "verdict"), [(False, "Unsure"), (True, "No label")])
def test_a_threshold_of_the_server_is_named(shown, several, verdict):
    rows = colour_texts(20)
    rows = [row | {"label": [row["label"], "cat"]} for row in rows] if several else rows
    model = foretell.train("classify", rows, base="scratch", layers=1, width=16, steps=1)
    task = restored(model._checkpoint)
    assert shown(task, "a cat", threshold=0.99) == [
        verdict,
        "No probability reaches this server's threshold of 99%.",
    ]


def test_a_model_of_several_columns_gets_a_field_for_each(shown):
    columns = ['the "subject"', "answer", "requestSubmit"]
    rows = [
        dict.fromkeys(columns, row["text"]) | {"label": row["label"]} for row in colour_texts(20)
    ]
    small = {"base": "scratch", "layers": 1, "width": 16, "steps": 1}
    model = foretell.train("classify", rows, text_column=columns, **small)
    texts = "a cat", "a red bird", "it ran"
    (answer,) = model.predict([dict(zip(columns, texts, strict=True))])
    assert shown(restored(model._checkpoint), *texts, labels=columns) == [answer["label"]]


def test_a_class_that_stands_for_no_class_is_the_reason(shown):
    task = restored(foretell.load(FIXTURES / "format-3" / "threshold-probability")._checkpoint)
    (likeliest,) = task.predictor().answers([("the red cat",)], threshold=0).labels
    task.target.gate = replace(task.target.gate, abstains=[task.target.labels.index(likeliest)])
    reason = f"The likeliest class is “{likeliest}”, which stands for no class."
    assert shown(task, "the red cat") == ["Unsure", reason]
