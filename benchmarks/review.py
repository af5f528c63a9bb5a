"""Finding wrong labels: `foretell review`, beside cleanlab on a scikit-learn probe.

A share of the training rows get another label at random. Each side ranks all rows, and scores the
share of its first so many that are the changed ones. Both read the same encoder. The peer runs
with several strengths of regularisation and each of cleanlab's scores, and its best is shown too.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import harness
import numpy as np
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

STRENGTHS = 1, 0.1, 0.01, 0.001  # scikit-learn's default first
SCORES = "self_confidence", "normalized_margin"  # cleanlab's default first


def relabelled(labels: list[str], share: float, seed: int) -> tuple[list[str], set[int]]:
    draw, classes, changed = random.Random(seed), sorted(set(labels)), list(labels)
    planted = draw.sample(range(len(labels)), round(share * len(labels)))
    for at in planted:
        changed[at] = draw.choice([name for name in classes if name != labels[at]])
    return changed, set(planted)


def ours(texts: list[str], labels: list[str], base: str) -> list[int]:
    rows = ({"text": text, "label": label} for text, label in zip(texts, labels, strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "noisy.json")).write_text(json.dumps(list(rows)), encoding="utf-8")
        command = "-m", "foretell", "review", path, "--base", base, "--device", "cpu", "--json"
        found = json.loads(subprocess.check_output([sys.executable, *command]))
    return [it["row"] - 1 for it in found]


@torch.no_grad()
def embedded(texts: list[str], base: str) -> np.ndarray:
    """The mean of the last layer's states, as sentence-transformers gives it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    model = transformers.AutoModel.from_pretrained(base).eval()
    means = np.zeros((len(texts), model.config.hidden_size))
    for some in np.array_split(np.argsort(list(map(len, texts))), -(-len(texts) // 32)):
        batch = [texts[at] for at in some]
        inputs = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        mask = inputs.attention_mask[:, :, None]
        means[some] = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
    return means


def peer(states: np.ndarray, labels: list[str]) -> dict[str, list[int]]:
    from cleanlab.rank import get_label_quality_scores

    classes, rankings = np.unique(labels, return_inverse=True)[1], {}
    for strength in STRENGTHS:
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=1000))
        shares = cross_val_predict(probe, states, classes, cv=5, method="predict_proba")
        for score in SCORES:
            quality = get_label_quality_scores(classes, shares, method=score)
            rankings[f"cleanlab C={strength} {score}"] = quality.argsort().tolist()
    return rankings


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--set", default="banking77")
    parser.add_argument("--base", default="sentence-transformers/all-mpnet-base-v2")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    lines = (given.data / "few-labels" / given.set / "train.jsonl").read_bytes().splitlines()
    texts, labels = ([json.loads(line)[key] for line in lines] for key in ("text", "label"))
    states, found = embedded(texts, given.base), defaultdict(list)
    for seed in given.seeds:
        noisy, planted = relabelled(labels, given.share, seed)
        rankings = {"foretell": ours(texts, noisy, given.base)} | peer(states, noisy)
        for side, ranking in rankings.items():
            found[side].append(len(planted.intersection(ranking[: len(planted)])))
    for side, counts in found.items():
        result = {"found": counts, "of": len(planted), "share": fmean(counts) / len(planted)}
        harness.show(side, result, *result)
    best = max((side for side in found if side != "foretell"), key=lambda it: sum(found[it]))
    ratio = {"peer": best, "ratio": sum(found["foretell"]) / max(1, sum(found[best]))}
    harness.show("foretell over the best peer", ratio, *ratio)


if __name__ == "__main__":
    main()
