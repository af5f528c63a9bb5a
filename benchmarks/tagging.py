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
            (row["text"], [(span["start"], span["end"], span["label"]) for span in row["spans"]])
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
        found = {(span.start_char, span.end_char, span.label_) for span in nlp(text).ents}
        right, total = right + len(found & {*wanted}), total + len(found) + len(wanted)
    return {"entity_f1": 2 * right / total, "seconds": seconds}


def with_foretell(train: Path, test: Path, flags: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        run = harness.foretell("train", "tag", train, "--out", out, *flags)
        own = {"seconds": run["seconds"], "reported": harness.reported(run, "entity_f1")}
        return harness.foretell("eval", out, test) | own


def nested_and_flat(folder: Path, flags: list[str]) -> None:
    """Score a tagger of all of GENIA's entities, and one that learns only the outermost."""
    from foretell.data.tag.levels import outermost

    with tempfile.TemporaryDirectory() as scratch:
        for name in "train.jsonl", "valid.jsonl":
            with Path(scratch, name).open("w", encoding="utf-8") as file:
                for text, spans in documents(folder / name):
                    print(json.dumps({"text": text, "spans": outermost(set(spans))}), file=file)
        for name, source in ("nested", folder), ("flat", Path(scratch)):
            own = ["--valid", str(source / "valid.jsonl"), *flags]
            result = with_foretell(source / "train.jsonl", folder / "test.jsonl", own)
            harness.show(name, result, "entity_f1", "entity_f1_interval", "inner_recall")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=ENTITIES, default=list(ENTITIES))
    parser.add_argument("--spacy", action="store_true")
    parser.add_argument("--nested", action="store_true", help="GENIA, in place of those tasks")
    arguments, flags = parser.parse_known_args()
    if arguments.nested:
        nested_and_flat(arguments.data / "entities/genia", flags)
        return
    for task in arguments.tasks:
        train, test = (arguments.data / name for name in ENTITIES[task])
        result = with_spacy(train, test) if arguments.spacy else with_foretell(train, test, flags)
        metrics = "entity_precision", "entity_recall", "entity_f1", "entity_f1_interval"
        harness.show(task, result, *metrics, "reported", "seconds")


if __name__ == "__main__":
    main()
