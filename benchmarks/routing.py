"""Whether calibrate keeps its promise. Each model runs once, and its outputs are split many times.

out-of-scope RUN    A classifier that was trained on out-of-scope/train.jsonl.
entities RUN FILE   A tagger, and a file in DATA that it has not learned.
inbox               A model learns Banking77's class names and 2,000 unlabelled texts. Samples of
                    those calibrate it, and 2,000 others are the traffic. Then the two swap.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import harness
import numpy as np
from harness import Row

import foretell
from foretell.analysis.calibration import (
    CONFIDENCE,
    RISK,
    Traffic,
    calibrated,
    calibrated_precision,
    lowest_threshold,
)
from foretell.options import Framing, Reading
from foretell.predict.gate import Gate
from foretell.runs.learned import fingerprint, without_punctuation

TARGET, SPLITS = 0.9, 100
INBOX_BASE, INBOX_TEXTS, INBOX_SAMPLE = "sentence-transformers/all-MiniLM-L6-v2", 2000, 300

# From the rows [N] to calibrate on: the share of right answers on the others, and their recall.
Trial = Callable[[np.ndarray], tuple[float, float] | None]


def halves(count: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    for _ in range(SPLITS):
        yield np.isin(np.arange(count), random.permutation(count)[: count // 2])


def report(name: str, trial: Trial, splits: Iterator[np.ndarray], target: float = TARGET) -> None:
    """The means are of the splits that were not refused."""
    outcomes = []
    for is_known in splits:
        with suppress(foretell.InputError):
            outcomes += filter(None, [trial(is_known)])
    result: Row = {"refused": SPLITS - len(outcomes)}
    if outcomes:
        right, recall = np.transpose(outcomes)
        result |= {
            "met": int((right >= target).sum()),
            "right": right.mean(),
            "recall": recall.mean(),
        }
    harness.show(name, result)


def traffic_of(answers: list[Row], rows: list[Row]) -> Traffic:
    # These are the logits up to a constant, which no score depends on.
    logits = np.log([list(answer["probabilities"].values()) for answer in answers])
    right = [answer["label"] == row["label"] for answer, row in zip(answers, rows, strict=True)]
    keys = [fingerprint(row["text"], "classify") for row in rows]
    return Traffic(logits, np.array(right), np.array(keys), np.ones(len(rows), bool))


def part(traffic: Traffic, rows: np.ndarray) -> Traffic:
    return Traffic(*(array[rows] for array in traffic))


def routed(gate: Gate, traffic: Traffic, in_scope: int) -> tuple[float, float]:
    given = traffic.right[gate.scores(traffic.logits) >= gate.threshold]
    return given.mean(), given.sum() / in_scope


def relabelled(data: Path, rows: list[Row]) -> list[Row]:
    """Give each banking message the label that Banking77's own test file has for it."""

    def key(row: Row) -> int:
        return without_punctuation(fingerprint(row["text"]))

    published = harness.read_rows(data / "few-labels/banking77/test.jsonl")
    own, classes = {key(row): row["label"] for row in published}, {row["label"] for row in rows}
    labels = [own.get(key(row), row["label"]) for row in rows]
    return [
        row | {"label": label if label in classes else "none"}
        for row, label in zip(rows, labels, strict=True)
    ]


def out_of_scope(data: Path, run: Path) -> None:
    files = (data / f"out-of-scope/test{kind}.jsonl" for kind in ("", "-near", "-far"))
    rows = [row for file in files for row in harness.read_rows(file)]
    answers = foretell.load(run).predict([row["text"] for row in rows], threshold=0)
    corrected = relabelled(data, rows)
    print(f"Banking77's labels differ in {sum(map(dict.__ne__, rows, corrected))} rows.")
    routing("labels as in the files", answers, rows)
    routing("Banking77's labels", answers, corrected)


def routing(name: str, answers: list[Row], rows: list[Row]) -> None:
    traffic = traffic_of(answers, rows)
    in_scope = np.array([row["label"] != "none" for row in rows])

    def ours(is_known: np.ndarray) -> tuple[float, float]:
        gate = calibrated(part(traffic, is_known), TARGET).gate
        return routed(gate, part(traffic, ~is_known), in_scope[~is_known].sum())

    def top_probability(is_known: np.ndarray) -> tuple[float, float] | None:
        known = part(traffic, is_known)
        least = lowest_threshold(Gate(0).scores(known.logits), known.right, TARGET, 1 - CONFIDENCE)
        if least is None:
            return None
        return routed(Gate(least), part(traffic, ~is_known), in_scope[~is_known].sum())

    report(f"{name}, calibrate", ours, halves(len(rows)))
    report(f"{name}, the top probability", top_probability, halves(len(rows)))


def entities(file: Path, run: Path) -> None:
    predictor, rows = foretell.load(run)._labelled(file, "tag", Framing(), Reading())
    rows = [row for row in rows if not predictor.has_learned(row)]
    found = predictor.codec.detections(rows, predictor.outputs(rows))
    keys = np.array([fingerprint(row.text, "tag") for row in rows])
    harness.show("no threshold", {"texts": len(rows), **found.metrics(Gate(0))})

    def on_the_rest(threshold: float, is_known: np.ndarray) -> tuple[float, float]:
        metrics = found.of_rows(~is_known).metrics(Gate(threshold))
        return metrics["entity_precision"], metrics["entity_recall"]

    def ours(is_known: np.ndarray) -> tuple[float, float]:
        known, is_new = found.of_rows(is_known), np.ones(is_known.sum(), bool)
        gate = calibrated_precision(known, keys[is_known], is_new, TARGET).gate
        return on_the_rest(gate.threshold, is_known)

    def binomial(is_known: np.ndarray) -> tuple[float, float] | None:
        known = found.of_rows(is_known)
        least = lowest_threshold(known.scores, known.right, TARGET, RISK)
        return None if least is None else on_the_rest(least, is_known)

    report("calibrate", ours, halves(len(rows)))
    report("entities taken as independent", binomial, halves(len(rows)))


def inbox(data: Path) -> None:
    pool = harness.read_rows(data / "few-labels/banking77/pool.jsonl")
    pool = np.random.default_rng(0).permutation(pool).tolist()
    classes = sorted({row["label"] for row in pool})
    parts = pool[:INBOX_TEXTS], pool[INBOX_TEXTS : 2 * INBOX_TEXTS]
    for read, unread in parts, parts[::-1]:
        unlabelled = [row["text"] for row in read]
        model = foretell.train("classify", classes=classes, unlabelled=unlabelled, base=INBOX_BASE)
        known, traffic = (
            traffic_of(model.predict([row["text"] for row in rows]), rows)
            for rows in (read, unread)
        )
        harness.show("accuracy", {"read": known.right.mean(), "unread": traffic.right.mean()})
        for target in 0.75, 0.8:
            samples_of_inbox(known, traffic, target)


def samples_of_inbox(known: Traffic, traffic: Traffic, target: float) -> None:
    def trial(rows: np.ndarray) -> tuple[float, float]:
        return routed(calibrated(part(known, rows), target).gate, traffic, INBOX_TEXTS)

    random = np.random.default_rng(0)
    samples = (random.choice(INBOX_TEXTS, INBOX_SAMPLE, replace=False) for _ in range(SPLITS))
    report(f"target {target}", trial, samples, target)


def main() -> None:
    parser = harness.parser(__doc__)
    cases = parser.add_subparsers(dest="case", required=True)
    cases.add_parser("out-of-scope").add_argument("run", type=Path)
    tagging = cases.add_parser("entities")
    tagging.add_argument("run", type=Path)
    tagging.add_argument("file", type=Path)
    cases.add_parser("inbox")
    given = parser.parse_args()
    if given.case == "out-of-scope":
        out_of_scope(given.data, given.run)
    elif given.case == "entities":
        entities(given.data / given.file, given.run)
    else:
        inbox(given.data)


if __name__ == "__main__":
    main()
