"""scikit-learn estimators for texts, pairs of texts, and tables with a text.

Shapes: N texts, C classes, W width of an embedding.
"""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from foretell.api.tasks import load
from foretell.api.training import train
from foretell.data.text.class_list import read_classes
from foretell.data.text.feature_columns import name_and_kind
from foretell.data.text.records import tidied
from foretell.errors import InputError
from foretell.files.columns import references
from foretell.files.in_memory import columns_of, is_frame, plain_cells
from foretell.options import Device, Long, Precision, Training
from foretell.options.group import PathName
from foretell.progress import warn
from foretell.tasks import bases

__all__ = ["TextClassifier", "TextEmbedder", "TextRegressor"]


_NAME_THEM = "For a frame with other columns, set text_column and feature_column."


class _Unusable(InputError, ValueError):
    """scikit-learn expects bad data to raise a ValueError."""


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _Unusable(str(error)) from None


class _NotPickled:
    """Stands for the unlabelled texts in a copy of a fitted estimator."""


@dataclass(kw_only=True, repr=False, eq=False)
class _TextEstimator(BaseEstimator):
    text_column: str | Sequence[str] | None = None
    pair_column: str | None = None
    feature_column: str | Sequence[str] | None = None
    base: PathName | None = None
    time: str | None = None
    epochs: float | None = None
    steps: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    weight_decay: float | None = None
    dropout: float | None = None
    freeze: int | None = None
    lora: int | None = None
    depth: int | None = None
    prompt: str | None = None
    max_tokens: int | None = None
    long: Long | None = None
    pair_order: Literal["fixed", "both"] | None = None
    unlabelled: PathName | Sequence[str] | None = None
    tokenizer: str | None = None
    layers: int | None = None
    width: int | None = None
    heads: int | None = None
    seed: int = 0
    device: Device = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    progress: bool = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array, tags.non_deterministic = False, self.time is not None
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Once fitted, it needs none of the texts. Before that, a worker process does."""
        state = dict(super().__getstate__())
        if "model_" in state and not isinstance(self.unlabelled, str | os.PathLike | None):
            state["unlabelled"] = _NotPickled()
        return state

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit that is refused or stopped leaves the estimator as it was."""
        if isinstance(self.unlabelled, _NotPickled):
            raise _Unusable(
                "A copy of a fitted estimator holds no texts. To fit it again, first call "
                "set_params(unlabelled=...), with the texts or None."
            )
        before = dict(vars(self))
        try:
            with _as_value_error():
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _columns(self, X: ArrayLike, *, reset: bool) -> dict[str, list[Any]]:
        """Return the cells of the columns that the model reads, by the names that it knows."""
        if reset:
            self._reading = self._column_options(X)
        if self._reading:
            return self._named_columns(X, reset=reset)
        cells = np.asarray(X, dtype=object)
        cells = cells[:, None] if cells.ndim == 1 else cells
        if cells.shape[1:] not in ((1,), (2,)):
            raise _Unusable(
                f"X must be one column of texts or two, not features, dense or sparse. {_NAME_THEM}"
            )
        # The names of a pair's columns are checked, since their order matters.
        validate_data(self, X if cells.shape[1] == 2 else cells, reset=reset, skip_check_array=True)
        columns = dict(zip(("text", "text_pair"), map(plain_cells, cells.T.tolist()), strict=False))
        for number, column in enumerate(columns.values(), 1):
            _require_texts(column, str(number), _NAME_THEM)
        return columns

    def _column_options(self, X: ArrayLike) -> dict[str, Any]:
        """Return the options of `train` that name a frame's columns, if any are named."""
        if (self.text_column, self.pair_column, self.feature_column) == (None, None, None):
            return {}
        if not references(self.text_column):
            raise _Unusable("Set text_column, to say which column of X holds the texts.")
        frame, features = _frame_columns(X), []
        for given in references(self.feature_column):
            is_categorical = str(getattr(frame.get(given), "dtype", "")) == "category"
            features.append(f"{given}:category" if is_categorical else given)
        return {
            "text_column": references(self.text_column),
            "pair_column": self.pair_column or "",
            "feature_column": features,
        }

    def _named_columns(self, X: ArrayLike, *, reset: bool) -> dict[str, list[Any]]:
        frame, reading = _frame_columns(X), self._reading
        texts = [*reading["text_column"], *filter(None, [reading["pair_column"]])]
        names = texts + [name_and_kind(given)[0] for given in reading["feature_column"]]
        if absent := [name for name in names if name not in frame]:
            raise _Unusable(f"X has no column {absent[0]!r}; its columns are {list(frame)[:20]}.")
        if reset:  # later, only the named columns matter, in any order
            validate_data(self, X, skip_check_array=True)
        columns = {name: plain_cells(_as_list(frame[name])) for name in names}
        for name in texts:
            _require_texts(columns[name], repr(name))
        return columns

    def _train(
        self,
        task: Any,
        X: ArrayLike,
        labels: Sequence[object],
        weights: NDArray[np.float64] | None,
        **options: Any,
    ) -> Self:
        columns = self._columns(X, reset=True)
        check_consistent_length(*columns.values(), labels)
        options = self.get_params() | self._reading | options
        options.pop("class_weight", None)  # which `train` calls class_weights
        label = "label of y" if "label" in columns else "label"
        columns[label] = list(labels)
        if self._reading:
            options["label_column"] = [label]
        if weights is not None:
            columns["weight of the row"] = weights.tolist()
            options["weight_column"] = "weight of the row"
        self.model_ = train(task, _as_rows(columns), **options)
        return self

    def _predicted(self, X: ArrayLike, method: str) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return what this method of the model gives, and which rows have no text [N]."""
        check_is_fitted(self, "model_")
        with _as_value_error():
            columns = self._columns(X, reset=False)
            are_texts = list(columns) == ["text"] and {str}.issuperset(map(type, columns["text"]))
            data = columns["text"] if are_texts else _as_rows(columns)
            texts = {key: value for key, value in self._reading.items() if key != "feature_column"}
            found = getattr(self.model_, method)(data, progress=self.progress, **texts)
        if self._reading.get("feature_column"):  # which are enough to answer by
            return found, np.zeros(len(found), bool)
        blank = [
            [cell is None or not tidied(str(cell)) for cell in cells] for cells in columns.values()
        ]
        is_empty = np.logical_and.reduce(np.array(blank, bool))
        if count := is_empty.sum():
            warn(f"{count:,} of {len(found):,} texts are empty, so they get the mean of y.")
        return found, is_empty


def _frame_columns(X: ArrayLike) -> dict[str, Any]:
    if not is_frame(X):
        raise _Unusable(
            "X must be a data frame, since its columns are named. In a pipeline, call "
            'set_output(transform="pandas") on the steps before this one.'
        )
    return columns_of(X)


def _as_list(column: Any) -> list[Any]:
    return column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()


def _require_texts(cells: Sequence[Any], name: str, advice: str = "") -> None:
    filled = [cell for cell in cells if cell is not None]
    if filled and not any(isinstance(cell, str) for cell in filled):
        remedy = f"If these are texts, convert them to str. {advice}".strip()
        raise _Unusable(f"Column {name} of X holds no texts. {remedy}")


def _checked_weights(sample_weight: ArrayLike | None, rows: int) -> NDArray[np.float64] | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise _Unusable(f"sample_weight has the shape {weights.shape}, and y has {rows} rows.")
    if (weights < 0).any() or not weights.any():
        raise _Unusable("sample_weight must have no weight below zero, and not all may be zero.")
    return weights


def _as_rows(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@dataclass(kw_only=True, repr=False, eq=False)
class TextClassifier(ClassifierMixin, _TextEstimator):
    """`foretell.train("classify", ...)` as an estimator, which keeps the model as `model_`."""

    classes: PathName | Sequence[Any] | Mapping[Any, str] | None = None
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    class_weights: Literal["balanced"] | Mapping[Any, float] | None = None
    label_words: str | Mapping[str, str] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """`y` has a label for each text, or a list of labels, or a 0/1 column for each label."""
        had_threshold = self._has_threshold()
        with self._fitting():
            self._fit(X, y, sample_weight)
        if had_threshold:
            warn(
                "The refitted model has no threshold, so it holds no answer back. To get one, call "
                "model_.calibrate on labelled rows that it has not learned."
            )
        return self

    def _has_threshold(self) -> bool:
        model = getattr(self, "model_", None)
        return bool(model and model._checkpoint.task_settings.get("calibration"))

    def _fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> None:
        held, descriptions = self._read_labels(y)
        weights = _checked_weights(sample_weight, len(held))
        names, several = [str(label).strip() for label in self.classes_], self._form != "one"
        # `train` strips names, needs them to differ, and takes a list of 0 and 1 for a vector.
        if not all(names) or len(set(names)) < len(names) or (several and names == ["0", "1"]):
            names = [f"{name} #{index}".strip() for index, name in enumerate(names)]
        self._names, self._mean = names, np.full(len(names), 1 / len(names))
        if len(held):
            self._mean = np.average(held, axis=0, weights=weights)
        named = [list(compress(names, row)) for row in held]
        labels = named if several else [name for (name,) in named]
        name_of = dict(zip(self.classes_.tolist(), names, strict=True))
        options = {"label_kind": "text", "multi_label": several}
        options["class_weights"] = self._weights_by_name(name_of)
        if descriptions:
            options["classes"] = {name: descriptions[label] for label, name in name_of.items()}
        self._train("classify", X, labels, weights, **options)

    def _weights_by_name(self, name_of: dict[Any, str]) -> str | dict[str, float] | None:
        if self.class_weight is not None and self.class_weights is not None:
            raise _Unusable("class_weight and class_weights are one setting. Give only one.")
        weights = self.class_weights if self.class_weight is None else self.class_weight
        if not isinstance(weights, Mapping):
            return weights
        # As in scikit-learn: a fold may lack a class, but a misspelt one leaves another unweighted.
        if (unknown := weights.keys() - name_of.keys()) and name_of.keys() - weights.keys():
            raise _Unusable(f"class_weight names {unknown.pop()!r}, which is no class. Correct it.")
        return {name: weights.get(label, 1) for label, name in name_of.items()}

    def _descriptions(self, labels: NDArray[Any]) -> dict[Any, str]:
        """Return the description of each class that `classes` lists, or "", by its label."""
        if self.classes is None:
            return {}
        if isinstance(self.classes, str | os.PathLike):
            listed = {entry.label: entry.parts[1] for entry in read_classes(self.classes)}
            if len(labels) and labels.dtype.kind in "iuf":  # a file spells numbers as text
                with suppress(ValueError):
                    numbers = np.array([*listed], labels.dtype).tolist()
                    listed = dict(zip(numbers, listed.values(), strict=True))
        elif isinstance(self.classes, Mapping):
            listed = dict(self.classes)
        else:
            listed = dict.fromkeys(self.classes, "")
        if len({isinstance(label, str) for label in [*listed, *labels[:1]]}) > 1:
            raise _Unusable("classes and y mix strings and numbers. Give every label one type.")
        if unlisted := set(labels.tolist()) - listed.keys():
            raise _Unusable(
                f"y has the label {unlisted.pop()!r}. Correct it, or add it to classes."
            )
        return listed

    def _read_labels(self, y: Any) -> tuple[NDArray[np.bool_], dict[Any, str]]:
        """Note the classes and the form of `y`.

        Return which labels each text has [N, C], and the descriptions of any listed classes.
        """
        self._sparse = type(y) if sparse.issparse(y) else None
        if self._sparse:
            y = y.toarray()
        cells = np.asarray(y, dtype=object)
        if cells.ndim == 2 and cells.shape[1] > 1 and set(cells.flat) <= {0, 1}:
            self._form, self._dtype = "matrix", np.asarray(y).dtype
            self.classes_ = np.asarray(getattr(y, "columns", range(cells.shape[1])))
            return cells.astype(bool), {}
        is_column = cells.ndim and len(cells) and getattr(y, "ndim", 1) == 1
        if is_column and all(isinstance(cell, list | tuple | Set | np.ndarray) for cell in cells):
            binarizer = MultiLabelBinarizer()
            held = binarizer.fit_transform(cells)
            self._form, self.classes_ = "lists", binarizer.classes_
            return held.astype(bool), {}
        if cells.ndim and any(cell is None for cell in plain_cells(list(cells.flat))):
            raise _Unusable("Input y contains NaN or None. Leave those rows out, or label them.")
        labels = column_or_1d(np.asarray(y), warn=True)
        check_classification_targets(labels)
        descriptions = self._descriptions(labels)
        if not (descriptions or len(labels)):
            raise _Unusable("X and y are empty. Give labelled texts, or set classes.")
        self._form, self.classes_ = "one", np.unique([*descriptions] or labels)
        self._labels = self.classes_
        own = getattr(y, "array", y)
        if hasattr(own, "categories"):
            own = own.add_categories(
                [label for label in self.classes_ if label not in own.categories]
            )
            self._labels = type(own)(self.classes_, dtype=own.dtype)
        return labels[:, None] == self.classes_, descriptions

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the probabilities [N, C], in the order of `classes_`."""
        found, is_empty = self._predicted(X, "predict_proba")
        probabilities = np.zeros((len(found), len(self._names)))
        probabilities[:, list(map(self._names.index, self.model_.labels))] = found
        probabilities[is_empty] = self._mean
        return probabilities

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return labels of the type, and in the form, that `fit` was given.

        Once `model_` is calibrated, a text below its threshold gets None, or NaN in a Categorical.
        """
        found, is_empty = self._predicted(X, "predict_labels")
        index = {name: column for column, name in enumerate(self._names)}
        if self._form == "one":
            commonest = repeat(self._mean.argmax())
            labels = self._labels[np.fromiter(map(index.get, found, commonest), np.int64)]
            unsure = [name is None for name in found]
            if self._has_threshold() and any(unsure):
                labels = labels.astype(object) if isinstance(labels, np.ndarray) else labels
                labels[unsure] = None
            return labels
        held = np.zeros((len(found), len(index)), bool)
        for row, names in zip(held, found, strict=True):
            row[[index[name] for name in names]] = True
        held[is_empty] = self._mean > 0.5
        if self._form == "lists":
            return np.fromiter((self.classes_[row].tolist() for row in held), object)
        return (self._sparse or np.asarray)(held.astype(self._dtype))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. Of several labels, all must be right. No answer is a wrong one."""
        several = getattr(self, "_form", None) == "lists"
        if not (several or (self._has_threshold() and self._form == "one")):
            return super().score(X, y, sample_weight)
        cells = np.asarray(y, dtype=object)
        pairs = zip(self.predict(X), cells if several else column_or_1d(cells), strict=True)
        right = [set(ours) == set(wanted) if several else ours == wanted for ours, wanted in pairs]
        return accuracy_score(right, [True] * len(right), sample_weight=sample_weight)


class TextRegressor(RegressorMixin, _TextEstimator):
    """`foretell.train("regress", ...)` as an estimator, which keeps the model as `model_`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """`y` has a number for each text."""
        column = column_or_1d(y, dtype=float, warn=True)
        values = check_array(column, ensure_2d=False, ensure_min_samples=2, input_name="y")
        with self._fitting():
            weights = _checked_weights(sample_weight, len(values))
            self._mean = np.average(values, weights=weights)
            return self._train("regress", X, values.tolist(), weights)

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return a number for each text."""
        found, is_empty = self._predicted(X, "predict_labels")
        return np.where(is_empty, self._mean, found)


@dataclass(kw_only=True, repr=False, eq=False)
class TextEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """`Model.embed` as a transformer. It learns nothing: `fit` only loads `model_`.

    `base` is anything that `foretell.load` opens. By default it is the encoder that `train` would
    choose for the texts. Several columns are joined by line breaks.
    """

    base: PathName | None = None
    max_tokens: int | None = None
    device: Device = "auto"
    precision: Precision = "fp32"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        with _as_value_error():
            texts = self._texts(X, reset=True)
            base = self.base or bases.for_texts(texts, Training(), paired=False).base
            self.model_ = load(str(base), device=self.device, precision=self.precision)
            self._n_features_out = self.model_.embed(["a"], max_tokens=self.max_tokens).shape[1]
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float32]:
        """Return a unit vector for each text [N, W]. A missing text is an empty one."""
        check_is_fitted(self, "model_")
        with _as_value_error():
            return self.model_.embed(self._texts(X, reset=False), max_tokens=self.max_tokens)

    def _texts(self, X: ArrayLike, *, reset: bool) -> list[str]:
        cells = np.asarray(X, dtype=object)
        if cells.ndim not in (1, 2):
            raise _Unusable("X must be a list of texts, or one or more columns of them.")
        if cells.ndim == 2:
            validate_data(self, X, reset=reset, skip_check_array=True)
        columns = list(map(plain_cells, np.atleast_2d(cells.T).tolist()))
        for number, column in enumerate(columns, 1):
            _require_texts(column, str(number))
        rows = zip(*columns, strict=True)
        return ["\n".join(str(cell) for cell in row if cell not in (None, "")) for row in rows]
