"""A classifier's ONNX exports against its run, each in an environment with no PyTorch.

Make that with `python -m venv DIR && DIR/bin/pip install ./runtime`.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import harness
import numpy as np

import foretell

LONG_TEXTS = 2  # each joins a hundred rows, and so is truncated
DRIVER = """
import importlib.util, json, sys
import foretell
assert not importlib.util.find_spec("torch"), "this environment has PyTorch"
print(json.dumps(foretell.load(sys.argv[1]).predict(json.load(sys.stdin))))
"""


def in_the_runtime(python: Path, folder: Path, texts: list[str]) -> list[dict]:
    command = [python.absolute(), "-I", "-c", DRIVER, folder]
    return json.loads(subprocess.check_output(command, input=json.dumps(texts).encode()))


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.iterdir()) / 1e6


def probabilities(answers: list[dict]) -> np.ndarray:
    return np.array([list(answer["probabilities"].values()) for answer in answers])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path, help="a classifier of single texts, on an encoder")
    parser.add_argument("python", type=Path, help="of an environment with foretell-runtime")
    parser.add_argument("--file", default="few-labels/banking77/valid.jsonl")
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
    given = parser.parse_args()
    rows = harness.read_rows(given.data / given.file)
    rows = np.random.default_rng(0).permutation(rows)[: given.rows]
    texts = [row["text"] for row in rows]
    long = [" ".join(texts[at : at + 100]) for at in range(LONG_TEXTS)]
    model = foretell.load(given.run, device="cpu")
    ours = model.predict(texts + long)

    def accuracy(answers: list[dict]) -> float:
        return np.mean(
            [answer["label"] == row["label"] for answer, row in zip(answers, rows, strict=False)]
        )

    print(f"run: accuracy {accuracy(ours):.3f}; {megabytes(given.run):.1f} MB", flush=True)
    for precision in given.precisions:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            model.export(folder, format="onnx", precision=precision)
            size, theirs = megabytes(folder), in_the_runtime(given.python, folder, texts + long)
        gaps = np.abs(probabilities(ours) - probabilities(theirs)).max(axis=1)
        same = sum(a["label"] == b["label"] for a, b in zip(ours, theirs, strict=True))
        print(
            f"{precision}: accuracy {accuracy(theirs):.3f}; {same} of {len(ours)} labels the same; "
            f"probabilities differ by {gaps.mean():.1e} on average and {gaps.max():.1e} at most; "
            f"{size:.1f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
