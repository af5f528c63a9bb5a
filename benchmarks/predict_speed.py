"""An encoder classifier in each precision, against its exports in bare ONNX Runtime.

Every side starts from strings and has PyTorch's number of threads. ONNX Runtime gets the texts
sorted by length, and in fp32 the better of two batch sizes.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness  # before onnxruntime, whose telemetry it turns off
import numpy as np
import onnxruntime
import tokenizers
import torch

import foretell
from foretell.nn.precision import is_quick_at_bf16

PEER, ROUNDS, SINGLE_TEXTS = "ONNX Runtime fp32", 3, 12

Side = Callable[..., np.ndarray]  # texts to probabilities


def median_seconds(sides: dict[str, Callable[[], object]]) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for name in [*sides] * ROUNDS:
        time.sleep(0.2)  # until the last side's threads stop spinning
        started = time.perf_counter()
        sides[name]()
        seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) for name, each in seconds.items()}


def in_onnx_runtime(model: foretell.Model, precision: str) -> Side:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as out:
        model.export(out, format="onnx", precision=precision)
        size = sum(file.stat().st_size for file in Path(out).iterdir())
        print(f"The {precision} export takes {size / 1e6:.0f} MB.")
        session = onnxruntime.InferenceSession(f"{out}/model.onnx", options)
        tokenizer = tokenizers.Tokenizer.from_file(f"{out}/tokenizer.json")
    tokenizer.enable_padding()

    def predict(texts: list[str], batch_size: int = 64) -> np.ndarray:
        order, logits = np.argsort([len(text) for text in texts]), []
        for start in range(0, len(texts), batch_size):
            rows = tokenizer.encode_batch(
                [texts[index] for index in order[start : start + batch_size]]
            )
            ids, mask = np.array([(row.ids, row.attention_mask) for row in rows]).swapaxes(0, 1)
            logits += session.run(None, {"input_ids": ids, "attention_mask": mask})
        return torch.from_numpy(np.concatenate(logits)).softmax(dim=1).numpy()[order.argsort()]

    return predict


def one_by_one(side: Side, texts: list[str]) -> None:
    for text in texts:
        side([text])


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path, help="a classifier of Banking77")
    parser.add_argument("--texts", type=int, default=192)
    given = parser.parse_args()
    rows = harness.read_rows(given.data / "few-labels/banking77/test.jsonl")
    texts = [row["text"] for row in random.Random(0).sample(rows, given.texts)]
    precisions = ["fp32", "int8"]
    if is_quick_at_bf16(torch.device("cpu")):
        precisions.append("bf16")
    models = {name: foretell.load(given.run, device="cpu", precision=name) for name in precisions}
    sides = {
        f"ONNX Runtime {name}": in_onnx_runtime(models["fp32"], name) for name in ("fp32", "int8")
    }
    sides |= {f"Foretell {name}": model.predict_proba for name, model in models.items()}

    probabilities = {name: side(texts) for name, side in sides.items()}  # which warms them up too
    lists = {name: partial(side, texts) for name, side in sides.items()}
    together = median_seconds(lists | {"by 32": partial(sides[PEER], texts, 32)})
    together[PEER] = min(together[PEER], together["by 32"])
    singles = texts[:SINGLE_TEXTS]
    alone = median_seconds(
        {name: partial(one_by_one, side, singles) for name, side in sides.items()}
    )

    print(f"{torch.get_num_threads()} threads. Ratios and differences are to {PEER}.")
    for name, own in probabilities.items():
        same = (own.argmax(axis=1) == probabilities[PEER].argmax(axis=1)).sum()
        print(
            f"{name}: {len(texts) / together[name]:.0f} texts a second, "
            f"{together[PEER] / together[name]:.2f} times; "
            f"one text in {1000 * alone[name] / len(singles):.1f} ms; {same} labels the same; "
            f"probabilities within {np.abs(own - probabilities[PEER]).max():.1e}"
        )


if __name__ == "__main__":
    main()
