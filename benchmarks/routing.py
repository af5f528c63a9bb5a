"""Whether calibrate keeps its promise on BANKING77-OOS, and whether every route applies it alike.

RUN is a classifier that was trained on out-of-scope/train.jsonl. It is copied, and not changed.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import harness
import numpy as np
from onnx_parity import in_the_runtime

import foretell
from foretell.analysis.calibration import CONFIDENCE, Traffic, calibrated, lowest_threshold
from foretell.predict.gate import Gate
from foretell.runs.learned import fingerprint, without_punctuation

TARGET, SPLITS, TEXTS = 0.9, 100, 500


def rows_of(data: Path, split: str) -> list[dict]:
    files = (data / "out-of-scope" / f"{split}{kind}.jsonl" for kind in ("", "-near", "-far"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def relabelled(data: Path, rows: list[dict]) -> list[dict]:
    """Give each banking message the label that Banking77's own test file has for it."""
    lines = (data / "few-labels/banking77/test.jsonl").read_bytes().splitlines()
    own = {
        without_punctuation(fingerprint(it["text"])): it["label"] for it in map(json.loads, lines)
    }
    classes = {it["label"] for it in rows}
    labels = [own.get(without_punctuation(fingerprint(it["text"])), it["label"]) for it in rows]
    labels = [it if it in classes else "none" for it in labels]
    changed = sum(it["label"] != label for it, label in zip(rows, labels, strict=True))
    print(f"With Banking77's labels, which differ in {changed} rows:")
    return [it | {"label": label} for it, label in zip(rows, labels, strict=True)]


def calibrate(traffic: Traffic) -> Gate | None:
    try:
        return calibrated(traffic, TARGET).gate
    except foretell.InputError:
        return None


def top_probability(traffic: Traffic) -> Gate | None:
    threshold = lowest_threshold(
        Gate(0).scores(traffic.logits), traffic.right, TARGET, 1 - CONFIDENCE
    )
    return None if threshold is None else Gate(threshold)


def promise(answers: list[dict], rows: list[dict]) -> None:
    """Half of the rows calibrate, and half are the traffic. A refusal meets and routes nothing."""
    shares = np.array([list(it["probabilities"].values()) for it in answers])
    logits = np.log(shares)  # up to a constant, which no score depends on
    right = np.array([a["label"] == b["label"] for a, b in zip(answers, rows, strict=True)])
    keys = np.array([fingerprint(row["text"], "classify") for row in rows])
    in_scope = np.array([it["label"] != "none" for it in rows])
    for method in calibrate, top_probability:
        figures, random = [], np.random.default_rng(0)
        for _ in range(SPLITS):
            known, traffic = np.array_split(random.permutation(len(rows)), 2)
            is_new = np.ones(len(known), bool)
            if gate := method(Traffic(logits[known], right[known], keys[known], is_new)):
                given = right[traffic][gate.scores(logits[traffic]) >= gate.threshold]
                figures.append([given.mean(), given.sum() / in_scope[traffic].sum()])
        if not figures:
            print(f"{method.__name__}: refused in all {SPLITS}")
            continue
        accuracy, routed = np.transpose(figures)
        print(
            f"{method.__name__}: met in {(accuracy >= TARGET).sum()} of {SPLITS}, refused in "
            f"{SPLITS - len(figures)}; accuracy {accuracy.mean():.3f}; routed "
            f"{routed.sum() / SPLITS:.3f}, or {routed.mean():.3f} where it did not refuse",
            flush=True,
        )


def served(run: Path, texts: list[str]) -> list[dict]:
    command = [sys.executable, "-m", "foretell", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://[\d.:]+", line) for line in server.stderr)
            address, body = next(filter(None, found))[0], json.dumps({"texts": texts}).encode()
            with urllib.request.urlopen(f"{address}/predict", body) as reply:
                return json.load(reply)
        finally:
            server.terminate()


def agreement(run: Path, known: list[dict], texts: list[str], python: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy, export = shutil.copytree(run, Path(scratch, "run")), Path(scratch, "onnx")
        print(json.dumps(foretell.calibrate(copy, known, target=TARGET, none_label="none")))
        model = foretell.load(copy)
        ours = model.predict(texts)
        print(f"predict: no label for {sum(it['label'] is None for it in ours)}", flush=True)
        model.export(export, format="onnx")
        others = {"serve": served(copy, texts), "onnx": in_the_runtime(python, export, texts)}
    for name, theirs in others.items():
        pairs = list(zip(ours, theirs, strict=True))
        same = sum(a["label"] == b["label"] for a, b in pairs)
        gap = max(abs(a["score"] - b["score"]) for a, b in pairs)
        print(f"{name}: {same} of {len(texts)} decisions the same; scores differ by {gap:.1e}")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("python", type=Path, help="an interpreter as for onnx_parity.py")
    given = parser.parse_args()
    rows = rows_of(given.data, "test")
    answers = foretell.load(given.run).predict([it["text"] for it in rows], threshold=0)
    promise(answers, rows)
    promise(answers, relabelled(given.data, rows))
    texts = [it["text"] for it in np.random.default_rng(0).permutation(rows)[:TEXTS]]
    agreement(given.run, rows_of(given.data, "valid"), texts, given.python)


if __name__ == "__main__":
    main()
