"""Two gloo ranks on loopback, against one process."""

import json
import os
import socket
import subprocess
import sys

import pytest
import ranks_worker
import torch
from conftest import TASKS, records_for, write_jsonl
from safetensors import safe_open
from safetensors.torch import load_file

import foretell

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def on_two_nodes(*arguments):
    """Return what each node printed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={rank}", *map(str, arguments)],
            stdout=subprocess.PIPE,
            env=environment,
        )
        for rank in range(2)
    ]
    try:
        printed = [node.communicate(timeout=240)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    return printed


@pytest.fixture(scope="module")
def runs(tmp_path_factory, publish, encoders):
    # Nine examples in batches of four leave one for the last batch, and so a rank with none.
    shared = {"base": publish("llama", tie_word_embeddings=False).folder, "batch_size": 4}
    shared |= {"epochs": 3, "lr": 1e-5, "micro_batch_tokens": 24}
    runs = {
        task: {"task": task, "data": records_for(task, 9), "valid": records_for(task, 5, 1)}
        | shared
        for task in TASKS
    }
    # Not regress: its probe fits nine rows so closely that the first gradients cancel to near zero.
    runs["frozen"] = runs["classify"] | {"base": encoders["bert"].folder, "freeze": 1}
    runs["classify"] |= {"unfreeze": True, "class_weights": "balanced"}
    runs["choose"] |= {"lm_weight": 0.5}
    runs["tied"] = runs["lm"] | {"base": publish("llama", tie_word_embeddings=True).folder}
    runs["encoder"] = runs["tag"] | {"base": encoders["mpnet"].folder}
    runs["timed"] = runs["regress"] | {"epochs": None, "time": "0.3s"}
    runs["rehearsed"] = {"task": "regress", "base": encoders["bert"].folder, "epochs": 1}
    runs["rehearsed"]["data"] = records_for("regress", 240)
    runs["stopped"] = runs["tag"]
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "runs.json").write_text(json.dumps(runs), encoding="utf-8")
    on_two_nodes(ranks_worker.__file__, folder)
    return folder, runs


def summary_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()[""])


# One thread, as each rank has: where a probe's solver stops depends on how its sums are rounded.
@pytest.mark.parametrize("task", [*TASKS, "tied", "encoder", "frozen"])
def test_two_ranks_give_one_processs_gradients_and_metrics(runs, tmp_path, task):
    folder, options = runs
    summary, gradients = ranks_worker.train(tmp_path, options[task])
    assert summary["steps"] == 9
    for rank in 0, 1:
        path = folder / f"{task}.{rank}"
        torch.testing.assert_close(load_file(path), gradients, atol=1e-5, rtol=1e-5)
        assert summary_of(path)["valid"]["examples"] == 5
        assert summary_of(path)["valid"]["loss"] == pytest.approx(summary["valid"]["loss"], 1e-4)


def test_ranks_agree_when_time_is_up(runs):
    first, second = (summary_of(runs[0] / f"timed.{rank}") for rank in (0, 1))
    assert first == second
    assert first["seconds"] >= 0.3


def test_no_thread_of_the_group_is_left_to_abort_python_as_it_exits(runs):
    for rank in 0, 1:
        during, after = json.loads((runs[0] / f"threads.{rank}").read_bytes())
        assert "gloo" in during
        assert "gloo" not in after


def test_ranks_rehearse_together_and_get_one_processs_figures(runs, tmp_path):
    folder, options = runs
    alone = foretell.train(out=tmp_path, **options["rehearsed"]).summary
    assert alone["valid_of"]["weights"] == "rehearsal"
    for rank in 0, 1:
        metrics = summary_of(folder / f"rehearsed.{rank}")["valid"]
        assert metrics["loss"] == pytest.approx(alone["valid"]["loss"], rel=0.02)


def test_a_run_that_one_of_two_ranks_stopped_resumes_on_one(runs):
    folder, options = runs
    assert foretell.load(folder / "stopped").summary is None
    foretell.train(out=folder / "stopped", resume=True, **options["stopped"])
    resumed, whole = (load_file(folder / name / "model.safetensors") for name in ("stopped", "tag"))
    torch.testing.assert_close(resumed, whole, atol=1e-6, rtol=0)


def test_the_command_runs_on_two_nodes_and_only_the_first_prints(tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", records_for("lm", 30))
    train = "train", "lm", data, "--out", tmp_path / "run", "--steps", 3, "--device", "cpu"
    first, second = on_two_nodes("-m", "foretell", *train, "--json")
    assert json.loads(first) == foretell.load(tmp_path / "run").summary
    assert second == b""
