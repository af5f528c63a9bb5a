"""A trained encoder classifier's speed in each precision, against its exports in ONNX Runtime.

Every side starts from strings and has PyTorch's number of threads. ONNX Runtime gets the texts
sorted by length, in fp32 at the better of two batch sizes. With --whole, transformers runs the
same layers too, and the command's start and each precision's accuracy are measured.
"""

import json
import random
import statistics
import subprocess
import sys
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

Side = Callable[[list[str]], np.ndarray]  # texts to probabilities
PEER, ROUNDS, ALONE = "ONNX Runtime fp32", 3, 24


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.2)  # until the last side's threads stop spinning
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turn(sides: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    timings = [[seconds(work) for work in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*timings, strict=True)), strict=True))


def ours(model: foretell.Model) -> Side:
    return lambda texts: np.array([[*it["probabilities"].values()] for it in model.predict(texts)])


def in_onnx_runtime(model: foretell.Model, precision: str) -> Side:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as out:
        model.export(out, format="onnx", precision=precision)
        session = onnxruntime.InferenceSession(f"{out}/model.onnx", options)
        tokenizer = tokenizers.Tokenizer.from_file(f"{out}/tokenizer.json")
    tokenizer.enable_padding()

    def predict(texts: list[str], size: int = 64) -> np.ndarray:
        order, logits = np.argsort([len(text) for text in texts]), []
        for start in range(0, len(texts), size):
            rows = tokenizer.encode_batch([texts[at] for at in order[start : start + size]])
            ids, mask = np.array([(it.ids, it.attention_mask) for it in rows]).swapaxes(0, 1)
            logits += session.run(None, {"input_ids": ids, "attention_mask": mask})
        return torch.from_numpy(np.concatenate(logits)).softmax(dim=1).numpy()[order.argsort()]

    return predict


def in_transformers(model: foretell.Model) -> Side:
    """The export's pooling block is replaced by a plain sum, so it does no more work than we do."""
    import transformers

    with tempfile.TemporaryDirectory() as out:
        model.export(out)
        tokenizer = transformers.AutoTokenizer.from_pretrained(out)
        peer = transformers.AutoModel.from_pretrained(out).eval()
    del peer.encoder.layer[-1]

    @torch.inference_mode()
    def read(texts: list[str], size: int) -> None:
        ids = sorted(tokenizer(texts).input_ids, key=len)
        for start in range(0, len(ids), size):
            inputs = tokenizer.pad({"input_ids": ids[start : start + size]}, return_tensors="pt")
            (peer(**inputs).last_hidden_state * inputs.attention_mask[:, :, None]).sum(1)

    return read


def bare_products() -> None:
    """The product that takes most of a file's time, and of training's, in each library."""
    inputs, weight = torch.randn(256, 768), torch.randn(3072, 768)
    sides = {"PyTorch": partial(torch.mm, inputs, weight.T)}
    if torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        linear = torch.ops.mkldnn._linear_pointwise
        sides["oneDNN"] = partial(linear, inputs, packed, None, "none", [], "")
    sides["NumPy"] = partial(np.matmul, inputs.numpy(), weight.numpy().T)
    many = {name: lambda it=it: any(it() is None for _ in range(20)) for name, it in sides.items()}
    for name, it in in_turn(many).items():
        print(f"256 x 768 x 3072, {name}: {20 * 2 * 256 * weight.numel() / it / 1e9:.0f} GFLOP/s")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path, help="the default classifier, trained on banking77")
    parser.add_argument("--texts", type=int, default=192)
    parser.add_argument("--whole", action="store_true", help="which takes several minutes more")
    given = parser.parse_args()
    lines = (given.data / "few-labels/banking77/test.jsonl").read_bytes().splitlines()
    rows = [json.loads(line) for line in lines]
    texts = [row["text"] for row in random.Random(0).sample(rows, given.texts)]
    precisions = ["fp32", "int8"] + ["bf16"] * is_quick_at_bf16(torch.device("cpu"))
    models = {it: foretell.load(given.run, device="cpu", precision=it) for it in precisions}
    sides = {f"Foretell {name}": ours(model) for name, model in models.items()}
    sides |= {f"ONNX Runtime {it}": in_onnx_runtime(models["fp32"], it) for it in ("fp32", "int8")}

    print(f"{torch.get_num_threads()} threads. Ratios and differences are to {PEER}.")
    shares = {name: side(texts[:64]) for name, side in sides.items()}  # which also warms them up
    files = {name: partial(side, texts) for name, side in sides.items()}
    files[f"{PEER}, by 32"] = partial(sides[PEER], texts, 32)
    if given.whole:
        peer = in_transformers(models["fp32"])
        files |= {f"transformers, by {it}": partial(peer, texts, it) for it in (16, 32, 64)}
    times = in_turn(files)
    best = min(it for name, it in times.items() if name.startswith(PEER))
    for name, it in times.items():
        print(f"{name}: {len(texts) / it:.1f} texts a second, {best / it:.2f} times", flush=True)

    alone = [[text] for text in texts[:ALONE]]
    times = in_turn({name: lambda it=it: list(map(it, alone)) for name, it in sides.items()})
    for name, it in times.items():
        print(
            f"{name}: one text in {1000 * it / len(alone):.1f} ms, {times[PEER] / it:.2f} times; "
            f"probabilities differ by {np.abs(shares[name] - shares[PEER]).max():.1e} at most"
        )
    bare_products()
    if not given.whole:
        return

    commands = {
        "import torch": ("-c", "import torch"),
        "predict --text": ("-m", "foretell", "predict", given.run, "--text", texts[0]),
    }
    runs = {
        name: partial(subprocess.check_output, [sys.executable, *it])
        for name, it in commands.items()
    }
    times = in_turn(runs, rounds=7)
    print(times, f"{times['predict --text'] / times['import torch']:.2f} times", flush=True)
    for name, model in models.items():
        print(f"{name}: accuracy {model.evaluate(rows)['accuracy']:.4f}")


if __name__ == "__main__":
    main()
