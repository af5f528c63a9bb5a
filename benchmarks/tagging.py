"""`train tag` with default settings. Flags that it does not know go to `foretell train`.

With --spacy, which needs `pip install spacy`, that library's recogniser is trained instead.
"""

import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import harness

ENTITIES = {  # the files to train on and to score
    "wnut17": ("wnut17/train.conll", "wnut17/dev.conll"),
    "music": ("entities/music/train.conll", "entities/music/test.conll"),
    "spans": ("spans/banking/train.jsonl", "spans/banking/test.jsonl"),
}
SPACY_EPOCHS, SPACY_MOST_STEPS = 30, 1500

Document = tuple[str, list[tuple[int, int, str]]]  # a text and its entities


def documents(path: Path) -> list[Document]:
    """Read spans, or CoNLL columns with BIO tags."""
    if path.suffix == ".jsonl":
        rows = map(json.loads, path.read_bytes().splitlines())
        return [
            (row["text"], [(it["start"], it["end"], it["label"]) for it in row["spans"]])
            for row in rows
        ]
    found, text, spans = [], "", []
    for line in [*path.read_text("utf-8").split("\n"), ""]:
        if line.strip():
            word, tag = line.split("\t")
            start, text = len(text), f"{text}{word} "
            if tag != "O":
                start = spans.pop()[0] if tag[0] == "I" and spans else start
                spans.append((start, len(text) - 1, tag[2:]))
        elif text:
            found.append((text[:-1], spans))
            text, spans = "", []
    return found


def with_spacy(train: Path, test: Path) -> dict[str, Any]:
    """Its default entity recogniser, with no pretrained vectors."""
    import spacy

    spacy.util.fix_random_seed(0)
    started, nlp = time.perf_counter(), spacy.blank("en")
    if train.suffix == ".conll":  # which gives the words
        nlp.tokenizer = spacy.tokenizer.Tokenizer(nlp.vocab)
    nlp.add_pipe("ner")
    examples = [
        spacy.training.Example.from_dict(nlp.make_doc(text), {"entities": sorted(spans)})
        for text, spans in documents(train)
    ]
    nlp.initialize(lambda: examples)
    for _ in range(min(SPACY_EPOCHS, 16 * SPACY_MOST_STEPS // len(examples))):
        random.shuffle(examples)
        for batch in spacy.util.minibatch(examples, 16):
            nlp.update(batch, drop=0.1)
    seconds, right, total = time.perf_counter() - started, 0, 0
    for text, wanted in documents(test):
        found = {(it.start_char, it.end_char, it.label_) for it in nlp(text).ents}
        right, total = right + len(found & {*wanted}), total + len(found) + len(wanted)
    return {"entity_f1": 2 * right / total, "seconds": seconds}


def counted(lines: Path, task: str, scratch: Path) -> Path:
    """Label each character with how often it occurs before, or anywhere else, up to 2."""
    path = scratch / f"{lines.stem}.jsonl"
    with path.open("w", encoding="utf-8") as file:
        for text in lines.read_text("utf-8").splitlines():
            before = [text[:at].count(letter) for at, letter in enumerate(text)]
            counts = before if task == "before" else [text.count(letter) - 1 for letter in text]
            labels = "".join(str(min(2, count)) for count in counts)
            file.write(json.dumps({"text": text, "labels": labels}) + "\n")
    return path


def calibration_error(result: dict[str, Any]) -> float:
    """The mean gap between confidence and the share that is right, over the bins of `eval`."""
    bins = result["reliability"]
    gaps = sum(it["count"] * abs(it["predicted"] - it["actual"]) for it in bins)
    return gaps / max(1, sum(it["count"] for it in bins))


def main() -> None:
    parser = harness.parser(__doc__)
    tasks = ["before", "before-after", *ENTITIES]
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--spacy", action="store_true")
    arguments, flags = parser.parse_known_args()
    if arguments.spacy:
        for task in filter(ENTITIES.get, arguments.tasks):
            result = with_spacy(*(arguments.data / it for it in ENTITIES[task]))
            harness.show(task, result, "entity_f1", "seconds")
        return
    for task in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            train, test = (
                arguments.data / ENTITIES[task][at]
                if task in ENTITIES
                else counted(
                    arguments.data / f"course/lettercounting-{it}.txt", task, Path(scratch)
                )
                for at, it in enumerate(("train", "dev"))
            )
            run = harness.foretell("train", "tag", train, "--out", Path(scratch, "run"), *flags)
            result = harness.foretell("eval", Path(scratch, "run"), test)
        result |= {"seconds": run["seconds"], "calibration_error": calibration_error(result)}
        result["reported"] = harness.reported(run, "entity_f1" if task in ENTITIES else "accuracy")
        entity = (f"entity_{name}" for name in ("precision", "recall", "f1"))
        shown = "calibration_error", "reported", "seconds"
        harness.show(task, result, "examples", "accuracy", *entity, *shown)


if __name__ == "__main__":
    main()
