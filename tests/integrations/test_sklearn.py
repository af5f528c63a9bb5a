"""The estimators, used as scikit-learn's own are."""

import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
from conftest import COLOURS, FIXTURES, colour_texts, prose
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import InputTags, check_array, estimator_checks
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

import foretell
from foretell.integrations.sklearn import TextClassifier, TextRegressor

# With a frozen random encoder, the probe alone can learn which word a text repeats.
TINY = {"base": FIXTURES / "random-bert", "steps": 1, "depth": 1}
KINDS = np.arange(24) % 3
TEXTS = [f"{COLOURS[at % 3]} " * 6 + "ab"[at % 2] * (1 + at // 6) for at in range(24)]
HELD = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 0, 1]])[KINDS]  # no text has the third label


@pytest.mark.parametrize(
    "y",
    [
        np.array([10, -1, 2], np.int8)[KINDS],
        KINDS == 1,
        pd.Series(np.array([7, 5, 6])[KINDS], index=range(24, 0, -1), dtype="Int64"),
        np.array(["1.0", "1", "a;b"])[KINDS].tolist(),
        np.array(["mW", "MW", "nan"], object)[KINDS],
        np.array(["", "[1, 2]", "[1, 2] "])[KINDS],
        pd.Series(pd.Categorical.from_codes(KINDS, ["low", "mid", "high", "unused"], ordered=True)),
    ],
)
def test_labels_come_back_as_they_came(y):
    fitted = TextClassifier(**TINY).fit(TEXTS, y)
    predicted, classes = fitted.predict(TEXTS), sorted(set(y))
    assert list(predicted) == list(y) and fitted.score(TEXTS, y) == 1
    assert predicted.dtype == (y.dtype if hasattr(y, "cat") else np.asarray(y).dtype)
    assert list(fitted.classes_) == classes
    assert [classes[index] for index in fitted.predict_proba(TEXTS).argmax(axis=1)] == list(y)


def test_the_model_is_the_one_that_train_gives_with_the_classes_names():
    rows, options = colour_texts(12), TINY | {"lr": 0.01, "seed": 3}
    frame = pd.DataFrame(rows)
    fitted = TextClassifier(**options).fit(frame[["text"]], frame["label"])
    expected = foretell.train("classify", rows, **options).predict(TEXTS)
    assert fitted.model_.predict(TEXTS) == expected
    probabilities = [
        [result["probabilities"][name] for name in fitted.classes_] for result in expected
    ]
    for texts in TEXTS, np.array(TEXTS), pd.Series(TEXTS, index=KINDS):
        assert pickle.loads(pickle.dumps(fitted)).predict_proba(texts).tolist() == probabilities


@pytest.mark.parametrize("form", [np.bool_, sparse.csr_matrix, sparse.coo_array, pd.DataFrame])
def test_an_indicator_matrix_gives_one(form):
    y = pd.DataFrame(HELD, columns=["z", "a;b", "m", "M"]) if form is pd.DataFrame else form(HELD)
    fitted = TextClassifier(**TINY).fit(TEXTS, y)
    predicted = fitted.predict(TEXTS)
    assert type(predicted) is (np.ndarray if form is pd.DataFrame else type(y))
    assert predicted.dtype == getattr(y, "dtype", int) and not (predicted != HELD).any()
    assert list(fitted.classes_) == list(getattr(y, "columns", range(4)))
    assert np.array_equal(fitted.predict_proba(TEXTS) > 0.5, HELD)


@pytest.mark.parametrize("sets", [([], [-1, 0], [1]), ({"a;b", "b"}, {"a", "b"}, {"A", "a"})])
def test_lists_of_labels_give_lists(sets):
    fitted = TextClassifier(**TINY).fit(TEXTS, y := [sets[kind] for kind in KINDS])
    assert fitted.predict(TEXTS).tolist() == list(map(sorted, y))
    assert fitted.score(TEXTS[:4], [*y[:3], y[1]]) == 0.75


def test_two_labels_that_go_together_are_not_taken_for_a_vector():
    y = HELD[:, [1, 1]]
    assert np.array_equal(TextClassifier(**TINY).fit(TEXTS, y).predict(TEXTS), y)


def test_an_empty_text_keeps_its_place_and_gets_the_mean():
    texts = ["", *TEXTS[1:]]
    with pytest.warns(match="Leaving out 1 rows"):
        classifier = TextClassifier(**TINY).fit(texts, [9, *KINDS[1:]])
        regressor = TextRegressor(**TINY).fit(texts, KINDS * 1e-7)
    asked = [None, TEXTS[2], " ", np.nan, TEXTS[3]]
    with pytest.warns(match="3 of 5 texts are empty"):
        assert classifier.predict(asked).tolist() == [1, 2, 1, 1, 0]
        assert classifier.predict_proba(asked)[0] * 24 == pytest.approx([7, 8, 8, 1])
        assert regressor.predict(asked) * 1e7 == pytest.approx([1, 2, 1, 1, 0], abs=0.2)


def test_two_columns_are_pairs():
    frame = pd.DataFrame({"question": "a", "answer": TEXTS})
    fitted = TextRegressor(**TINY).fit(frame, KINDS)
    values = [result["value"] for result in fitted.model_.predict([("a", text) for text in TEXTS])]
    assert fitted.predict(frame).tolist() == values and fitted.score(frame, KINDS) > 0.9
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[["answer", "question"]])
    with pytest.raises(ValueError, match="expecting 2"), pytest.warns(match="feature names"):
        fitted.predict(TEXTS)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ("a text", KINDS, "one column of texts"),
        (sparse.csr_array(HELD), KINDS, "one column of texts"),
        (KINDS, KINDS, "holds no texts"),
        (pd.DataFrame({"text": TEXTS, "price": KINDS}), KINDS, "Column 2 of X holds no texts"),
        (pd.DataFrame({"age": [np.nan, *KINDS[1:]], "text": TEXTS}), KINDS, "Column 1 of X"),
        ([], [], "are empty"),
        (TEXTS, KINDS[1:], "inconsistent numbers"),
        (TEXTS, ["a", "b", np.nan] * 8, "NaN"),
        (TEXTS, pd.Series(["a", "b", None] * 8, dtype="string"), "Leave those rows out"),
        (TEXTS, ["a"] * 24, "only one class"),
        (TEXTS, HELD * 2, "1d array"),
    ],
)
def test_what_is_not_texts_and_labels_is_refused(X, y, cause):
    with pytest.raises(ValueError, match=cause):
        TextClassifier(**TINY).fit(X, y)


def test_numbers_that_were_converted_are_a_second_text():
    frame = pd.DataFrame({"question": TEXTS, "answer": KINDS}).astype(str)
    with pytest.warns(match="vocabulary"):  # the tiny base has no digits
        assert TextRegressor(**TINY).fit(frame, KINDS).n_features_in_ == 2


@pytest.mark.parametrize("kind", [TextClassifier, TextRegressor])
def test_a_refused_fit_leaves_the_estimator_as_it_was(kind):
    estimator, pairs = kind(**TINY), pd.DataFrame({"first": TEXTS, "second": TEXTS})
    with pytest.raises(ValueError):
        estimator.fit(pairs, [7] * 24)
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)
    asked = [*TEXTS, ""]
    with pytest.warns(match="texts are empty"):
        before = estimator.fit(TEXTS, KINDS).predict(asked)
        with pytest.raises(ValueError):
            estimator.fit(pairs, [7] * 24)
        assert np.array_equal(estimator.predict(asked), before)
    assert list(getattr(estimator, "classes_", range(3))) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:Leaving out", "ignore:.*texts are empty")
@pytest.mark.parametrize("form", [list, pd.Categorical])
def test_a_stored_threshold_holds_until_the_next_fit(form):
    texts, labels = zip(*(row.values() for row in colour_texts(90)), strict=True)
    fitted = TextClassifier(**TINY | {"steps": 40, "lr": 5e-3}).fit(texts, form(labels))
    noise = [{"text": prose(6, seed), "label": "none"} for seed in range(150)]
    fitted.model_.calibrate(colour_texts(400, 1) + noise, target=0.85, none_label="none")
    new = pd.DataFrame([*colour_texts(40, 2), {"text": "", "label": "red"}])
    new.loc[:9, "text"] = [prose(6, seed) for seed in range(200, 210)]
    expected = [result["label"] for result in fitted.model_.predict(new["text"].tolist())]
    assert 3 < expected.count(None) < 30
    for copy in fitted, pickle.loads(pickle.dumps(fitted)):
        assert [
            None if pd.isna(label) else label for label in copy.predict(new["text"])
        ] == expected
    assert fitted.score(new["text"], new["label"]) == (new["label"] == expected).mean()
    with pytest.warns(match="has no threshold.*model_.calibrate"):
        fitted.set_params(steps=1).fit(texts, form(labels))
    assert not pd.isna(fitted.predict(new["text"])).any()


def test_a_calibrated_model_of_a_matrix_is_scored():
    fitted = TextClassifier(**TINY).fit(TEXTS, HELD[:, [0, 1, 3]])
    labels = [[fitted.model_.labels[at] for at in places] for places in ([0], [0, 1], [2])]
    texts = [f"{COLOURS[at % 3]} " * 12 + prose(3, at) for at in range(90)]
    rows = [{"text": text, "label": labels[at % 3]} for at, text in enumerate(texts)]
    fitted.model_.calibrate(rows, target=0.7)
    right = (fitted.predict(TEXTS) == HELD[:, [0, 1, 3]]).all(axis=1)
    assert fitted.score(TEXTS, HELD[:, [0, 1, 3]]) == right.mean() > 0


@pytest.mark.parametrize("rows", [0, 8])
def test_classes_need_no_rows(rows):
    classes = {name: f"{name} " * 6 for name in sorted(COLOURS[:3])}
    red = TEXTS[::3][:rows]
    fitted = TextClassifier(**TINY, classes=classes).fit(red, ["red"] * rows)
    data = [{"text": text, "label": "red"} for text in red]
    expected = foretell.train("classify", data, classes=classes, **TINY).predict(TEXTS)
    assert list(fitted.classes_) == list(classes) and clone(fitted).classes == classes
    assert fitted.predict(TEXTS).tolist() == [result["label"] for result in expected]
    assert set(fitted.predict(TEXTS)) == set(classes)


@pytest.mark.parametrize("in_file", [False, True])
def test_listed_classes_have_the_type_of_y(tmp_path, in_file):
    classes = {number: f"{COLOURS[number]} " * 6 for number in (2, 0, 1)}
    if in_file:
        table = pd.Series(classes, name="description").rename_axis("label")
        table.to_csv(classes := tmp_path / "classes.csv")
    estimator, some = TextClassifier(**TINY, classes=classes), KINDS < 2
    for y in KINDS[some], pd.Categorical(KINDS[some]):
        assert list(estimator.fit(np.array(TEXTS)[some], y).predict(TEXTS)) == list(KINDS)
    with pytest.raises(ValueError, match="y has the label 3"):
        estimator.fit(TEXTS, KINDS + 1)
    with pytest.raises(ValueError, match="mix strings and numbers"):
        estimator.set_params(classes=[0, 1, 2, "other"]).fit(TEXTS, KINDS)
    with pytest.raises(ValueError, match="one label a text"):
        estimator.set_params(classes=["a", "b"]).fit(TEXTS, HELD)


@pytest.mark.parametrize("base", [TINY, {"base": "scratch", "layers": 1, "width": 16, "steps": 30}])
def test_class_weight_decides_where_the_texts_do_not(base):
    texts, y = [prose(5, seed) for seed in range(60)], np.arange(60) % 2
    for heavy in 0, 1:
        fitted = TextClassifier(**base, class_weight={heavy: 1000}).fit(texts, y)
        assert (fitted.predict([prose(5, seed) for seed in range(60, 90)]) == heavy).mean() > 0.9


def test_balanced_weights_are_those_of_scikit_learn():
    y = (np.arange(24) % 6 == 0).astype(int)
    weights = dict(enumerate(compute_class_weight("balanced", classes=np.unique(y), y=y)))
    balanced, by_hand, equal = (
        TextClassifier(**TINY, class_weight=weight).fit(TEXTS, y).predict_proba(TEXTS)
        for weight in ("balanced", weights, {0: 1, 1: 1})
    )
    assert balanced == pytest.approx(by_hand, abs=1e-3)
    assert balanced != pytest.approx(equal, abs=0.02)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"class_weight": {"0": 2}}, "'0', which is no class"),
        ({"class_weight": {0: -1}}, "above 0"),
        ({"class_weight": "even"}, "must be balanced"),
        ({"class_weight": "balanced", "class_weights": "balanced"}, "only one"),
    ],
)
def test_weights_that_cannot_apply_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        TextClassifier(**TINY, **options).fit(TEXTS, KINDS)


def test_a_fitted_estimators_pickle_holds_no_text():
    texts, unlabelled = [prose(8, seed) for seed in range(24)], [prose(8, 99), prose(8, 98)]
    estimator = TextClassifier(**TINY, unlabelled=unlabelled)
    assert pickle.loads(pickle.dumps(estimator)).unlabelled == unlabelled  # as a worker gets it
    pickled = pickle.dumps(estimator.fit(texts, KINDS))
    assert not [text for text in texts + unlabelled if text.encode() in pickled]
    assert estimator.unlabelled == unlabelled
    with pytest.raises(ValueError, match="set_params"):
        (copy := pickle.loads(pickled)).fit(texts, KINDS)
    copy.set_params(unlabelled=unlabelled).fit(texts, KINDS)
    assert np.array_equal(copy.predict_proba(texts), estimator.predict_proba(texts))


def test_a_pipeline_is_searched_and_scored_and_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    frame = pd.DataFrame({"id": range(24), "body": TEXTS})
    body = make_column_transformer(("passthrough", ["body"]))
    pipeline = make_pipeline(body, TextClassifier(**TINY))
    grid = {"textclassifier__max_tokens": [16], "textclassifier__seed": [1, 2]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc_ovr", cv=2).fit(frame, KINDS)
    assert search.best_score_ == 1
    assert search.best_estimator_[-1].model_.summary["settings"]["seed"] == 1
    lists = [[["a"], ["a", "b"], ["c"]][kind] for kind in KINDS]
    assert min(cross_val_score(clone(pipeline), frame, lists, cv=KFold(2))) > 0.9
    assert not [path for path in tmp_path.iterdir() if "torch" not in path.name]


class OnNumbers:
    """scikit-learn checks only an estimator of numbers, so each row is spelled as a text."""

    def _columns(self, X, *, reset):
        X = check_array(X)
        self._width = X.shape[1] if reset else self._width
        if X.shape[1] != self._width:
            raise ValueError("Each number has its place in the text.")
        levels = np.clip(np.round(X[:, :5] * 2) + 3, 0, 6).astype(int)
        pairs = (zip("acegi", "bdfhj", row, strict=False) for row in levels)
        texts = ["".join(a * count + b * (6 - count) for a, b, count in row) for row in pairs]
        return super()._columns(texts, reset=reset)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags = InputTags()
        return tags


class NumberClassifier(OnNumbers, TextClassifier): ...


class NumberRegressor(OnNumbers, TextRegressor): ...


LEFT_OUT = {
    "check_n_features_in": "a text is one feature, however many numbers it spells",
    "check_n_features_in_after_fitting": "the same",
    "check_array_api_input": "no array library but NumPy holds texts",
    "check_estimators_dtypes": "of the types of the numbers, which only OnNumbers sees",
    "check_dtype_object": "the same",
    "check_f_contiguous_array_estimator": "the same",
    "check_positive_only_tag_during_fit": "the same",
    "check_sample_weight_equivalence_on_dense_data": "a row is held out whole, whatever it weighs",
    "check_classifiers_multilabel_output_format_decision_function": "there is no such method",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [NumberClassifier, NumberRegressor])
def test_scikit_learns_own_checks(kind, monkeypatch):
    # They expect doubles, and fp32's rounding depends on which texts share a batch.
    exact = estimator_checks.assert_allclose
    within_fp32 = lambda *a, atol=0, **k: exact(*a, atol=max(atol, 1e-5), **k)  # noqa: E731
    monkeypatch.setattr(estimator_checks, "assert_allclose", within_fp32)
    monkeypatch.setattr("sklearn.utils._testing.assert_allclose", within_fp32)
    done = set()
    for estimator, check in estimator_checks.estimator_checks_generator(kind(**TINY)):
        name = getattr(check.func, "func", check.func).__name__
        if name not in done | LEFT_OUT.keys():  # a repeat has another type of numbers
            check(estimator)
            done.add(name)
    assert len(done) > 35
