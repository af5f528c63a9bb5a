"""One side of predict_speed.py's bulk figures, in a fresh process. It prints JSON. Linux only.

It runs with any release of Foretell on its path, or in model2vec's own environment.
"""

import argparse
import json
import re
import time
from collections.abc import Callable
from pathlib import Path


def megabytes(figure: str) -> float:
    """`VmRSS` is the memory now, and `VmHWM` its peak."""
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(rf"{figure}:\s+(\d+)", status)[0]) * 1024 / 1e6


def in_foretell(run: str) -> Callable[[list[str]], object]:
    import foretell

    model = foretell.load(run, device="cpu")
    return getattr(model, "predict_labels", model.predict)  # which earlier releases lack


def in_model2vec(run: str) -> Callable[[list[str]], object]:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["foretell", "model2vec", "command"])
    parser.add_argument("words", nargs=argparse.REMAINDER, help="a run and a file of texts")
    given = parser.parse_args()
    if given.side == "command":
        from foretell.cli import main as command

        command(given.words)
        print(json.dumps({"peak": megabytes("VmHWM"), "cpu": time.process_time()}))
        return
    run, file = given.words
    label = (in_foretell if given.side == "foretell" else in_model2vec)(run)
    with open(file, encoding="utf-8") as lines:
        texts = list(map(json.loads, lines))
    label(texts[:2])
    Path("/proc/self/clear_refs").write_bytes(b"5")  # which forgets the peak so far
    before, started = megabytes("VmRSS"), time.perf_counter()
    label(texts)
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "added": megabytes("VmHWM") - before}))


if __name__ == "__main__":
    main()
