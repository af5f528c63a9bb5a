"""A classifier's ONNX exports against `predict`, each run by its card in a bare environment.

Make that with `python -m venv DIR && DIR/bin/pip install onnxruntime tokenizers`.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import harness
import numpy as np

import foretell

LONG_TEXTS = 2  # each joins a hundred rows, and so is truncated
DRIVER = """
import importlib.util, sys, time
assert not importlib.util.find_spec("torch"), "this environment has PyTorch"
texts = json.load(sys.stdin)
answers = [it for at in range(0, len(texts), 16) for it in predict(texts[at : at + 16])]
seconds = []
for text in texts[:50]:
    started = time.perf_counter()
    predict([text])
    seconds.append(time.perf_counter() - started)
print(json.dumps([answers, np.median(seconds)]))
"""


def by_the_card(python: Path, folder: Path, texts: list[str]) -> tuple[list[dict], float]:
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text("utf-8"), re.S)
    command = [python.absolute(), "-I", "-c", code + DRIVER]
    output = subprocess.check_output(command, input=json.dumps(texts).encode(), cwd=folder)
    return json.loads(output.splitlines()[-1])


def shares(answers: list[dict]) -> np.ndarray:
    return np.array([list(it["probabilities"].values()) for it in answers])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path, help="a classifier of single texts, on an encoder")
    parser.add_argument("python", type=Path, help="the bare environment's interpreter")
    parser.add_argument("--file", default="few-labels/banking77/valid.jsonl")
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
    given = parser.parse_args()
    rows = list(map(json.loads, (given.data / given.file).read_bytes().splitlines()))
    rows = np.random.default_rng(0).permutation(rows)[: given.rows]
    texts = [row["text"] for row in rows]
    long = [" ".join(texts[at : at + 100]) for at in range(LONG_TEXTS)]
    model = foretell.load(given.run, device="cpu")
    ours = model.predict(texts + long)

    def accuracy(answers: list[dict]) -> float:
        return np.mean(
            [it["label"] == row["label"] for it, row in zip(answers, rows, strict=False)]
        )

    print(f"predict: accuracy {accuracy(ours):.3f}", flush=True)
    for precision in given.precisions:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            model.export(folder, format="onnx", precision=precision)
            size = sum(path.stat().st_size for path in folder.iterdir())
            theirs, seconds = by_the_card(given.python, folder, texts)
            theirs += by_the_card(given.python, folder, long)[0]
        gaps = np.abs(shares(ours) - shares(theirs)).max(axis=1)
        same = sum(a["label"] == b["label"] for a, b in zip(ours, theirs, strict=True))
        print(
            f"{precision}: accuracy {accuracy(theirs):.3f}; {same} of {len(ours)} labels the same; "
            f"probabilities differ by {gaps.mean():.1e} on average and {gaps.max():.1e} at most; "
            f"{size / 1e6:.0f} MB; one text takes {1000 * seconds:.1f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
