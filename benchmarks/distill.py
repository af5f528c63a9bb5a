"""A cascade and its students beside their teacher and the peers: accuracy and speed from strings.

`train` makes every model of a set in --work, and goes on from whatever is there. `time` has each
label the test texts. `splits` tests the promise, `parity` compares the ways to run a cascade, and
`chart` draws what `time` found. The peers need `model2vec[distill,train]` and `fasttext`.
"""

import csv
import gzip
import json
import random
import shutil
import time
from pathlib import Path
from unittest import mock

import harness
import numpy as np
import torch

import foretell
from foretell.analysis import agreement
from foretell.data.tag.records import read_sequences
from foretell.options import Framing, Reading
from foretell.runs.learned import fingerprint
from foretell.tasks.distill import recipe

SETS = ["banking77", "sst2", "emotion", "wnut17", "mrpc"]
AGREEMENT = 0.97

parser = harness.parser(__doc__)
parser.add_argument("steps", nargs="+", choices=["train", "time", "splits", "parity", "chart"])
parser.add_argument("--sets", nargs="+", default=SETS[:1], choices=SETS)
parser.add_argument("--work", type=Path, default=Path("runs/distill-benchmark"))
parser.add_argument("--peers", nargs="*", default=[], choices=["fasttext", "model2vec"])
parser.add_argument("--exports", nargs="*", default=["fp32", "int8"], choices=["fp32", "int8"])
parser.add_argument("--epochs", type=float, help="for the teacher and each student, to save time")
parser.add_argument("--chart", type=Path, default=Path("docs/figures/cascade.png"))
args = parser.parse_args()


def sentences_of(path):
    found = read_sequences(path, Reading(), labels=True)
    return [{"tokens": row.units, "labels": row.labels} for row in found if row.units]


def pairs_of(path):
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]
    return [{"text": row[3], "text_pair": row[4], "label": row[0]} for row in rows]


def data_of(name):
    """Return the labelled rows, the test rows, and unlabelled ones that copy none of those."""
    if name in ("wnut17", "mrpc"):  # with no other text, the teacher gets 1,000 training rows
        read, train, test = {
            "wnut17": (sentences_of, "wnut17/train.conll", "wnut17/dev.conll"),
            "mrpc": (pairs_of, "glue/mrpc-train.txt", "glue/mrpc-test.txt"),
        }[name]
        random.Random(0).shuffle(rows := read(args.data / train))
        return rows[:1000], read(args.data / test), list(map(unlabelled, rows[1000:]))
    folder = args.data / "few-labels" / name
    train, valid, test = (
        harness.read_rows(folder / f"{part}.jsonl") for part in ("train", "valid", "test")
    )
    if name == "emotion":
        return train, test, list(map(unlabelled, valid))
    if name == "banking77":
        texts = [row["text"] for row in harness.read_rows(folder / "pool.jsonl")]
    else:
        with gzip.open(args.data / "glue/sst2-train.tsv.gz", "rt", encoding="utf-8") as file:
            rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
            texts = [row["text"].strip() for row in rows]
    random.Random(0).shuffle(texts)
    barred = {fingerprint(row["text"]) for row in train + valid + test}
    texts = [text for text in texts if fingerprint(text) not in barred]
    return train, test, texts[: 4000 if name == "sst2" else None]


def unlabelled(row):
    own = {key: value for key, value in row.items() if not key.startswith("label")}
    return own["text"] if list(own) == ["text"] else own


def train(name, work):
    rows, _, pool = data_of(name)
    if not (work / "teacher").exists():
        task = "tag" if name == "wnut17" else "classify"
        foretell.train(task, rows, out=work / "teacher", epochs=args.epochs, progress=True)
    if not (work / "search.npz").exists():
        distil(rows, pool, work)
    for model in "cascade", "teacher":
        for precision in args.exports:
            if not (folder := work / f"{model}-{precision}").exists():
                foretell.load(work / model).export(folder, format="onnx", precision=precision)
    if args.peers:  # they learn the labelled rows, and the teacher's label for every other text
        known, labels = outputs_in(work), foretell.Model(work / "teacher").labels
        rows = [(row["text"], str(row["label"])) for row in rows]
        rows += [(text, labels[np.argmax(known[text])]) for text in pool if text in known]
        for peer in args.peers:
            if not (work / peer).exists():
                PEERS[peer][0](*map(list, zip(*rows, strict=True)), work / peer)


def outputs_in(work):
    path = work / "outputs.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def distil(rows, pool, work):
    """Also keep the teacher's outputs, each student, and what the search knew of them."""
    known, label, quickest = outputs_in(work), recipe.teacher_outputs, agreement.quickest
    searched = {}

    def outputs(teacher, items):
        if new := [item for item in items if item.text not in known]:
            for item, output in zip(new, label(teacher, new), strict=True):
                known[item.text] = output.tolist()
            (work / "outputs.json").write_text(json.dumps(known), "utf-8")
        return [torch.tensor(known[item.text], dtype=torch.float64) for item in items]

    def search(students, sample, target):
        shutil.copytree(work / "cascade/.students", work, dirs_exist_ok=True)
        searched.update(zip(agreement.Student._fields, zip(*students, strict=True), strict=True))
        searched.update(sample._asdict())
        return quickest(students, sample, target)

    options = {"agreement": AGREEMENT, "epochs": args.epochs, "resume": True, "progress": True}
    with mock.patch.object(recipe, "teacher_outputs", outputs):
        with mock.patch.object(agreement, "quickest", search):
            model = foretell.distill(
                work / "teacher", rows, unlabelled=pool, out=work / "cascade", **options
            )
    np.savez(work / "search.npz", **searched)
    harness.show(work.name, model.summary, "cascade", "seconds")


def plain(text):
    spaced = (mark if mark.isalnum() else f" {mark} " for mark in text.lower())
    return " ".join("".join(spaced).split())


def train_fasttext(texts, labels, path):
    """Its defaults suit large data. These settings are its tutorial's, with character n-grams."""
    import fasttext

    lines = [f"__label__{label} {plain(text)}\n" for text, label in zip(texts, labels, strict=True)]
    random.Random(0).shuffle(lines)
    (source := path.with_suffix(".txt")).write_text("".join(lines), "utf-8")
    settings = {"lr": 1.0, "wordNgrams": 2, "minn": 3, "maxn": 5, "bucket": 200_000, "dim": 50}
    settings |= {"epoch": max(25, 200_000 // len(lines)), "thread": 1, "verbose": 0}
    fasttext.train_supervised(str(source), **settings).save_model(str(path))


def load_fasttext(path):
    import fasttext

    model = fasttext.load_model(str(path))
    return lambda texts: [
        labels[0].removeprefix("__label__") for labels in model.predict(list(map(plain, texts)))[0]
    ]


def train_model2vec(texts, labels, path):
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    static = distill(recipe.ENGLISH, device="cpu")
    model = StaticModelForClassification.from_static_model(model=static)
    model.fit(texts, labels, device="cpu").to_pipeline().save_pretrained(str(path))


def load_model2vec(path):
    from model2vec.inference import StaticModelPipeline

    return StaticModelPipeline.from_pretrained(str(path)).predict


PEERS = {
    "fasttext": (train_fasttext, load_fasttext),
    "model2vec": (train_model2vec, load_model2vec),
}


def timed(predict, inputs):
    """Return the labels, and the texts a second at the best of up to five passes in 3 seconds."""
    predict(inputs[:20])
    times = []
    while len(times) < 5 and sum(times) < 3:
        began = time.perf_counter()
        labels = predict(inputs)
        times.append(time.perf_counter() - began)
    return list(labels), len(inputs) / min(times)


def score(labels, test):
    """Return the accuracy, or for tags the entity F1."""
    if "tokens" not in test[0]:
        return np.mean(np.array(labels) == [str(row["label"]) for row in test])
    from foretell.data.tag.entities import entities

    found, wanted = (
        {(row, entity) for row, tags in enumerate(side) for entity in entities(tags)}
        for side in (labels, [row["labels"] for row in test])
    )
    return 2 * len(found & wanted) / (len(found) + len(wanted))


def measure(name, work):
    """All is against the teacher's fp32 export in ONNX Runtime, or with none against the run."""
    test, results, teachers = data_of(name)[1], {}, None
    inputs = list(map(unlabelled, test))
    names = ["teacher-fp32", "teacher", "teacher-int8", "cascade", "cascade-fp32", "cascade-int8"]
    names += ["tiny", "small", "medium", *args.peers]
    for model in (model for model in names if (work / model).exists()):
        if model in PEERS:
            predict = PEERS[model][1](work / model)
        else:
            predict = foretell.load(work / model, device="cpu").predict_labels
        labels, speed = timed(predict, inputs)
        teachers = teachers or labels
        same = [ours == theirs for ours, theirs in zip(labels, teachers, strict=True)]
        own = results[model] = {"score": score(labels, test), "agreement": np.mean(same)}
        own["texts_per_second"] = speed
        own["times"] = speed / next(iter(results.values()))["texts_per_second"]
        if model == "cascade":
            own["passed_on"] = foretell.load(work / model).evaluate(test).get("passed_on", 0.0)
        harness.show(f"{name} {model}", {key: round(own[key], 4) for key in own}, *own)
    (work / "results.json").write_text(json.dumps(results))


def splits(name, work):
    """Split the texts that no student has learned anew: some choose, some test, the rest judge."""
    stored, kept, agreements = np.load(work / "search.npz"), 0, []
    students = [*map(agreement.Student, *(stored[field] for field in agreement.Student._fields))]
    rows, keys, is_new = stored["rows"], stored["keys"], stored["chooses"] | stored["tests"]
    for seed in range(100):
        order = np.random.default_rng(seed).permutation(np.unique(keys[is_new]))
        parts = np.split(order, [len(order) // 6, len(order) // 2])
        chooses, tests, rest = (np.isin(keys, part) for part in parts)
        seen = [
            student._replace(margins=student.margins[~rest], agrees=student.agrees[~rest])
            for student in students
        ]
        sample = agreement.Sample(
            *(values[~rest] for values in (rows, keys, chooses, tests, stored["lengths"]))
        )
        found, same = agreement.quickest(seen, sample, AGREEMENT), np.ones(len(rows), bool)
        for stage, least in [*zip(found.students, [*found.margins, -np.inf], strict=False)][::-1]:
            own = next(student for student in students if student.name == stage.name)
            same = np.where(own.margins >= least, own.agrees, same)
        agreements.append(np.average(same[rest], weights=rows[rest]))
        kept += int(agreements[-1] >= AGREEMENT)
    result = {"kept": kept, "mean": np.mean(agreements), "texts": list(map(len, parts))}
    harness.show(f"{name} splits", result, *result)


def parity(name, work):
    """Count the labels, of 500 texts, that differ from those of the run in one batch."""
    from fastapi.testclient import TestClient

    from foretell.server.routes import application

    texts, wanted = list(map(unlabelled, data_of(name)[1]))[:500], None
    for folder in "cascade", "cascade-fp32", "cascade-int8":
        model = foretell.load(work / folder)
        with TestClient(application(model._predictor(model.task, Framing()), "")) as client:
            ways = {
                "predict": model.predict,
                "serve": lambda some: client.post("/predict", json={"texts": some}).json(),
            }
            for way, predict in ways.items():
                for size in len(texts), 1:
                    batches = (texts[at : at + size] for at in range(0, len(texts), size))
                    answers = [answer for batch in batches for answer in predict(batch)]
                    labels = [answer.get("label", answer.get("labels")) for answer in answers]
                    wanted = wanted or labels
                    differ = sum(a != b for a, b in zip(labels, wanted, strict=True))
                    print(name, folder, way, f"{size} at once: {differ} differ", flush=True)


def chart(name, work):
    from matplotlib import pyplot

    ours, peers, cascades = "#1f5fa8", "#666666", "#c8501e"
    above, below, left, right = (
        (0, 11, "center"),
        (0, -12, "center"),
        (-8, 0, "right"),
        (8, 0, "left"),
    )
    points = {  # each model's label and colour, and where the label lies
        "teacher": ("teacher", ours, left),
        "teacher-fp32": ("ONNX Runtime", peers, above),
        "teacher-int8": ("in int8", peers, below),
        "cascade-fp32": ("cascade", cascades, above),
        "cascade-int8": ("cascade in int8", cascades, right),
        "medium": ("medium", ours, below),
        "small": ("small", ours, below),
        "tiny": ("tiny", ours, above),
        "model2vec": ("model2vec", peers, below),
        "fasttext": ("fastText", peers, above),
    }
    results = json.loads((work / "results.json").read_text())
    figure, axes = pyplot.subplots(figsize=(7.5, 4), layout="constrained")
    for model, (label, colour, (*offset, side)) in points.items():
        if own := results.get(model):
            place = own["texts_per_second"], 100 * own["score"]
            axes.plot(*place, "o", color=colour)
            style = {"textcoords": "offset points", "ha": side, "va": "center", "color": colour}
            axes.annotate(label, place, offset, **style)
    axes.set(xscale="log", xlabel="Texts a second, on two cores", ylabel="Test accuracy (%)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.13, 0.12)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(args.chart, dpi=110)


STEPS = {"train": train, "time": measure, "splits": splits, "parity": parity, "chart": chart}
for name in args.sets:
    (args.work / name).mkdir(parents=True, exist_ok=True)
    for step in args.steps:
        STEPS[step](name, args.work / name)
