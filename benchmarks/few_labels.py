"""Classifiers from a few hundred labels: the default, against TF-IDF and a linear probe.

Every side trains on `train.jsonl` alone. The probe gets the encoder that Foretell chose, and both
compute in bf16 where the processor is quick at it. Flags that this does not know go to
`foretell train`.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
import numpy as np
import torch
import transformers
from harness import Row
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

from foretell.nn.precision import is_quick_at_bf16

SETS = {
    name: f"few-labels/{name}"
    for name in "banking77 sst2 emotion german-news arabic-intents".split()
}
SETS["multi-label"] = "multi-label/banking"


def labels_of(rows: list[Row]) -> list[Any]:
    return [row["labels"] if "labels" in row else row["label"] for row in rows]


def score(wanted: list[Any], predicted: list[Any]) -> float:
    """Accuracy, or micro F1 for several labels."""
    if not isinstance(wanted[0], list):
        return metrics.accuracy_score(wanted, predicted)
    binary = MultiLabelBinarizer().fit(wanted + predicted).transform
    return metrics.f1_score(binary(wanted), binary(predicted), average="micro")


def ours(train: list[Row], test: Path, flags: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        file, out = harness.write_rows(Path(scratch, "train.jsonl"), train), Path(scratch, "run")
        started = time.perf_counter()
        run = harness.foretell("train", "classify", file, "--out", out, *flags)
        seconds = time.perf_counter() - started
        command = sys.executable, "-m", "foretell", "predict", out, test, "--json"
        predictions = json.loads(subprocess.check_output([*command, "--precision", "auto"]))
    return {
        "score": score(labels_of(harness.read_rows(test)), labels_of(predictions)),
        "reported": harness.reported(run, "micro_f1" if "micro_f1" in run["valid"] else "accuracy"),
        "seconds": seconds,
        "base": run["settings"]["base"],
    }


def logistic_regression(
    features: Any, inputs: tuple[Any, Any], train: list[Row], test: list[Row], strength: float
) -> float:
    wanted, model = labels_of(train), LogisticRegression(C=strength, max_iter=1000)
    if not isinstance(wanted[0], list):
        fitted = make_pipeline(features, model).fit(inputs[0], wanted)
        return score(labels_of(test), list(fitted.predict(inputs[1])))
    binary = MultiLabelBinarizer().fit(wanted)
    model = OneVsRestClassifier(model.set_params(class_weight="balanced"))
    fitted = make_pipeline(features, model).fit(inputs[0], binary.transform(wanted))
    predicted = binary.inverse_transform(fitted.predict(inputs[1]))
    return score(labels_of(test), list(map(list, predicted)))


def tf_idf(train: list[Row], test: list[Row]) -> float:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    texts = [row["text"] for row in train], [row["text"] for row in test]
    return logistic_regression(make_union(words, characters), texts, train, test, strength=30)


@torch.no_grad()
def mean_states(rows: list[Row], base: str) -> np.ndarray:
    """Return the mean of the last layer's states, for each row."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = transformers.AutoModel.from_pretrained(base).eval()
    ids = tokenizer([row["text"] for row in rows], truncation=True, max_length=512).input_ids
    lengths = np.array(list(map(len, ids)))
    means = np.zeros((len(rows), model.config.hidden_size))
    for batch in np.array_split(lengths.argsort(), np.ceil(lengths.sum() / 1024)):
        inputs = tokenizer.pad({"input_ids": [ids[index] for index in batch]}, return_tensors="pt")
        mask = inputs.attention_mask[:, :, None]
        means[batch] = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
    return means


def probe(train: list[Row], test: list[Row], base: str) -> float:
    with torch.autocast("cpu", torch.bfloat16, is_quick_at_bf16(torch.device("cpu"))):
        states = mean_states(train, base), mean_states(test, base)
    return logistic_regression(StandardScaler(), states, train, test, strength=0.1)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--pool", type=int, help="add so many rows of banking77's pool.jsonl")
    given, flags = parser.parse_known_args()
    if given.pool and given.sets != ["banking77"]:
        parser.error("only banking77 has a pool: give --sets banking77")
    for name in given.sets:
        folder = given.data / SETS[name]
        train, test_file = (
            harness.read_rows(folder / "train.jsonl"),
            folder / f"{given.split}.jsonl",
        )
        if given.pool:
            train += harness.read_rows(folder / "pool.jsonl")[: given.pool]
        for seed in given.seeds:
            result = ours(train, test_file, ["--seed", seed, *flags])
            harness.show(f"{name}, seed {seed}", result)
        test = harness.read_rows(test_file)
        peers = {"tf-idf": tf_idf(train, test), "probe": probe(train, test, result["base"])}
        harness.show(f"{name}, peers", peers)


if __name__ == "__main__":
    main()
