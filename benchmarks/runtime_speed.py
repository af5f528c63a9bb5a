"""A classifier's ONNX export in foretell-runtime, against a bare ONNX Runtime script.

Every side runs in a fresh process of the same environment, and the sides take turns.
"""

import json
import subprocess
import time
from pathlib import Path

import harness
import numpy as np

BARE = """
import json, sys
import numpy as np, onnxruntime, tokenizers
folder, threads = sys.argv[1], int(sys.argv[2])
names = json.load(open(f"{folder}/config.json", encoding="utf-8"))["id2label"]
tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)

def label(text):
    ids = np.array([tokenizer.encode(text).ids])
    logits = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0][0]
    probabilities = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    return names[str(probabilities.argmax())]
"""
OURS = """
import sys
import foretell
model = foretell.load(sys.argv[1], threads=int(sys.argv[2]))

def label(text):
    return model.predict([text])[0]["label"]
"""
FIRST = "print(label(sys.argv[3]))"
LATER = """
import json, time
texts, labels, seconds = json.load(sys.stdin), [], []
label(texts[-1])
for text in texts:
    started = time.perf_counter()
    labels.append(label(text))
    seconds.append(time.perf_counter() - started)
print(json.dumps([labels, seconds]))
"""


def output_of(command: list[object], given: str = "") -> str:
    words = list(map(str, command))
    return subprocess.run(words, input=given, capture_output=True, check=True, text=True).stdout


def show(title: str, seconds: dict[str, float]) -> None:
    for side, taken in seconds.items():
        print(f"{title}, {side}: {1000 * taken:.2f} ms, {taken / seconds['bare']:.2f} times")


def first_answers(commands: dict[str, list[object]], turns: int) -> dict[str, float]:
    """From the start of the process to its end. An uncounted turn fills the disk's cache."""
    seconds: dict[str, list[float]] = {side: [] for side in commands}
    labels = set()
    for _ in range(1 + turns):
        for side, command in commands.items():
            started = time.perf_counter()
            labels.add(output_of(command).split("\t")[0].strip())
            seconds[side].append(time.perf_counter() - started)
    assert len(labels) == 1, labels
    return {side: float(np.median(taken[1:])) for side, taken in seconds.items()}


def later_answers(
    commands: dict[str, list[object]], texts: list[str], turns: int
) -> dict[str, float]:
    """The mean over the texts of each one's median."""
    seconds: dict[str, list[list[float]]] = {side: [] for side in commands}
    labels = set()
    for _ in range(turns):
        for side, command in commands.items():
            found, taken = json.loads(output_of(command, json.dumps(texts)))
            labels.add(tuple(found))
            seconds[side].append(taken)
    assert len(labels) == 1, "the sides gave different labels"
    return {side: float(np.median(taken, axis=0).mean()) for side, taken in seconds.items()}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("export", type=Path, help="of an uncalibrated classifier of single texts")
    parser.add_argument("python", type=Path, help="of an environment with foretell-runtime")
    parser.add_argument("--file", default="few-labels/banking77/valid.jsonl")
    parser.add_argument("--texts", type=int, default=100)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    rows = harness.read_rows(given.data / given.file)
    texts = [row["text"].strip() for row in np.random.default_rng(0).permutation(rows)]
    python = [given.python.absolute(), "-I"]

    def scripts(ending: str) -> dict[str, list[object]]:
        arguments = given.export, given.threads, texts[0]
        sides = {"bare": BARE, "Python": OURS}
        return {side: [*python, "-c", code + ending, *arguments] for side, code in sides.items()}

    flags = "--text", texts[0], "--threads", given.threads
    command = [*python, "-m", "foretell", "predict", given.export, *flags]
    show("First answer", first_answers(scripts(FIRST) | {"command": command}, given.turns))
    show("A later text", later_answers(scripts(LATER), texts[: given.texts], given.turns))


if __name__ == "__main__":
    main()
