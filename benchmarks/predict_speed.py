"""A trained encoder classifier's speed in each precision, against transformers and ONNX Runtime.

transformers runs the same layers in fp32 on batches sorted by length, at its best batch size. The
export's pooling block is replaced by a plain mean, so that it does no more work than we do.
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

import harness
import onnxruntime
import torch
import transformers

import foretell
from foretell.nn.precision import is_quick_at_bf16


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turn(sides: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    timings = [[seconds(work) for work in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*timings, strict=True)), strict=True))


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("run", type=Path, help="the default classifier, trained on banking77")
    given = parser.parse_args()
    lines = (given.data / "few-labels/banking77/test.jsonl").read_bytes().splitlines()
    rows = [json.loads(line) for line in lines]
    texts = [row["text"] for row in random.Random(0).sample(rows, 384)]
    precisions = ["fp32", "int8"] + ["bf16"] * is_quick_at_bf16(torch.device("cpu"))
    models = {it: foretell.load(given.run, precision=it) for it in precisions}
    with tempfile.TemporaryDirectory() as out:
        models["fp32"].export(f"{out}/transformers")
        models["fp32"].export(f"{out}/onnx", format="onnx")
        tokenizer = transformers.AutoTokenizer.from_pretrained(f"{out}/transformers")
        peer = transformers.AutoModel.from_pretrained(f"{out}/transformers").eval()
        del peer.encoder.layer[-1]
        session = onnxruntime.InferenceSession(f"{out}/onnx/model.onnx")

    @torch.inference_mode()
    def in_transformers(size: int) -> None:
        ids = sorted(tokenizer(texts).input_ids, key=len)
        for start in range(0, len(ids), size):
            inputs = tokenizer.pad({"input_ids": ids[start : start + size]}, return_tensors="pt")
            (peer(**inputs).last_hidden_state * inputs.attention_mask[:, :, None]).sum(1)

    def in_onnx_runtime(text: str) -> None:
        inputs = tokenizer([text], return_tensors="np", return_token_type_ids=True)
        session.run(None, {it.name: inputs[it.name] for it in session.get_inputs()})

    ours = {name: partial(model.predict, texts) for name, model in models.items()}
    theirs = {f"transformers {it}": partial(in_transformers, it) for it in (16, 32, 64)}
    times = in_turn(ours | theirs, rounds=3)
    best = min(times[name] for name in theirs)
    for name, it in times.items():
        print(f"{name}: {len(texts) / it:.0f} texts a second, {best / it:.2f} times")

    sides = {name: lambda text, it=model: it.predict([text]) for name, model in models.items()}
    sides["ONNX Runtime fp32"] = in_onnx_runtime
    each = {name: lambda it=work: list(map(it, texts[:40])) for name, work in sides.items()}
    for name, it in in_turn(each, rounds=3).items():
        print(f"one text, {name}: {it / 40 * 1000:.1f} ms")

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
