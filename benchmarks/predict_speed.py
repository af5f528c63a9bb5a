"""How fast a model predicts. --measure picks what is measured.

peers   An encoder classifier in each precision, against its exports in ONNX Runtime. Every side
        starts from strings and has PyTorch's number of threads. ONNX Runtime gets the texts sorted
        by length, in fp32 at the better of two batch sizes. With --whole, transformers runs the
        same layers too, and the command's start and each precision's accuracy are measured.
bulk    A tiny student on a list and on a file of texts that do not repeat, each in a fresh process.
memory  What `predict_labels` adds on a list of short texts, and on one of long texts.
uneven  One long text among 200 short ones, against the two apart, in CPU time.
ways    Each way in, for any task, in CPU time.
"""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import harness  # before onnxruntime, whose telemetry it turns off
import numpy as np
import onnxruntime
import tokenizers
import torch

import foretell
from foretell.nn.precision import is_quick_at_bf16

Side = Callable[[list[str]], np.ndarray]  # texts to probabilities
PEER, ROUNDS, ALONE = "ONNX Runtime fp32", 3, 24
LISTED = 200_000  # texts, for bulk and memory


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.2)  # until the last side's threads stop spinning
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turn(sides: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    timings = [[seconds(work) for work in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*timings, strict=True)), strict=True))


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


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


def distinct_texts(data: Path, count: int) -> list[str]:
    """Join the first half of one of Banking77's messages to the second half of another."""
    lines = (data / "few-labels/banking77/pool.jsonl").read_bytes().splitlines()
    pool = [json.loads(line)["text"].split() for line in lines]
    draw, texts = random.Random(0), dict[str, None]()
    while len(texts) < count:
        first, second = draw.choices(pool, k=2)
        texts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = None
    return list(texts)


def once(
    *words: object, python: str = sys.executable, source: Path | None = None
) -> dict[str, float]:
    command = [python, Path(__file__).with_name("predict_once.py"), *map(str, words)]
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    started = time.perf_counter()
    result = json.loads(subprocess.check_output(command, env=environment))
    return {"seconds": time.perf_counter() - started} | result


def as_lines(texts: Iterable[str], folder: Path) -> Path:
    with (path := folder / "texts.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(text) + "\n" for text in texts)
    return path


def memory(given: argparse.Namespace, folder: Path) -> None:
    texts = distinct_texts(given.data, LISTED)
    for joined in 1, 30:
        path = as_lines((" ".join(texts[at : at + joined]) for at in range(LISTED)), folder)
        for run in filter(None, (given.run, given.export)):
            added = once("foretell", run, path)["added"]
            print(f"{run}, texts of {joined} messages: {added:.0f} MB added", flush=True)


def bulk(given: argparse.Namespace, folder: Path) -> None:
    texts, count = distinct_texts(given.data, max(given.rows, LISTED)), LISTED
    listed = as_lines(texts[:count], folder)
    sides = {"Foretell": partial(once, "foretell", given.run, listed)}
    if given.export:
        sides["Its ONNX export"] = partial(once, "foretell", given.export, listed)
    if given.model2vec:
        sides["model2vec"] = partial(once, "model2vec", given.run, listed, python=given.model2vec)
    turns = [{name: side() for name, side in sides.items()} for _ in range(ROUNDS)]
    results = {
        name: sorted((turn[name] for turn in turns), key=lambda result: result["seconds"])[
            ROUNDS // 2
        ]
        for name in sides
    }
    if given.earlier:
        results["Earlier"] = once("foretell", given.run, listed, source=given.earlier)
    for name, result in results.items():
        speed = f"{count / result['seconds']:,.0f} texts a second"
        print(f"List, {name}: {speed}, {result['added']:.0f} MB added", flush=True)

    def command(name: str, rows: int, *flags: object, run: Path = given.run, **more: Any) -> None:
        with (data := folder / "in.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("id", "text"), *enumerate(texts[:rows])])
        result = once("command", "predict", run, data, "--out", folder / "out.csv", *flags, **more)
        (folder / "out.csv").unlink()
        figures = (
            f"{result['seconds']:.1f} s, {result['cpu']:.1f} s of CPU, peak {result['peak']:.0f} MB"
        )
        print(f"File of {rows:,} rows, {name}: {figures}", flush=True)

    command("--top-k 1", given.rows // 10, "--top-k", 1)
    command("--top-k 1", given.rows, "--top-k", 1)
    if given.export:
        command("its ONNX export, --top-k 1", given.rows, "--top-k", 1, run=given.export)
    command("every probability", given.rows)
    if given.earlier:
        command("earlier, every probability", given.rows, source=given.earlier)


def uneven(given: argparse.Namespace, folder: Path) -> None:
    texts = distinct_texts(given.data, 400)
    short, long = texts[:200], [" ".join(texts[200:])]
    for run in filter(None, (given.run, given.export)):
        label = foretell.load(run, device="cpu").predict_labels
        label(short[:8])
        lists = {"short": short, "long": long, "together": short[:100] + long + short[100:]}
        times = {
            name: statistics.median(cpu_seconds(partial(label, own)) for _ in range(ROUNDS))
            for name, own in lists.items()
        }
        ratio = times["together"] / (times["short"] + times["long"])
        print(run, {name: round(spent, 4) for name, spent in times.items()}, f"{ratio:.2f} times")


def ways(given: argparse.Namespace, folder: Path) -> None:
    import pandas
    import polars

    model, texts = foretell.load(given.run, device="cpu"), distinct_texts(given.data, given.texts)
    columns = {"text": texts}
    if model.task == "choose":
        columns = {"context": texts, "choice1": texts[::-1], "choice2": ["No."] * len(texts)}
    elif model._task_settings.get("paired"):
        columns["text_pair"] = texts[::-1]

    def microseconds(rows: int, work: Callable[[], object]) -> str:
        times = []
        for _ in range(ROUNDS):
            times.append(cpu_seconds(work))
            for written in folder.glob("out.*"):
                written.unlink()
        return f"{1e6 * statistics.median(times) / rows:,.1f}"

    for rows in 1, len(texts):
        frame = polars.DataFrame(columns).head(rows)
        frame.write_csv(folder / "in.csv")
        frame.write_ndjson(folder / "in.jsonl")
        frame.write_parquet(folder / "in.parquet")
        listed = texts[:rows] if len(columns) == 1 else frame.to_dicts()
        sources = {"list": listed, "dicts": frame.to_dicts(), "Polars": frame}
        sources |= {
            "pandas": pandas.DataFrame(frame.to_dict(as_series=False)),
            "Arrow": frame.to_arrow(),
        }
        sources |= {suffix: folder / f"in.{suffix}" for suffix in ("csv", "jsonl", "parquet")}
        work = {name: partial(model.predict_labels, source) for name, source in sources.items()}
        work["to dicts"] = partial(model.predict, listed)
        for suffix in "csv", "jsonl", "parquet":
            out = folder / f"out.{suffix}"
            work[f"to {suffix}"] = partial(model._write_predictions, listed, out=out)
        figures = "; ".join(f"{name} {microseconds(rows, call)}" for name, call in work.items())
        print(f"{model.task}, microseconds for each of {rows:,} rows: {figures}", flush=True)


def peers(given: argparse.Namespace, folder: Path) -> None:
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


def main() -> None:
    measures = {measure.__name__: measure for measure in (peers, bulk, memory, uneven, ways)}
    parser = harness.parser(__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("run", type=Path, help="a model that was trained on banking77")
    parser.add_argument("--measure", choices=measures, default="peers")
    parser.add_argument("--texts", type=int, default=192, help="for peers and ways")
    parser.add_argument("--whole", action="store_true", help="which takes several minutes more")
    parser.add_argument("--rows", type=int, default=1_000_000, help="in the file of bulk")
    parser.add_argument("--export", type=Path, help="the run's ONNX export, to measure too")
    parser.add_argument("--earlier", type=Path, help="src/ of a release that can open the run")
    parser.add_argument("--model2vec", help="a Python that has model2vec")
    given = parser.parse_args()
    warnings.filterwarnings("ignore", ".* shortened")
    with tempfile.TemporaryDirectory() as folder:
        measures[given.measure](given, Path(folder))


if __name__ == "__main__":
    main()
