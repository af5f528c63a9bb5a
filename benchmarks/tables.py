"""A text with other columns, against the text alone and a tuned scikit-learn pipeline.

Each model learns from train.csv, and valid.csv chooses its settings. To show that useless inputs do
no harm, "shuffled texts" is to be held against "columns alone", and "noise" against "both".
"""

import json
from itertools import product

import numpy as np
import pandas as pd
from harness import parser
from sklearn import metrics
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    OneHotEncoder,
    QuantileTransformer,
    SplineTransformer,
    StandardScaler,
)

import foretell

SETS = {  # the task, the text's columns, the label, the numbers, and the categories
    "wine": ("regress", ["description"], "points", ["price"], ["country", "province", "variety"]),
    "clothing": (
        "classify",
        ["Title", "Review Text"],
        "Recommended IND",
        ["Age", "Rating", "Positive Feedback Count"],
        ["Department Name", "Class Name"],
    ),
}
MODELS = "scikit-learn", "both", "text alone", "columns alone", "shuffled texts", "noise"


def predicted(task, model, rows):
    return model.predict(rows) if task == "regress" else model.predict_proba(rows)[:, 1]


def pipeline(task, numbers, categories, train, valid):
    """Return the best on `valid` of 156 pipelines."""
    best, least = None, np.inf
    for longest, splines, weight in product([1, 2], [False, True], [0.3, 1, 3]):
        curve = [QuantileTransformer(n_quantiles=100), SplineTransformer(n_knots=5, degree=1)]
        scaling = curve if splines else [StandardScaler()]
        imputer = SimpleImputer(strategy="median", add_indicator=True)
        steps = [
            ("text", TfidfVectorizer(ngram_range=(1, longest), sublinear_tf=True), "text"),
            ("numbers", make_pipeline(imputer, *scaling), numbers),
            ("categories", OneHotEncoder(handle_unknown="ignore"), categories),
        ]
        columns = ColumnTransformer(steps, transformer_weights={"text": weight})
        features, held_out = columns.fit_transform(train), columns.transform(valid)
        for penalty in np.logspace(-2, 2, 13):
            is_number = task == "regress"
            linear = (
                Ridge(penalty) if is_number else LogisticRegression(C=1 / penalty, max_iter=500)
            )
            found = predicted(task, linear.fit(features, train.label), held_out)
            loss = (metrics.mean_squared_error if is_number else metrics.log_loss)(
                valid.label, found
            )
            if loss < least:
                best, least = make_pipeline(columns, linear), loss
    return best


def changed(rows, model, random):
    if model == "noise":
        numbers = {f"noise{at}": random.normal(size=len(rows)) for at in range(3)}
        words = {f"noise{at}": random.choice(list("abcdefghij"), len(rows)) for at in (3, 4)}
        return rows.assign(**numbers, **words)
    if model == "shuffled texts":
        return rows.assign(text=random.permutation(rows.text))
    return rows.assign(text="none") if model == "columns alone" else rows


def answers(name, model, splits, base):
    task, _, _, numbers, categories = SETS[name]
    random = np.random.default_rng(0)
    train, valid, scored = (changed(rows, model, random) for rows in splits)
    if model == "scikit-learn":
        return predicted(task, pipeline(task, numbers, categories, train, valid), scored)
    columns = [*numbers, *categories, *train.filter(like="noise")]
    options = {"feature_column": columns if model != "text alone" else (), "base": base}
    trained = foretell.train(task, train, valid=valid, device="cpu", **options)
    if task == "regress":
        return np.nan_to_num(trained.predict_labels(scored), nan=train.label.mean())
    return np.nan_to_num(trained.predict_proba(scored)[:, 1], nan=train.label.mean())


def read(folder, split, text, label):
    rows = pd.read_csv(folder / f"{split}.csv")
    joined = rows[text].fillna("").agg("\n".join, axis=1).str.strip()
    return rows.drop(columns=[*text, label]).assign(text=joined, label=rows[label])


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    arguments.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments.add_argument("--split", choices=["valid", "test"], default="test")
    arguments.add_argument("--base")
    given = arguments.parse_args()
    for name, model in product(given.sets, given.models):
        task, text, label, *_ = SETS[name]
        folder = given.data / "tables" / name
        splits = [read(folder, split, text, label) for split in ("train", "valid", given.split)]
        wanted, found = splits[2].label.to_numpy(), answers(name, model, splits, given.base)
        metric = metrics.r2_score if task == "regress" else metrics.log_loss
        draws = np.random.default_rng(0).integers(len(wanted), size=(500, len(wanted)))
        interval = np.percentile([metric(wanted[at], found[at]) for at in draws], [2.5, 97.5])
        result = {metric.__name__: metric(wanted, found), "interval": interval.tolist()}
        print(name, model, json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
