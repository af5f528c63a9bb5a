"""--time covers validation. The clock here counts the tokens that pass through the layers."""

import signal
import time

import pytest
from conftest import records_for, write_jsonl

import foretell
from foretell.nn.transformer import Transformer

SECONDS = 20


@pytest.fixture
def clock(monkeypatch):
    now, run = [0.0], Transformer.run

    def timed(transformer, layers, hidden, *arguments, **keywords):
        now[0] += len(layers) * len(hidden) / 1000
        return run(transformer, layers, hidden, *arguments, **keywords)

    monkeypatch.setattr(Transformer, "run", timed)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return now


@pytest.mark.parametrize(
    ("task", "family"), [("classify", "bert"), ("tag", "bert"), ("classify", "llama")]
)
def test_a_large_validation_file_is_sampled_and_every_training_row_is_learned(
    task, family, encoders, published, command, clock, tmp_path
):
    base = (encoders | published)[family].folder
    train = write_jsonl(tmp_path / "train.jsonl", records_for(task, 40))
    valid = write_jsonl(tmp_path / "valid.jsonl", records_for(task, 3000, seed=1))
    flags = "--valid", valid, "--base", base, "--time", f"{SECONDS}s", "--out", tmp_path / "run"
    for start in (
        lambda: command("train", task, train, *flags, "--json").json,
        lambda: foretell.train(task, train, valid=valid, base=base, time=f"{SECONDS}s").summary,
    ):
        clock[0] = 0
        summary = start()
        assert clock[0] <= SECONDS * 1.05
        assert summary["rows_used"] == 40 and summary["epochs"] >= 1
        assert 20 < summary["valid"]["examples"] < summary["valid"]["sampled_from"]
        assert "a random sample of" in summary["validation"]


def test_a_time_that_allows_no_step_bounds_validation_too(encoders, clock):
    rows, valid = records_for("classify", 500), records_for("classify", 3000, seed=1)
    base = encoders["bert"].folder
    summary = foretell.train("classify", rows, valid=valid, base=base, time="10s").summary
    assert (summary["steps"], summary["rows_used"]) == (0, 500) and clock[0] <= 10.5


def test_enough_time_reads_every_validation_row(encoders, clock):
    rows, valid = records_for("classify", 40), records_for("classify", 200, seed=1)
    options = {"valid": valid, "base": encoders["bert"].folder}
    timed, plain = (
        foretell.train("classify", rows, **options, **budget).summary["valid"]
        for budget in ({"time": "60s"}, {"steps": 1})
    )
    assert timed["examples"] == plain["examples"] and "sampled_from" not in timed


def test_a_resumed_run_validates_on_the_same_rows(encoders, clock, before_step, tmp_path):
    rows, valid = records_for("classify", 40), records_for("classify", 3000, seed=1)
    options = {"valid": valid, "base": encoders["bert"].folder, "time": f"{SECONDS}s"}
    whole = foretell.train("classify", rows, **options).summary
    before_step(5, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        foretell.train("classify", rows, out=tmp_path, **options)
    resumed = foretell.train("classify", rows, out=tmp_path, resume=True, **options).summary
    assert resumed["valid"]["examples"] == whole["valid"]["examples"]
