"""Entities as spans in NLU++ banking: the default, beside a spaCy model trained on the same rows.

spaCy's side needs `pip install spacy`. Flags that this does not know go to `foretell train`.
"""

import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import harness

EPOCHS = 30  # of spaCy's


def ours(folder: Path, split: str, flags: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        run = harness.foretell("train", "tag", folder / "train.jsonl", "--out", out, *flags)
        return harness.foretell("eval", out, folder / f"{split}.jsonl") | {
            "seconds": run["seconds"]
        }


def with_spacy(folder: Path, split: str) -> dict[str, Any]:
    """Its default entity recogniser, with no pretrained vectors."""
    import spacy

    def read(name: str) -> list[tuple[str, set[tuple[int, int, str]]]]:
        rows = map(json.loads, (folder / f"{name}.jsonl").read_bytes().splitlines())
        return [
            (row["text"], {(it["start"], it["end"], it["label"]) for it in row["spans"]})
            for row in rows
        ]

    spacy.util.fix_random_seed(0)
    started, nlp = time.perf_counter(), spacy.blank("en")
    nlp.add_pipe("ner")
    examples = [
        spacy.training.Example.from_dict(nlp.make_doc(text), {"entities": sorted(spans)})
        for text, spans in read("train")
    ]
    nlp.initialize(lambda: examples)
    for _ in range(EPOCHS):
        random.shuffle(examples)
        for batch in spacy.util.minibatch(examples, 16):
            nlp.update(batch, drop=0.1)
    seconds, right, total = time.perf_counter() - started, 0, 0
    for text, wanted in read(split):
        found = {(it.start_char, it.end_char, it.label_) for it in nlp(text).ents}
        right, total = right + len(found & wanted), total + len(found) + len(wanted)
    return {"entity_f1": 2 * right / total, "seconds": seconds}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sides", nargs="+", default=["foretell", "spacy"])
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    given, flags = parser.parse_known_args()
    folder = given.data / "spans" / "banking"
    for side in given.sides:
        result = (
            ours(folder, given.split, flags)
            if side == "foretell"
            else with_spacy(folder, given.split)
        )
        harness.show(side, result, "entity_precision", "entity_recall", "entity_f1", "seconds")


if __name__ == "__main__":
    main()
