"""The limit on threads and its default, for PyTorch, ONNX Runtime, the tokenizer and NumPy."""

import copy
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import threadpoolctl
from conftest import FIXTURES, colour_texts, write_jsonl

import foretell
from foretell import threads


def fake_cgroup(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n", encoding="ascii")
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="It counts the threads in /proc")
@pytest.mark.skipif(threads.allowed_cores() < 2, reason="On one core, no limit would show")
def test_with_a_limit_of_one_no_library_starts_a_thread(tmp_path):
    run, export = tmp_path / "run", tmp_path / "export"
    options = {"base": FIXTURES / "random-bert", "steps": 40, "lr": 5e-3}
    foretell.train("classify", colour_texts(90), out=run, **options).export(export, format="onnx")
    data, one = write_jsonl(tmp_path / "rows.jsonl", colour_texts(200, 11)), ["--threads", "1"]
    cgroup = fake_cgroup(tmp_path / "cgroup", {"cpu.max": "100000 100000"})
    whole = tmp_path / "whole.pickle"
    whole.write_bytes(pickle.dumps(copy.deepcopy(foretell.load(run, threads=1))))
    limited = {
        "compare": ["command", "compare", data, run, export, *one],
        "eval": ["command", "eval", run, data, *one],
        "pickle with weights": ["unpickle", whole],
        "affinity": ["on_one_core", export],
        "OMP_NUM_THREADS": ["with_variable", export],
    }
    free = {}
    for model in run, export:
        (pickled := tmp_path / f"{model.name}.pickle").write_bytes(
            pickle.dumps(foretell.load(model, threads=1))
        )
        calibrate = ["calibrate", model, data, "--target", "0.6", "--new-rows"]
        limited |= {
            f"load {model.name}": ["load", model, 1],
            f"pickle of {model.name}": ["unpickle", pickled],
            f"predict {model.name}": ["command", "predict", model, data, *one],
            f"serve {model.name}": ["serve", model, "1"],
            f"quota {model.name}": ["with_quota", model, cgroup],
            f"calibrate {model.name}": ["command", *calibrate, *one],
        }
        free[f"no limit on {model.name}"] = ["load", model, None]

    limits = "OMP_NUM_THREADS", "TOKENIZERS_PARALLELISM"
    environment = {name: value for name, value in os.environ.items() if name not in limits}
    script, cases = Path(__file__).with_name("count_threads.py"), limited | free
    result = subprocess.run(
        [sys.executable, script, json.dumps(cases, default=str)],
        env=environment | {"OPENBLAS_NUM_THREADS": "1"},  # its threads exist even when idle
        capture_output=True,
        text=True,
    )
    started = dict(map(json.loads, result.stdout.splitlines()))
    assert started.keys() == cases.keys(), result.stderr
    assert {name for name in started if started[name]} == free.keys(), started


def test_numpy_obeys_the_limit():
    with threadpoolctl.threadpool_limits(2):  # which puts the usual limits back afterwards
        foretell.load(FIXTURES / "format-1" / "classify", threads=1)
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    assert all(pool["num_threads"] == 1 for pool in pools)


V1_QUOTA, V1_PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("variable", "files", "expected"),
    [
        ("", {}, 8),
        ("3", {}, 3),
        ("3,2", {}, 3),
        ("64", {}, 8),
        ("0", {"cpu.max": "max 100000"}, 8),
        ("many", {"cpu.max": "250000 100000"}, 3),
        ("4", {"cpu.max": "10000 100000"}, 1),
        ("", {"cpu.max": "6400000 100000"}, 8),
        ("", {V1_QUOTA: -1, V1_PERIOD: 100_000}, 8),
        ("", {V1_QUOTA: 200_000, V1_PERIOD: 100_000}, 2),
    ],
)
def test_the_default_is_the_least_of_affinity_variable_and_quota(
    monkeypatch, tmp_path, variable, files, expected
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(threads, "_CGROUP", fake_cgroup(tmp_path, files))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert threads.usable_cores() == expected
