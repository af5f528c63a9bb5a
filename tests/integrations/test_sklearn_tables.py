"""The estimators on frames with named columns, and the embedder among other transformers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import COLOURS, FIXTURES, prose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foretell
from foretell.integrations.sklearn import TextClassifier, TextEmbedder, TextRegressor

BASE = FIXTURES / "random-bert"
TINY = {"base": BASE, "steps": 1, "depth": 1}
RANDOM = np.random.default_rng(0)
KINDS = RANDOM.integers(3, size=90)
FRAME = pd.DataFrame(
    {
        "id": range(90),
        "body": [f"{COLOURS[kind]} " * 8 + prose(2, seed) for seed, kind in enumerate(KINDS)],
        "price": RANDOM.uniform(0, 3, 90),
        "label": pd.Categorical(RANDOM.choice([10, 20], 90)),  # no label, whatever its name
    }
)
Y = KINDS + FRAME.price + (FRAME.label == 20)
NAMED = {"text_column": "body", "feature_column": ["price", "label"]}


def test_a_frames_named_columns_are_read_in_any_order():
    fitted = TextRegressor(**TINY, **NAMED).fit(FRAME, Y)
    kinds = [part["kind"] for part in fitted.model_.summary["contributions"]]
    assert kinds == ["text", "number", "category"] and fitted.score(FRAME, Y) > 0.95
    again = pickle.loads(pickle.dumps(fitted)).predict(FRAME[["label", "price", "body"]])
    assert np.array_equal(again, fitted.model_.predict_labels(FRAME))
    assert np.ptp(fitted.predict(FRAME.assign(body=None))) > 3  # the columns answer alone
    with pytest.raises(ValueError, match="X has no column 'price'"):
        fitted.predict(FRAME.drop(columns="price"))
    with pytest.raises(ValueError, match="must be a data frame"):
        fitted.predict(FRAME.to_numpy())


def test_a_classifier_of_a_frame_is_cross_validated():
    scores = cross_val_score(TextClassifier(**TINY, **NAMED), FRAME, Y > 3, cv=2, scoring="roc_auc")
    assert scores.min() > 0.9
    with pytest.raises(ValueError, match="set text_column and feature_column"):
        TextClassifier(**TINY).fit(FRAME, Y > 3)


def test_sample_weight_is_the_weight_column():
    weights = 1 + 9 * (KINDS == 0)
    fitted = TextRegressor(**TINY).fit(FRAME.body, Y, sample_weight=weights)
    rows = pd.DataFrame({"text": FRAME.body, "label": Y, "w": weights})
    expected = foretell.train("regress", rows, weight_column="w", **TINY).predict_labels(rows)
    assert fitted.predict(FRAME.body) == pytest.approx(expected)
    assert TextRegressor(**TINY).fit(FRAME.body, Y).predict(FRAME.body) != pytest.approx(expected)


@pytest.mark.parametrize("column", ["body", ["body"]])
def test_an_embedder_fits_into_a_column_transformer(column):
    columns = make_column_transformer(
        (TextEmbedder(base=BASE), column), (StandardScaler(), ["price"])
    ).set_output(transform="pandas")
    pipeline = make_pipeline(columns, Ridge(1e-3)).fit(FRAME, Y)
    assert pipeline.score(FRAME, Y) > 0.8
    found = pickle.loads(pickle.dumps(columns)).transform(FRAME)
    assert found.iloc[:, :16].to_numpy() == pytest.approx(foretell.load(BASE).embed(FRAME.body))
    assert list(found)[15:] == ["textembedder__textembedder15", "standardscaler__price"]


def test_an_embedder_joins_columns_and_takes_a_gap_for_no_text():
    frame = pd.DataFrame({"title": ["red", None, np.nan], "body": ["a cat", "a dog", None]})
    expected = foretell.load(BASE).embed(["red\na cat", "a dog", ""])
    assert TextEmbedder(base=BASE).fit_transform(frame) == pytest.approx(expected)
    with pytest.raises(ValueError, match="holds no texts"):
        TextEmbedder(base=BASE).fit(FRAME[["price"]])
