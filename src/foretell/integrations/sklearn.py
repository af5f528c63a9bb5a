"""scikit-learn estimators for texts, or pairs of texts. Shapes: N texts, C classes."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import Tags, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from foretell.api import train
from foretell.errors import InputError
from foretell.files.in_memory import rows_of
from foretell.options import Device, Long
from foretell.options.group import PathName
from foretell.progress import warn

__all__ = ["TextClassifier", "TextRegressor"]


class _Unusable(InputError, ValueError):
    """scikit-learn expects bad data to raise a ValueError."""


@dataclass(kw_only=True, repr=False, eq=False)
class _TextEstimator(BaseEstimator):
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

    def _rows(self, X: ArrayLike, *, reset: bool) -> list[dict[str, Any]]:
        cells = np.asarray(X, dtype=object)
        cells = cells[:, None] if cells.ndim == 1 else cells
        if cells.shape[1:] not in ((1,), (2,)):
            raise _Unusable("X must be one column of texts or two, not features, dense or sparse.")
        # The names of a pair's columns are checked, since their order matters.
        validate_data(self, X if cells.shape[1] == 2 else cells, reset=reset, skip_check_array=True)
        rows = list(rows_of(dict(zip(("text", "text_pair"), it, strict=False)) for it in cells))
        if not any(isinstance(it["text"], str | None) for it in rows):
            raise _Unusable("X holds no texts. Give the texts themselves, not their features.")
        return rows

    def _train(self, task: Any, X: ArrayLike, labels: Sequence[object], **reading: Any) -> Self:
        check_consistent_length(rows := self._rows(X, reset=True), labels)
        data = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
        try:
            self.model_ = train(task, data, **self.get_params(), **reading)
        except InputError as error:
            raise _Unusable(error) from None
        return self

    def _answers(self, X: ArrayLike, key: str) -> list[Any]:
        """Return that part of each row's prediction, or of `_usual` if the row has no text."""
        check_is_fitted(self, "model_")
        found = self.model_.predict(self._rows(X, reset=False), progress=self.progress)
        empty = [it.get("probabilities", it.get("value")) in ({}, None) for it in found]
        if any(empty):
            warn(f"{sum(empty):,} of {len(found):,} texts are empty, so they get the mean of y.")
        return [(self._usual if gap else it)[key] for it, gap in zip(found, empty, strict=True)]


@dataclass(kw_only=True, repr=False, eq=False)
class TextClassifier(ClassifierMixin, _TextEstimator):
    """`foretell.train("classify", ...)` as an estimator, which keeps the model as `model_`."""

    class_weights: Literal["balanced"] | None = None
    label_words: str | Mapping[str, str] | None = None

    def __sklearn_tags__(self) -> Tags:
        (tags := super().__sklearn_tags__()).classifier_tags.multi_label = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """`y` has a label for each text, or a list of labels, or a 0/1 column for each label."""
        held = self._read_labels(y)
        names, several = [str(it).strip() for it in self.classes_], self._form != "one"
        # `train` strips names, needs them to differ, and takes a list of 0 and 1 for a vector.
        if not all(names) or len(set(names)) < len(names) or (several and names == ["0", "1"]):
            names = [f"{name} #{at}".strip() for at, name in enumerate(names)]
        shares = dict(zip(names, held.mean(axis=0), strict=True))
        self._names = names
        self._usual = {"probabilities": shares, "labels": [it for it in names if shares[it] > 0.5]}
        named = [list(compress(names, it)) for it in held]
        labels = named if several else [name for (name,) in named]
        return self._train("classify", X, labels, label_kind="text", multi_label=several)

    def _read_labels(self, y: Any) -> NDArray[np.bool_]:
        """Note the classes and the form of `y`, and return which labels each text has [N, C]."""
        self._sparse = type(y) if sparse.issparse(y) else None
        cells = np.asarray(y := y.toarray() if self._sparse else y, dtype=object)
        if cells.ndim == 2 and cells.shape[1] > 1 and set(cells.flat) <= {0, 1}:
            self._form, self._dtype = "matrix", np.asarray(y).dtype
            self.classes_ = np.asarray(getattr(y, "columns", range(cells.shape[1])))
            return cells.astype(bool)
        is_column = cells.ndim and getattr(y, "ndim", 1) == 1
        if is_column and all(isinstance(it, list | tuple | Set | np.ndarray) for it in cells):
            held = (binarizer := MultiLabelBinarizer()).fit_transform(cells)
            self._form, self.classes_ = "lists", binarizer.classes_
            return held.astype(bool)
        if cells.ndim and {"y": None} in rows_of({"y": it} for it in cells.flat):
            raise _Unusable("Input y contains NaN or None. Leave those rows out, or label them.")
        check_classification_targets(labels := column_or_1d(np.asarray(y), warn=True))
        self._form, (self.classes_, firsts) = "one", np.unique(labels, return_index=True)
        own = getattr(y, "array", y)
        self._labels = own[firsts] if hasattr(own, "categories") else self.classes_
        return labels[:, None] == self.classes_

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the probabilities [N, C], in the order of `classes_`."""
        found = self._answers(X, "probabilities")
        return np.array([[it.get(name, 0.0) for name in self._names] for it in found])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return labels of the type, and in the form, that `fit` was given."""
        check_is_fitted(self, "model_")
        if self._form == "one":
            return self._labels[self.predict_proba(X).argmax(axis=1)]
        held = np.array([np.isin(self._names, it) for it in self._answers(X, "labels")])
        if self._form == "lists":
            return np.fromiter((self.classes_[it].tolist() for it in held), object)
        return (self._sparse or np.asarray)(held.astype(self._dtype))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. Of several labels, all must be right."""
        if getattr(self, "_form", None) != "lists":
            return super().score(X, y, sample_weight)
        pairs = zip(self.predict(X), np.asarray(y, dtype=object), strict=True)
        right = [set(found) == set(wanted) for found, wanted in pairs]
        return accuracy_score(right, [True] * len(right), sample_weight=sample_weight)


class TextRegressor(RegressorMixin, _TextEstimator):
    """`foretell.train("regress", ...)` as an estimator, which keeps the model as `model_`."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """`y` has a number for each text."""
        column = column_or_1d(y, dtype=float, warn=True)
        values = check_array(column, ensure_2d=False, ensure_min_samples=2, input_name="y")
        self._usual = {"value": values.mean()}
        return self._train("regress", X, values.tolist())

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return a number for each text."""
        return np.array(self._answers(X, "value"))
