"""--time covers validation. The clock here counts the tokens that pass through the layers."""

import signal
import time

import pytest
from conftest import prose, records_for, write_jsonl

import foretell
from foretell.nn.transformer import Transformer
from foretell.tasks.distill.recipe import Teacher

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


def replies(count, seed):
    return [
        {"prompt": prose(3, seed + at), "completion": prose(3, -seed - at)} for at in range(count)
    ]


@pytest.mark.parametrize("layout", ["one text", "lines", "replies"])
def test_a_language_model_is_validated_within_its_time(layout, publish, clock):
    train, valid = [prose(3000)], [prose(30_000, seed=1)]
    if layout == "replies":
        train, valid = replies(100, 1), replies(1000, 1000)
    options = {
        "base": publish("llama", max_position_embeddings=64).folder,
        "lines": layout == "lines",
        "time": f"{SECONDS}s",
    }
    summary = foretell.train("lm", train, valid=valid, batch_size=4, **options).summary
    assert SECONDS / 2 < clock[0] <= SECONDS * 1.05 and summary["seconds"] > SECONDS / 3
    assert summary["valid"]["examples"] < summary["valid"]["sampled_from"]
    assert "a random sample of" in summary["validation"]


def test_a_language_model_with_time_enough_scores_its_whole_validation_text(published, clock):
    options = {"valid": [prose(200, seed=1)], "base": published["llama"].folder, "time": "10s"}
    model = foretell.train("lm", [prose(3000)], **options)
    assert clock[0] <= 10.5
    assert model.evaluate(options["valid"]).items() >= model.summary["valid"].items()


def test_a_student_is_validated_within_its_time(encoders, clock, monkeypatch):
    base, labelled = encoders["bert"].folder, Teacher.outputs
    teacher = foretell.train("classify", records_for("classify", 40), base=base, steps=1)

    def off_the_clock(*arguments):
        before, outputs = clock[0], labelled(*arguments)
        clock[0] = before
        return outputs

    monkeypatch.setattr(Teacher, "outputs", off_the_clock)
    texts, clock[0] = [prose(12, seed) for seed in range(1500)], 0
    summary = foretell.distill(teacher, unlabelled=texts, base=base, time=f"{SECONDS}s").summary
    assert SECONDS / 2 < clock[0] <= SECONDS * 1.1  # the teacher is timed too
    assert summary["valid"]["examples"] < summary["valid"]["sampled_from"]
