"""Both students beside their teacher, model2vec and fastText: quality, size and speed from strings.

The peers need `model2vec[distill,train]` and `fasttext`. --teacher is the run for the first set;
any other is trained here. What is in --work is used again, so a stopped benchmark can go on.
"""

import csv
import gzip
import json
import random
import time
from itertools import cycle, islice
from pathlib import Path

import harness
import numpy as np
import torch

import foretell
from foretell.data.tag.records import read_sequences
from foretell.options import Reading
from foretell.runs.learned import fingerprint
from foretell.tasks.distill import recipe

parser = harness.parser(__doc__)
parser.add_argument("--teacher", type=Path)
parser.add_argument(
    "--sets", nargs="+", default=["banking77"], choices=["banking77", "sst2", "wnut17"]
)
parser.add_argument("--work", type=Path, default=Path("runs/distill-benchmark"))
parser.add_argument("--sizes", nargs="*", default=["tiny", "small"])
parser.add_argument("--peers", nargs="*", default=["fasttext", "model2vec"])
parser.add_argument("--unlabelled", type=int, default=10_000, help="the most texts")
parser.add_argument(
    "--rows", type=int, default=1_000_000, help="to predict from a file; 0 for none"
)
parser.add_argument("--trial", type=int, help="try every path on so many test rows, with few steps")
args = parser.parse_args()
BUDGET = {"steps": 3} if args.trial else {}

# Times the calls alone, since importing and loading take the same seconds for any number of rows.
STREAM = """
import collections, foretell, json, sys, time
model, began = foretell.load(sys.argv[1], device="cpu"), time.perf_counter()
collections.deque(model.predict_each(sys.argv[2], out=sys.argv[3]), maxlen=0)
print(json.dumps({"seconds": time.perf_counter() - began}))
"""
# A child's peak memory starts at its parent's, so a small process stands between.
RELAY = """
import json, runpy, sys
print(json.dumps({"child": runpy.run_path(sys.argv[1])["run_python"]("-c", *sys.argv[2:])}))
"""


def rows_of(path):
    return list(map(json.loads, path.read_text("utf-8").splitlines()))


def sentences_of(path):
    found = read_sequences(path, Reading(), labels=True)
    return [{"tokens": it.units, "labels": it.labels} for it in found if it.units]


def data_of(name):
    """Return the labelled rows, the test rows, and unlabelled ones that copy no labelled row."""
    if name == "wnut17":  # it has no other text, so the teacher gets a part of the training file
        rows = sentences_of(args.data / "wnut17/train.conll")
        random.Random(0).shuffle(rows)
        pool = [{"tokens": it["tokens"]} for it in rows[1000:]]
        return rows[:1000], sentences_of(args.data / "wnut17/dev.conll"), pool
    folder = args.data / "few-labels" / name
    train, valid, test = (rows_of(folder / f"{it}.jsonl") for it in ("train", "valid", "test"))
    if name == "banking77":
        texts = [it["text"] for it in rows_of(folder / "pool.jsonl")]
    else:
        with gzip.open(args.data / "glue/sst2-train.tsv.gz", "rt", encoding="utf-8") as file:
            rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
            texts = [it["text"].strip() for it in rows]
    random.Random(0).shuffle(texts)
    barred = {fingerprint(it["text"]) for it in train + valid + test}
    return train, test, [{"text": it} for it in texts if fingerprint(it) not in barred]


def label_once(path):
    """Have every student share one labelling. Return the teacher's outputs by text."""
    known = json.loads(path.read_text()) if path.exists() else {}

    def outputs(teacher, items):
        if new := [it for it in items if it.text not in known]:
            known.update(
                (it.text, out.tolist()) for it, out in zip(new, LABEL(teacher, new), strict=True)
            )
            path.write_text(json.dumps(known))
        return [torch.tensor(known[it.text], dtype=torch.float64) for it in items]

    recipe.teacher_outputs = outputs
    return known


def speed(predict, inputs):
    """Return the texts a second, at the best of up to three passes in about five seconds."""
    predict(inputs[:20])
    times = []
    while len(times) < 3 and sum(times) < 5:
        began = time.perf_counter()
        predict(inputs)
        times.append(time.perf_counter() - began)
    return len(inputs) / min(times)


def megabytes(folder):
    return sum(it.stat().st_size for it in folder.iterdir()) / 1e6


def fasttext(texts, labels, work):
    """Its defaults suit large data. These settings are its tutorial's, with character n-grams."""
    import fasttext

    def plain(text):
        return " ".join("".join(it if it.isalnum() else f" {it} " for it in text.lower()).split())

    lines = [f"__label__{label} {plain(text)}\n" for text, label in zip(texts, labels, strict=True)]
    random.Random(0).shuffle(lines)
    (path := work / "fasttext.txt").write_text("".join(lines), "utf-8")
    settings = {"lr": 1.0, "wordNgrams": 2, "minn": 3, "maxn": 5, "bucket": 200_000, "dim": 50}
    epochs = 1 if args.trial else max(25, 200_000 // len(lines))
    model = fasttext.train_supervised(str(path), epoch=epochs, thread=1, verbose=0, **settings)

    def predict(texts):
        return [it[0].removeprefix("__label__") for it in model.predict(list(map(plain, texts)))[0]]

    return predict, model.get_input_matrix().nbytes / 1e6


def model2vec(texts, labels, work):
    from model2vec import StaticModel
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    if not (folder := args.work / "static").exists():
        distill(recipe.ENGLISH, device="cpu").save_pretrained(folder)
    model = StaticModelForClassification.from_static_model(
        model=StaticModel.from_pretrained(folder)
    )
    model = model.fit(texts, labels, device="cpu", max_epochs=1 if args.trial else -1).to_pipeline()
    return model.predict, model.model.embedding.nbytes / 1e6


def from_a_file(folder, texts, work):
    """Memory is flat if ten times the rows take no more of it."""
    some = list(islice(cycle(texts), min(args.rows, 50_000)))
    in_memory = speed(foretell.load(folder, device="cpu").predict, some)
    for count in args.rows // 10, args.rows:
        with (source := work / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([it] for it in ["text", *islice(cycle(texts), count)])
        (out := work / "predicted.csv").unlink(missing_ok=True)
        result = harness.run_python("-c", RELAY, harness.__file__, STREAM, folder, source, out)
        result = result["child"]
        out.unlink()
        rate = count / result["seconds"]
        result |= {"rows": count, "texts_per_second": rate, "of_a_list_in_memory": rate / in_memory}
        harness.show("tiny, predict --out", result, *result)


def measure(name, teacher):
    (work := args.work / name).mkdir(parents=True, exist_ok=True)
    train, test, pool = data_of(name)
    test, pool, tags = test[: args.trial], pool[: args.unlabelled], name == "wnut17"
    metric, known = "entity_f1" if tags else "accuracy", label_once(work / "labels.json")
    inputs = [{"tokens": it["tokens"]} if tags else it["text"] for it in test]
    if teacher is None:
        teacher, task = work / "teacher", "tag" if tags else "classify"
        quick = {"base": recipe.ENGLISH, "depth": 1, **BUDGET} if args.trial else {}
        foretell.train(task, train, out=teacher, resume=True, device="cpu", progress=True, **quick)
    model = foretell.load(teacher, device="cpu")
    slowest = speed(model.predict, random.Random(0).sample(inputs, min(300, len(inputs))))

    def show(who, figures, size, rate):
        found = {it: figures.get(it) for it in (metric, f"{metric}_interval", "agreement")}
        found |= {"mb": size, "texts_per_second": rate, "times_the_teacher": rate / slowest}
        harness.show(f"{name} {who}", found, *(it for it in found if found[it] is not None))

    if not (scored := work / "teacher.json").exists():
        scored.write_text(json.dumps(model.evaluate(test)))
    show("teacher", json.loads(scored.read_text()), megabytes(teacher), slowest)
    for size in (it for it in args.sizes if not (tags and it == "tiny")):
        options = {"size": size, "out": work / size, "resume": True, "device": "cpu", **BUDGET}
        foretell.distill(model, train, unlabelled=pool, progress=True, **options)
        student = foretell.load(work / size, device="cpu")
        figures = student.evaluate(test) | {"agreement": student.summary["valid"]["agreement"]}
        show(size, figures, megabytes(work / size), speed(student.predict, inputs))
    if tags:
        return

    own = [(it["text"], str(it["label"])) for it in train]
    taught = [(text, model.summary["labels"][np.argmax(it)]) for text, it in known.items()]
    for peer in args.peers:
        for rows, which in (own, "labelled rows"), (own + taught, "the teacher's labels too"):
            predict, size = globals()[peer](*map(list, zip(*rows, strict=True)), work)
            right = np.mean(np.array(predict(inputs)) == [str(it["label"]) for it in test])
            show(f"{peer}, {which}", {metric: right}, size, speed(predict, inputs))
    if name == "banking77" and args.rows and "tiny" in args.sizes:
        from_a_file(work / "tiny", inputs, work)


LABEL = recipe.teacher_outputs
for number, name in enumerate(args.sets):
    measure(name, None if number else args.teacher)
