"""Classifiers from a few hundred labels: the default, beside what a practitioner would pick.

Every side trains on `train.jsonl` alone. The peers on an encoder get the one that Foretell chose.
Foretell and the probe compute in bf16 where the processor is quick at it.
Flags that this does not know go to `foretell train`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import harness
import numpy as np
from sklearn import metrics
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

SETS = {
    name: f"few-labels/{name}"
    for name in "banking77 sst2 emotion german-news arabic-intents".split()
}
SETS["multi-label"] = "multi-label/banking"
SIDES = "foretell", "tf-idf", "probe", "setfit", "earlier"
WITH_SETFIT = "banking77", "sst2"

Rows = list[dict[str, Any]]


def read(path: Path) -> Rows:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def with_pool(train: Path, count: int, scratch: Path) -> Path:
    added, joined = read(train.with_name("pool.jsonl"))[:count], scratch / train.name
    joined.write_text("".join(json.dumps(row) + "\n" for row in read(train) + added))
    return joined


def answers(rows: Rows) -> list[Any]:
    return [row["labels"] if "labels" in row else row["label"] for row in rows]


def score(wanted: list[Any], predicted: list[Any]) -> float:
    """Accuracy, or micro F1 for several labels."""
    if not isinstance(wanted[0], list):
        return metrics.accuracy_score(wanted, predicted)
    binary = MultiLabelBinarizer().fit(wanted + predicted).transform
    return metrics.f1_score(binary(wanted), binary(predicted), average="micro")


def calibration_error(wanted: list[Any], predictions: Rows) -> float:
    """Over ten bins of equal width: of the top label, or of each label that is given."""
    pairs = []
    for labels, it in zip(wanted, predictions, strict=True):
        given, labels = (it["labels"], labels) if "labels" in it else ([it["label"]], [labels])
        pairs += [(it["probabilities"][name], name in labels) for name in given]
    confidence, right = np.array(pairs).T
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(pairs))


def timed_run(train: Path, out: Path | str, *flags: str) -> tuple[dict[str, Any], float]:
    """Return the run's summary, and the seconds that the whole command took."""
    started = time.perf_counter()
    run = harness.foretell("train", "classify", train, "--out", out, *flags)
    return run, time.perf_counter() - started


def ours(train: Path, test: Path, flags: list[str], keep: Path | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        out, wanted = keep or Path(scratch, "run"), answers(read(test))
        run, seconds = timed_run(train, out, *flags)
        command = sys.executable, "-m", "foretell", "predict", out, test, "--json"
        predictions = json.loads(subprocess.check_output([*command, "--precision", "auto"]))
    return {
        "score": score(wanted, answers(predictions)),
        "seconds": seconds,
        "training_seconds": run["seconds"],
        "peak_mb": run["peak_mb"],
        "reported": harness.reported(run, "micro_f1" if "micro_f1" in run["valid"] else "accuracy"),
        "calibration_error": calibration_error(wanted, predictions),
        "base": run["settings"]["base"],
        "choices": run.get("choices"),
    }


def earlier(train: Path, source: Path) -> dict[str, Any]:
    """Time the default of the Foretell whose `src` folder this is."""
    with tempfile.TemporaryDirectory() as out, mock.patch.dict(os.environ, PYTHONPATH=str(source)):
        run, seconds = timed_run(train, out)
    return {"seconds": seconds, "base": run["settings"]["base"]}


def linear(
    features: Any, inputs: tuple[Any, Any], train: Rows, test: Rows, strength: float
) -> float:
    wanted, model = answers(train), LogisticRegression(C=strength, max_iter=1000)
    if not isinstance(wanted[0], list):
        fitted = make_pipeline(features, model).fit(inputs[0], wanted)
        return score(answers(test), list(fitted.predict(inputs[1])))
    binary = MultiLabelBinarizer().fit(wanted)
    model = OneVsRestClassifier(model.set_params(class_weight="balanced"))
    fitted = make_pipeline(features, model).fit(inputs[0], binary.transform(wanted))
    return score(
        answers(test), list(map(list, binary.inverse_transform(fitted.predict(inputs[1]))))
    )


def tf_idf(train: Rows, test: Rows) -> float:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    texts = [row["text"] for row in train], [row["text"] for row in test]
    return linear(make_union(words, characters), texts, train, test, strength=30)


def probe(train: Rows, test: Rows, base: str) -> float:
    """Logistic regression on the standardised mean of the last layer's states."""
    import torch
    import transformers

    from foretell.nn.precision import is_quick_at_bf16

    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = transformers.AutoModel.from_pretrained(base).eval()

    @torch.no_grad()
    @torch.autocast("cpu", torch.bfloat16, is_quick_at_bf16(torch.device("cpu")))
    def embedded(rows: Rows) -> np.ndarray:
        ids = tokenizer([row["text"] for row in rows], truncation=True, max_length=512).input_ids
        order, means = (
            np.argsort(list(map(len, ids))),
            np.zeros((len(rows), model.config.hidden_size)),
        )
        for some in np.array_split(order, -(-sum(map(len, ids)) // 1024)):
            inputs = tokenizer.pad({"input_ids": [ids[at] for at in some]}, return_tensors="pt")
            mask = inputs.attention_mask[:, :, None]
            means[some] = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        return means

    return linear(StandardScaler(), (embedded(train), embedded(test)), train, test, strength=0.1)


def main(scratch: Path) -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--pool", type=int, help="add so many rows of banking77's pool.jsonl")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    parser.add_argument("--encoder", help="for the peers, if Foretell's side is left out")
    parser.add_argument("--earlier", type=Path, help="an earlier version's src folder, to time")
    parser.add_argument("--setfit-python", help="an interpreter that has setfit; see the script")
    parser.add_argument("--setfit-minutes", default="20")
    given, flags = parser.parse_known_args()
    if given.pool and given.sets != ["banking77"]:
        parser.error("only banking77 has a pool: give --sets banking77")
    for name in given.sets:
        train, test = (given.data / SETS[name] / f"{it}.jsonl" for it in ("train", given.split))
        train, base = with_pool(train, given.pool, scratch) if given.pool else train, given.encoder
        for side in given.sides:
            for seed in given.seeds if side == "foretell" else [""]:
                started = time.perf_counter()
                if side == "foretell":
                    result = ours(
                        train,
                        test,
                        ["--seed", seed, *flags],
                        given.keep and given.keep / f"{name}-{seed}",
                    )
                    base = result["base"]
                elif side in ("tf-idf", "probe"):
                    rows = read(train), read(test)
                    result = {"score": tf_idf(*rows) if side == "tf-idf" else probe(*rows, base)}
                elif side == "earlier" and given.earlier:
                    result = earlier(train, given.earlier)
                elif side == "setfit" and name in WITH_SETFIT and given.setfit_python:
                    script = Path(__file__).with_name("setfit_peer.py")
                    command = given.setfit_python, script, base, train, test, given.setfit_minutes
                    result = json.loads(subprocess.check_output(command).splitlines()[-1])
                else:
                    continue
                result.setdefault("seconds_with_scoring", time.perf_counter() - started)
                harness.show(f"{name} {side} {seed}", result, *result)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
