"""A run's own figure, where no row is held out."""

import random

import pytest
import torch
from conftest import COLOURS, colour_texts, write_jsonl
from scipy.stats import binomtest

import foretell
from foretell.checkpoints.loading import load_backbone
from foretell.tasks.text.hold_out_estimate import widened
from foretell.tasks.text.model import TextModel


@pytest.fixture(scope="module")
def base(publish_encoder):
    return publish_encoder("bert", num_hidden_layers=3).folder


@pytest.fixture(scope="module")
def records():
    return list({row["text"]: row for row in colour_texts(260, longest=12)}.values())[:240]


@pytest.fixture
def never_undone(monkeypatch):
    """A tiny random base may lose to its probe, which is then saved."""
    monkeypatch.setattr("foretell.tasks.text.encoder_recipe._has_harmed", lambda *_: False)


@pytest.mark.parametrize("options", [{}, {"lora": 2}, {"dropout": 0.1}], ids=str)
def test_a_rehearsal_leaves_the_saved_model_as_it_would_have_been(
    base, records, monkeypatch, never_undone, options
):
    rehearsed = foretell.train("classify", records, base=base, **options)
    monkeypatch.setattr("foretell.tasks.text.hold_out_estimate._MIN_ROWS", 1000)
    plain = foretell.train("classify", records, base=base, **options)
    assert rehearsed.summary["valid_of"] == {"weights": "rehearsal", "rows": "folds"}
    assert plain.summary["valid_of"]["weights"] == "probe"
    assert [model.summary["valid"]["examples"] for model in (rehearsed, plain)] == [120, 240]
    texts = [row["text"] for row in colour_texts(20, seed=1)]
    assert rehearsed.predict(texts) == plain.predict(texts)


def test_the_figure_follows_what_fine_tuning_gains(base, records):
    options = {"base": base, "lr": 3e-3, "epochs": 6, "freeze": 0}
    model = foretell.train("classify", records, **options)
    true = model.evaluate(colour_texts(400, seed=1, longest=12))["accuracy"]
    of_the_probe = foretell.train("classify", records, base=base, time="0.001s").summary["valid"]
    assert of_the_probe["accuracy_interval"][1] < true
    assert model.summary["valid"]["accuracy"] == pytest.approx(true, abs=0.05)


def test_a_runs_interval_reaches_above_that_of_the_rehearsals_own_rows(base, records):
    noisy = [
        row if index % 12 else row | {"label": COLOURS[0]} for index, row in enumerate(records)
    ]
    model = foretell.train("classify", noisy, base=base, lr=3e-3, epochs=3, freeze=0)
    valid = model.summary["valid"]
    plain = binomtest(round(120 * valid["accuracy"]), 120).proportion_ci(method="wilson")
    low, high = valid["accuracy_interval"]
    assert low == pytest.approx(plain.low) and high > plain.high + 0.001


def test_only_a_gain_over_the_probe_widens_an_interval_and_only_at_its_better_end():
    metrics = {"accuracy": 0.8, "macro_f1": 0.6, "mae": 2.0, "rmse": 3.0, "pearson": None}
    metrics |= {"accuracy_interval": [0.7, 0.9], "macro_f1_interval": [0.5, 0.7]}
    metrics |= {"mae_interval": [1.0, 4.0], "rmse_interval": [2.0, 5.0], "pearson_interval": None}
    found = widened(metrics, {"accuracy": 0.6, "macro_f1": 0.65, "mae": 8.0, "rmse": 6.0})
    assert found == {
        "accuracy_interval": pytest.approx([0.7, 0.95]),
        "macro_f1_interval": [0.5, 0.7],
        "mae_interval": [0.25, 4.0],
        "rmse_interval": [1.0, 5.0],
    }


def test_no_row_is_scored_by_weights_that_learned_it_or_a_copy(base, records, monkeypatch):
    draw, learned, forward = random.Random(0), [], TextModel.forward
    noise = [row | {"label": draw.choice(COLOURS[:2])} for row in records]
    copies = [row | {"text": row["text"].upper()} for row in noise]

    def noting(task, examples):
        learned.extend(example.item.text.lower() for example in examples)
        return forward(task, examples)

    monkeypatch.setattr(TextModel, "forward", noting)
    monkeypatch.setattr("foretell.training.run.MISTAKES", 1000)
    monkeypatch.setattr("foretell.training.run.set_up", lambda *_: learned.append(None))
    model = foretell.train("classify", noise + copies, base=base, lr=3e-3, epochs=3, freeze=0)
    valid = model.summary["valid"]
    assert model.summary["valid_of"]["weights"] == "rehearsal" and valid["examples"] == 120
    in_rehearsal = set(learned[: learned.index(None)])
    assert len(in_rehearsal) >= 120 and len(valid["mistakes"]) > 40
    assert not in_rehearsal & {mistake["text"].lower() for mistake in valid["mistakes"]}


@pytest.mark.parametrize("budget", [{"steps": 30}, {"time": "1m"}], ids=str)
def test_a_limit_on_steps_or_time_has_no_room_for_a_rehearsal(base, records, never_undone, budget):
    summary = foretell.train("classify", records, base=base, **budget).summary
    assert summary["valid_of"]["weights"] == "probe"


def test_where_fine_tuning_is_undone_the_figures_are_the_probes(base, records, command, tmp_path):
    train = "train", "classify", write_jsonl(tmp_path / "a.jsonl", records), "--base", base
    summary = command(*train, "--lr", 3, "--out", tmp_path / "ruined", "--json").json
    assert summary["valid_of"]["weights"] == "saved" and summary["valid"]["examples"] == 240
    before, after = (load_backbone(folder).transformer for folder in (base, tmp_path / "ruined"))
    torch.testing.assert_close(before.state_dict(), after.state_dict(), atol=0, rtol=0)


def test_the_summary_and_the_report_say_whose_figures_they_are(
    base, records, command, never_undone, tmp_path
):
    train = "train", "classify", write_jsonl(tmp_path / "a.jsonl", records), "--base", base
    estimate, method, gap = command(*train, "--out", tmp_path / "run").out.splitlines()[:3]
    assert estimate.startswith("The estimated accuracy is") and "95%" in estimate and not gap
    assert method == (
        "Measured on 120 held-out examples, with a trial model that learned from only half of "
        "the data."
    )
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "of the trial model" in page and "of the rehearsal" not in page
    assert '"mistakes"' not in (tmp_path / "run/foretell.json").read_text(encoding="utf-8")
