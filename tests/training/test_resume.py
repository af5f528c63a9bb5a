"""A run survives being stopped, killed, or run out of space."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import fields
from pathlib import Path

import pytest
import safetensors.torch
import torch
from conftest import TASKS, prose, records_for, write_jsonl

import foretell
from foretell.nn.config import Config
from foretell.runs import atomic, schema
from foretell.runs.description import without_quotes
from foretell.tokens.template import Template
from foretell.training.history import History, Position, Stopwatch
from foretell.training.optimisers import Optimiser
from foretell.training.plan import Budget, Plan

SMALL = {"base": "scratch", "layers": 1, "width": 32, "dropout": 0.1, "batch_size": 4}
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

# One import of PyTorch serves every attempt. A timer kills each, unless a save gets there first.
KILLER = """
import json, os, random, signal, sys, threading
import torch._dynamo
import foretell, foretell.api
from foretell.training import saving

options, draw, kills = json.loads(sys.argv[1]), random.Random(0), []
torch.set_num_threads(1)  # a forked process has no thread pool
die = lambda: os.kill(os.getpid(), signal.SIGKILL)

def doom(call):
    def replaced(*arguments):
        if draw.random() < 0.03:
            die()
        return call(*arguments)
    return replaced

def offer(saver, state, offer=saving.Saver.save_if_due, steps=iter(range(10**6))):
    if next(steps) == 4:
        threading.Timer(draw.uniform(0, 0.03), die).start()
    offer(saver, state)

while len(kills) < 20:
    draw.seed(len(kills))
    if not (child := os.fork()):
        saving.Saver.save_if_due, os.fsync, os.replace = offer, doom(os.fsync), doom(os.replace)
        foretell.train(**options, out="killed", resume=True, save_every=2)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    names = os.listdir("killed")
    kills.append([name for name in names if name.startswith(".writ")])
    if "foretell.json" in names or ".written" in names:
        assert foretell.load("killed").score("the cat").log_prob < 0
    else:
        assert not any(".written" in each for each in kills)
reached = json.load(open("killed/resume.json"))["histories"][0]["position"][0]
foretell.train(**options, out="killed", resume=True)
foretell.train(**options, out="whole")
print(json.dumps({"kills": kills, "reached": reached}))
"""


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def losses(folder):
    log = map(json.loads, (folder / "metrics.jsonl").read_bytes().splitlines())
    return [{name: value for name, value in entry.items() if name != "seconds"} for entry in log]


def interrupt(_):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture
def stopped(tmp_path, before_step):
    """The keywords of a run that was stopped halfway."""
    options = {"task": "lm", "data": [prose(300)], "out": tmp_path / "run", "steps": 8, **SMALL}
    before_step(4, interrupt)
    with pytest.raises(KeyboardInterrupt):
        foretell.train(**options)
    return options


@posix
def test_twenty_kills_change_no_bit_of_the_result(tmp_path):
    options = {"task": "lm", "data": [prose(2000)], "steps": 300, "context": 16, **SMALL}
    arguments = [sys.executable, "-c", KILLER, json.dumps(options)]
    result = json.loads(subprocess.check_output(arguments, cwd=tmp_path))
    assert all(state in result["kills"] for state in ([".writing"], [".written"]))
    assert result["reached"] > 10
    assert weights(tmp_path / "killed") == weights(tmp_path / "whole")
    assert losses(tmp_path / "killed") == losses(tmp_path / "whole")
    assert sorted(os.listdir(tmp_path / "killed")) == sorted(os.listdir(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("task", "stop"), [*((task, 9) for task in TASKS), ("ulmfit", 3), ("ulmfit", 9)]
)
def test_a_stopped_run_of_any_task_ends_the_same(tmp_path, before_step, published, task, stop):
    options = {"steps": 18, **SMALL}
    if task == "ulmfit":
        base = published["gpt2"].folder
        task, options = "classify", {"base": base, "recipe": task, "steps": 12, "dropout": 0.1}
    data = records_for(task, 27)
    foretell.train(task, data, out=tmp_path / "whole", **options)
    before_step(stop, interrupt)
    with pytest.raises(KeyboardInterrupt, match="--resume"):
        foretell.train(task, data, out=tmp_path / "parts", **options)
    assert foretell.load(tmp_path / "parts").summary is None
    foretell.train(task, data, out=tmp_path / "parts", resume=True, **options)
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    assert losses(tmp_path / "parts") == losses(tmp_path / "whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_says_how_to_go_on(command, tmp_path, before_step, number):
    data = write_jsonl(tmp_path / "a.jsonl", records_for("lm", 30))
    train = "train", "lm", data, "--out", tmp_path / "run", "--steps", 5, "--json"
    handler = signal.getsignal(number)
    before_step(2, lambda _: signal.raise_signal(number))
    result = command(*train)
    assert result.status == 128 + number
    assert "To go on, run the same command with --resume" in result.err
    assert signal.getsignal(number) is handler
    summary = command(*train, "--resume").json
    assert summary["steps"] == 5
    again = command(*train, "--resume")
    assert again.json == summary
    assert "already finished" in again.err


def test_the_time_that_was_used_stays_used(tmp_path, before_step):
    options = {"task": "lm", "data": [prose(3000)], "out": tmp_path, "time": "1h", **SMALL}
    before_step(2, interrupt)
    with pytest.raises(KeyboardInterrupt):
        foretell.train(**options)
    state = json.loads((tmp_path / "resume.json").read_bytes())
    assert state["histories"][0]["position"][2] > 0
    state["histories"][0]["position"][2] = 3600 - 1e-4
    (tmp_path / "resume.json").write_text(json.dumps(state), encoding="utf-8")
    assert foretell.train(**options, resume=True).summary["steps"] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 9}, "`steps` was 8 and is now 9"),
        ({"lr": 0.1}, "`lr` was not given and is now 0.1"),
        ({"task": "tag"}, "the task was lm and is now tag"),
        ({"data": [prose(300, seed=1)]}, "the training data has changed"),
        ({"valid": ["the cat"]}, "the validation data has changed"),
        ({"resume": False}, "already holds a run"),
    ],
)
def test_resuming_with_anything_else_names_the_difference(stopped, change, message):
    before = weights(stopped["out"])
    with pytest.raises(foretell.InputError, match=message):
        foretell.train(**stopped | {"resume": True} | change)
    assert weights(stopped["out"]) == before


@pytest.mark.parametrize(
    "name", ["foretell.json", "model.safetensors", "resume.json", "resume.safetensors"]
)
def test_a_truncated_file_is_named(stopped, name):
    path = stopped["out"] / name
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(foretell.InputError, match=f"{name} is truncated or corrupt"):
        foretell.train(**stopped, resume=True)


@pytest.mark.parametrize("task", TASKS)
def test_resuming_needs_neither_the_base_nor_the_defaults_of_the_start(
    tmp_path, before_step, publish, monkeypatch, task
):
    base = publish("llama", num_hidden_layers=12).folder
    options = {"task": task, "data": records_for(task, 20), "base": base, "epochs": 4}
    options |= {"batch_size": 4} if task == "lm" else {}
    foretell.train(**options, out=tmp_path / "whole")
    before_step(4, interrupt)
    with pytest.raises(KeyboardInterrupt):
        foretell.train(**options, out=tmp_path / "parts")
    shutil.rmtree(base)
    monkeypatch.setattr("foretell.tasks.fine_tuning._DEEP", 100)  # another depth, and no freezing
    monkeypatch.setattr("foretell.tasks.next_token.WINDOW", 4)
    foretell.train(**options, out=tmp_path / "parts", resume=True)
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")


@pytest.mark.parametrize("task", TASKS[1:])
def test_a_stopped_run_on_an_encoder_ends_the_same(tmp_path, before_step, encoders, task):
    options = {"task": task, "data": records_for(task, 40), "base": encoders["mpnet"].folder}
    options |= {"steps": 9, "freeze": 1}
    whole = foretell.train(**options, out=tmp_path / "whole")
    before_step(4, interrupt)
    with pytest.raises(KeyboardInterrupt):
        foretell.train(**options, out=tmp_path / "parts")
    parts = foretell.train(**options, out=tmp_path / "parts", resume=True)
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    assert without_quotes(parts.summary["valid"]) == without_quotes(whole.summary["valid"])


def test_the_schema_names_every_field_that_a_run_stores():
    stored = {Config: schema.TRANSFORMER, Plan: schema.PLAN, Budget: schema.BUDGET}
    stored |= {History: schema.HISTORY, Template: schema.TEMPLATE}
    for kind, names in stored.items():
        assert {field.name for field in fields(kind)} == set(names.attributes.values())


def test_two_runs_cannot_share_a_folder(tmp_path):
    with atomic.claimed(tmp_path), pytest.raises(foretell.InputError, match="Another run"):
        foretell.train("lm", [prose(300)], out=tmp_path, steps=1, overwrite=True)


def test_overwrite_keeps_the_old_run_until_the_new_one_is_saved(stopped):
    out = stopped["out"]
    (out / "notes.txt").write_text("mine", encoding="utf-8")
    before = weights(out)
    with pytest.raises(foretell.InputError, match="diverged"):
        foretell.train(**stopped | {"lr": 1e30, "overwrite": True})
    assert weights(out) == before
    foretell.train(**stopped | {"width": 16, "overwrite": True})
    assert weights(out) != before
    assert {path.stem for path in out.iterdir()} == set(
        "foretell model learned tokenizer metrics report notes".split()
    )


def test_a_stop_before_the_first_step_leaves_the_old_run(stopped, monkeypatch):
    before, clip = weights(stopped["out"]), Optimiser.clip
    monkeypatch.setattr(
        Optimiser, "clip", lambda optimiser: interrupt(optimiser) or clip(optimiser)
    )
    with pytest.raises(KeyboardInterrupt, match="before the first step"):
        foretell.train(**stopped, overwrite=True)
    assert weights(stopped["out"]) == before


def test_sleep_does_not_use_up_the_time(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([0, 3, 9000]).__next__)
    stopwatch = Stopwatch()
    assert [stopwatch.lap(Position(5, 0, 10)) for _ in range(2)] == [3, 2]


def test_divergence_leaves_the_last_good_checkpoint(tmp_path, before_step):
    before_step(6, lambda optimiser: optimiser.weights[0].data.fill_(torch.nan))
    with pytest.raises(foretell.InputError, match="diverged at step 7.*lower `lr`"):
        foretell.train("lm", [prose(300)], out=tmp_path, steps=20, save_every=1, **SMALL)
    assert -100 < foretell.load(tmp_path).score("the cat").log_prob < 0


def test_a_full_disk_is_named_and_the_checkpoint_stays(stopped, monkeypatch):
    def fill_up(_, path, metadata):
        Path(path).write_bytes(random.randbytes(9))
        raise safetensors.SafetensorError(f"I/O error: {os.strerror(errno.ENOSPC)} (os error 28)")

    before = {path: path.read_bytes() for path in stopped["out"].iterdir()}
    monkeypatch.setattr(safetensors.torch, "save_file", fill_up)
    with pytest.raises(foretell.InputError, match="disk is full"):
        foretell.train(**stopped, resume=True)
    assert {path: path.read_bytes() for path in stopped["out"].iterdir()} == before


def test_running_out_of_memory_names_the_setting(tmp_path, before_step):
    before_step(1, lambda _: torch.empty(2**58))
    with pytest.raises(foretell.InputError, match="Out of memory. Lower `micro_batch_tokens`"):
        foretell.train("lm", [prose(300)], out=tmp_path, steps=2)
