"""Finding wrong labels: some rows get an error at random, and `foretell review` ranks all rows.

banking77  The figure is how many of the first rows are the changed ones. The peer is cleanlab on a
           probe of the same encoder, at several settings. It needs `pip install cleanlab`.
music      In some sentences one entity is removed, or is given another type.
"""

import random
from collections import defaultdict
from pathlib import Path

import harness
import numpy as np
from few_labels import mean_states
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tagging import Document, documents

import foretell

ENCODER = "sentence-transformers/all-mpnet-base-v2"
WRONG_SHARE = 0.05
WRONG_SENTENCES = {"train": 10, "dev": 20}  # in each of CrossNER's music files
STRENGTHS = 1, 0.1, 0.01, 0.001  # scikit-learn's default first
SCORES = "self_confidence", "normalized_margin"  # cleanlab's default first


def relabelled(labels: list[str], seed: int) -> tuple[list[str], set[int]]:
    draw, classes, changed = random.Random(seed), sorted(set(labels)), list(labels)
    planted = draw.sample(range(len(labels)), round(WRONG_SHARE * len(labels)))
    for index in planted:
        changed[index] = draw.choice([name for name in classes if name != labels[index]])
    return changed, set(planted)


def spoil(sentences: list[Document], count: int) -> set[int]:
    """Change so many sentences in place, and return their indices."""
    draw = random.Random(0)
    types = sorted({kind for _, spans in sentences for _, _, kind in spans})
    planted = draw.sample([index for index, (_, spans) in enumerate(sentences) if spans], count)
    for index in planted:
        spans = sentences[index][1]
        start, end, kind = spans.pop(draw.randrange(len(spans)))
        if draw.random() < 0.5:
            spans.append((start, end, draw.choice([other for other in types if other != kind])))
    return set(planted)


def our_ranking(rows: list[harness.Row], base: str | None) -> list[int]:
    return [verdict["row"] - 1 for verdict in foretell.review(rows, base=base, device="cpu")]


def peer_rankings(states: np.ndarray, labels: list[str]) -> dict[str, list[int]]:
    from cleanlab.rank import get_label_quality_scores

    classes, rankings = np.unique(labels, return_inverse=True)[1], {}
    for strength in STRENGTHS:
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=1000))
        probabilities = cross_val_predict(probe, states, classes, cv=5, method="predict_proba")
        for score in SCORES:
            quality = get_label_quality_scores(classes, probabilities, method=score)
            rankings[f"cleanlab C={strength} {score}"] = quality.argsort().tolist()
    return rankings


def banking77(data: Path, base: str, seeds: list[int]) -> None:
    rows = harness.read_rows(data / "few-labels/banking77/train.jsonl")
    states, found = mean_states(rows, base), defaultdict(list)
    for seed in seeds:
        labels, planted = relabelled([row["label"] for row in rows], seed)
        noisy = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
        rankings = {"foretell": our_ranking(noisy, base)} | peer_rankings(states, labels)
        for side, ranking in rankings.items():
            found[side].append(len(planted.intersection(ranking[: len(planted)])))
    for side, counts in found.items():
        harness.show(side, {"found": counts, "of": len(planted)})


def music(data: Path, base: str | None) -> None:
    for split, count in WRONG_SENTENCES.items():
        sentences = documents(data / f"entities/music/{split}.conll")
        planted = spoil(sentences, count)
        rows = [{"text": text, "spans": sorted(map(list, spans))} for text, spans in sentences]
        hits = [index in planted for index in our_ranking(rows, base)]
        result = {f"in the top {top}": sum(hits[:top]) for top in (count, 2 * count)}
        harness.show(f"{count} of {len(rows)}", result)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("name", choices=["banking77", "music"])
    parser.add_argument("--base")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="for banking77")
    given = parser.parse_args()
    if given.name == "banking77":
        banking77(given.data, given.base or ENCODER, given.seeds)
    else:
        music(given.data, given.base)


if __name__ == "__main__":
    main()
