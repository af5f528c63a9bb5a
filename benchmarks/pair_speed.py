"""Labelling RTE's pairs with DeBERTa, against the same layers in transformers.

Both sides start from strings. transformers gets them sorted by length, at its best batch size.
"""

import csv
import time

import harness
import torch
import transformers

import foretell

BASE = "cross-encoder/nli-deberta-v3-base"


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--pairs", type=int, default=48)
    given = parser.parse_args()
    with (given.data / "glue/rte-dev.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[: given.pairs]
    pairs = [(row["sentence1"], row["sentence2"]) for row in rows]
    ours = foretell.train("classify", rows[:10], base=BASE, depth=12, steps=1, device="cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    peer = transformers.AutoModelForSequenceClassification.from_pretrained(BASE).eval()

    @torch.inference_mode()
    def theirs(size: int) -> None:
        ids = sorted(tokenizer(*zip(*pairs, strict=True)).input_ids, key=len)
        for start in range(0, len(ids), size):
            peer(**tokenizer.pad({"input_ids": ids[start : start + size]}, return_tensors="pt"))

    sides = {"Foretell": lambda: ours.predict(pairs)}
    sides |= {f"transformers, by {it}": lambda it=it: theirs(it) for it in (8, 16)}
    best = dict.fromkeys(sides, float("inf"))
    for name in 2 * [*sides]:
        began = time.perf_counter()
        sides[name]()
        best[name] = min(best[name], time.perf_counter() - began)
    peer_seconds = min(it for name, it in best.items() if name != "Foretell")
    for name, it in best.items():
        print(f"{name}: {len(pairs) / it:.2f} pairs a second, {peer_seconds / it:.2f} times")


if __name__ == "__main__":
    main()
