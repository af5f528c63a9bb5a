"""Whether calibrate keeps its promise on rows that the model had read with --unlabelled.

A model learns from Banking77's class names and 2,000 of its texts, with no labels. Samples of those
texts calibrate it, and 2,000 others are the traffic. Then the two parts change places, since by
chance one is easier.
"""

import json
from contextlib import suppress

import harness
import numpy as np

import foretell
from foretell.analysis.calibration import Traffic, calibrated
from foretell.runs.learned import fingerprint

BASE = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS, SAMPLE, SAMPLES = 2000, 300, 100


def answers(model: foretell.Model, rows: list[dict]) -> Traffic:
    given = model.predict([row["text"] for row in rows])
    logits = np.log([list(answer["probabilities"].values()) for answer in given])
    right = [answer["label"] == row["label"] for answer, row in zip(given, rows, strict=True)]
    keys = [fingerprint(row["text"]) for row in rows]
    return Traffic(logits, np.array(right), np.array(keys), np.ones(len(rows), bool))


def promise(known: Traffic, traffic: Traffic, target: float) -> None:
    accuracies, coverages, random = [], [], np.random.default_rng(0)
    for _ in range(SAMPLES):
        rows = random.choice(len(known.right), SAMPLE, replace=False)
        with suppress(foretell.InputError):
            gate = calibrated(Traffic(*(array[rows] for array in known)), target).gate
            answered = gate.scores(traffic.logits) >= gate.threshold
            accuracies.append(traffic.right[answered].mean())
            coverages.append(answered.mean())
    print(
        f"Target {target}: promised in {len(accuracies)} of {SAMPLES}, kept in "
        f"{sum(accuracy >= target for accuracy in accuracies)}; accuracy "
        f"{np.mean(accuracies):.3f}, coverage {np.mean(coverages):.3f}",
        flush=True,
    )


def main() -> None:
    path = harness.parser(__doc__).parse_args().data / "few-labels/banking77/pool.jsonl"
    pool = [json.loads(line) for line in path.read_bytes().splitlines()]
    pool = np.random.default_rng(0).permutation(pool).tolist()
    classes = sorted({row["label"] for row in pool})
    parts = pool[:TEXTS], pool[TEXTS : 2 * TEXTS]
    for read, unread in parts, parts[::-1]:
        unlabelled = [row["text"] for row in read]
        model = foretell.train("classify", classes=classes, unlabelled=unlabelled, base=BASE)
        inbox, traffic = answers(model, read), answers(model, unread)
        print(model.summary["unlabelled"])
        print(f"Accuracy: {inbox.right.mean():.3f} on those, {traffic.right.mean():.3f} on traffic")
        for target in 0.75, 0.8:
            promise(inbox, traffic, target)


if __name__ == "__main__":
    main()
