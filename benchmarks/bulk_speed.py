"""A tiny student on a long list and on a large file, against model2vec. Linux only.

No text repeats, and each figure comes from a fresh process.
"""

import csv
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import harness

ROUNDS = 3

Labeller = Callable[[list[str]], object]


def distinct_texts(data: Path, count: int) -> list[str]:
    """Join the first half of one of Banking77's messages to the second half of another."""
    rows = harness.read_rows(data / "few-labels/banking77/pool.jsonl")
    messages = [row["text"].split() for row in rows]
    draw, texts = random.Random(0), dict[str, None]()
    while len(texts) < count:
        first, second = draw.choices(messages, k=2)
        texts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = None
    return list(texts)


def in_foretell(run: str) -> Labeller:
    import foretell

    return foretell.load(run, device="cpu").predict_labels


def in_model2vec(run: str) -> Labeller:
    """A classifier with the student's tokenizer, width and classes. Its weights are random."""
    import numpy as np
    import tokenizers
    from model2vec import StaticModel
    from model2vec.inference import StaticModelPipeline, mlp

    stored = json.loads(Path(run, "foretell.json").read_bytes())
    tokenizer = tokenizers.Tokenizer.from_file(f"{run}/tokenizer.json")
    labels, width = stored["task_settings"]["labels"], stored["transformer"]["width"]
    vectors, weight = (
        np.random.default_rng(0).standard_normal((rows, width), np.float32)
        for rows in (tokenizer.get_vocab_size(), len(labels))
    )
    layer = mlp.Layer(weight, np.zeros(len(labels), np.float32))
    head = mlp.MLPHead([layer], mlp.Activation.SOFTMAX, np.array(labels, object))
    return StaticModelPipeline(StaticModel(vectors, tokenizer, normalize=True), head).predict


def megabytes(field: str) -> float:
    """`VmRSS` is the memory now, and `VmHWM` its peak."""
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024 / 1e6


def label_list(label: Labeller, file: str) -> dict[str, float]:
    with open(file, encoding="utf-8") as lines:
        texts = list(map(json.loads, lines))
    label(texts[:2])
    Path("/proc/self/clear_refs").write_bytes(b"5")  # which forgets the peak so far
    before, started = megabytes("VmRSS"), time.perf_counter()
    label(texts)
    speed = len(texts) / (time.perf_counter() - started)
    return {"texts_per_second": speed, "added_mb": megabytes("VmHWM") - before}


def run_command(words: list[str]) -> dict[str, float]:
    from foretell.cli import main as command

    command(words)
    return {"peak_mb": megabytes("VmHWM")}


def in_child(python: str, *words: object) -> dict[str, float]:
    return json.loads(subprocess.check_output([python, __file__, "--child", *map(str, words)]))


def time_lists(sides: dict[str, tuple[str, str, Path]], texts: list[str], folder: Path) -> None:
    listed = folder / "texts.jsonl"
    listed.write_text("".join(json.dumps(text) + "\n" for text in texts), encoding="utf-8")
    results: dict[str, list[dict[str, float]]] = {name: [] for name in sides}
    for name in [*sides] * ROUNDS:
        results[name].append(in_child(*sides[name], listed))
    for name, rounds in results.items():
        rounds.sort(key=lambda result: result["texts_per_second"])
        harness.show(f"List, {name}:", rounds[ROUNDS // 2])


def time_file(run: Path, texts: list[str], folder: Path, *flags: object) -> None:
    data, out = folder / "in.csv", folder / "out.csv"
    with data.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    started = time.perf_counter()
    result = in_child(sys.executable, "command", "predict", run, data, "--out", out, *flags)
    result["seconds"] = time.perf_counter() - started
    out.unlink()
    harness.show(" ".join(map(str, [f"File of {len(texts):,} rows,", run.name, *flags])), result)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path, help="a tiny student of Banking77")
    parser.add_argument("--export", type=Path, help="its ONNX export, to measure too")
    parser.add_argument("--model2vec", metavar="PYTHON", help="an interpreter that has model2vec")
    parser.add_argument("--texts", type=int, default=200_000, help="in the list")
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the file")
    given = parser.parse_args()
    texts = distinct_texts(given.data, max(given.rows, given.texts))
    runs = [given.run, given.export] if given.export else [given.run]
    sides = {run.name: (sys.executable, "foretell", run) for run in runs}
    if given.model2vec:
        sides["model2vec"] = given.model2vec, "model2vec", given.run
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), texts[: given.rows]
        time_lists(sides, texts[: given.texts], folder)
        time_file(given.run, rows[: len(rows) // 10], folder, "--top-k", 1)
        for run in runs:
            time_file(run, rows, folder, "--top-k", 1)
        time_file(given.run, rows, folder)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--child", "foretell", run, file]:
            print(json.dumps(label_list(in_foretell(run), file)))
        case ["--child", "model2vec", run, file]:
            print(json.dumps(label_list(in_model2vec(run), file)))
        case ["--child", "command", *words]:
            print(json.dumps(run_command(words)))
        case _:
            main()
