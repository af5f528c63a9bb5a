"""calibrate: its statistics by simulation, and its threshold on every route out of a run."""

import json
import logging
import random
import re
import shutil
from contextlib import suppress
from dataclasses import asdict

import numpy as np
import pytest
import torch
from conftest import COLOURS, FIXTURES, WORDS, colour_texts, served, write_jsonl
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import foretell
from foretell import InputError
from foretell.analysis.calibration import Traffic, calibrated, lowest_threshold
from foretell.predict.gate import Gate, _logistic, fit_score
from foretell.runs.learned import fingerprint

BASE = str(FIXTURES / "random-bert")


def simulated(count, seed):
    """Return logits, and the chance that each answer is right. Class 0 draws texts of no class."""
    logits = 3 * torch.randn(count, 4, generator=torch.Generator().manual_seed(seed)).double()
    top, classes = logits.softmax(dim=1).max(dim=1)
    return logits.numpy(), (top * torch.where(classes == 0, 0.6, 1)).numpy()


KEYS = np.array([fingerprint(str(number)) for number in range(6000)])


def distinct(logits, right):
    return Traffic(logits, right, KEYS[: len(right)], np.ones(len(right), bool))


def test_the_promise_is_kept_nine_times_in_ten_and_more_is_answered_than_by_probability():
    (traffic, chances), found = simulated(5000, 0), []
    for seed in range(1, 101):
        logits, own = simulated(600, seed)
        right = np.random.default_rng(seed).random(600) < own
        plain = lowest_threshold(Gate(0).scores(logits), right, 0.85, 0.1) or 1
        with suppress(InputError):
            gate = calibrated(distinct(logits, right), 0.85).gate
            answered, by_probability = (
                rule.scores(traffic) >= rule.threshold for rule in (gate, Gate(plain))
            )
            found.append([chances[answered].mean(), (answered.sum() - by_probability.sum()) / 5000])
    accuracies, gains = np.array(found).T
    assert len(found) >= 95 and (accuracies < 0.85).sum() <= 10
    assert accuracies.mean() < 0.9  # it does not keep the promise by answering little
    assert gains.mean() > 0.1


def share_kept(draw_sample, logits, chances, frequencies, abstains=()):
    """Calibrate on 40 samples for 0.85. Return how many promises were made, and how many kept."""
    kept = []
    for seed in range(40):
        with suppress(InputError):
            gate = calibrated(draw_sample(np.random.default_rng(seed)), 0.85, abstains).gate
            answered = gate.scores(logits) >= gate.threshold
            answered &= ~np.isin(logits.argmax(axis=1), abstains)
            kept.append(np.average(chances[answered], weights=frequencies[answered]) >= 0.85)
    return len(kept), sum(kept)


@pytest.mark.parametrize("copies", ["common texts", "a common mistake", "bursts", "pasted again"])
def test_the_promise_is_kept_nine_times_in_ten_with_copies(copies):
    """A text is always right or always wrong, as with a real model."""
    logits, chances = simulated(6000, 0)
    right, frequencies = np.random.default_rng(0).random(6000) < chances, np.ones(6000)
    if copies == "common texts":
        frequencies = 1 / np.arange(10, 6010)
    if copies == "a common mistake":  # 8% of the traffic, and answered with some confidence
        frequencies[np.flatnonzero(~right & (abs(chances - 0.85) < 0.02))[0]] = 520

    def draw_sample(random):
        texts = random.choice(6000, 600, p=frequencies / frequencies.sum())
        times = {"bursts": random.geometric(0.3, 600), "pasted again": 5}.get(copies, 1)
        rows = texts.repeat(times)
        return Traffic(logits[rows], right[rows], KEYS[rows], np.ones(len(rows), bool))

    made, kept = share_kept(draw_sample, logits, right, frequencies)
    assert made >= 30 and kept >= 0.9 * made


def test_the_promise_is_kept_nine_times_in_ten_with_a_class_for_no_class():
    """That class is common, sure and right, so it would carry the others."""
    logits, _ = simulated(6000, 0)
    logits[:3000, 3] += 20
    chances = np.where(logits.argmax(axis=1) == 3, 1, 0.95 * Gate(0).scores(logits))

    def draw_sample(random):
        rows = random.choice(6000, 1200, replace=False)
        return distinct(logits[rows], random.random(1200) < chances[rows])

    made, kept = share_kept(draw_sample, logits, chances, np.ones(6000), abstains=[3])
    assert made >= 30 and kept >= 0.9 * made


def test_copies_share_a_fold_and_add_no_evidence():
    logits, chances = simulated(400, 1)
    once = distinct(logits, np.random.default_rng(0).random(400) < chances)
    rows = np.random.default_rng(0).permutation(np.arange(400).repeat(5))
    repeated = Traffic(*(array[rows] for array in once))
    scores, scores_of_copies = (fit_score(*each[:3]).out_of_fold for each in (once, repeated))
    assert scores_of_copies == pytest.approx(scores[rows])
    first, second = calibrated(once, 0.8), calibrated(repeated, 0.8)
    assert second.gate.threshold == first.gate.threshold
    assert second.accuracy_bound == pytest.approx(first.accuracy_bound)


def test_learned_rows_can_break_a_promise_but_not_support_one():
    logits, is_new = np.tile([5.0, 0.0], (500, 1)), np.arange(500) < 100
    assert calibrated(Traffic(logits, is_new | True, KEYS[:500], is_new), 0.9).gate.threshold == 0
    for wrong in slice(0, 15), slice(100, 190):
        right = np.ones(500, bool)
        right[wrong] = False
        with pytest.raises(InputError, match="no threshold reaches"):
            calibrated(Traffic(logits, right, KEYS[:500], is_new), 0.9)


def test_a_score_for_2000_classes_is_small_and_reads_the_columns_that_it_was_fitted_on():
    random, classes = np.random.default_rng(0), np.arange(1200) % 200 * 10
    logits, right = random.normal(size=(1200, 2000)), random.random(1200) < 0.7
    logits[np.arange(1200), classes] += 12
    logits[np.arange(1200), classes + 1] += np.where(right, 0, 9)  # a mistake has a close rival
    weights, columns, _ = fit_score(logits, right, KEYS[:1200])
    gate = Gate(0.5, weights, 0.9, columns)
    assert len(json.dumps(asdict(gate), indent=2)) < 1e6
    centred = logits[0] - logits[0].mean()
    top, others = centred[0], centred[1:]
    evidence = [1, top - special.logsumexp(others), top]
    evidence += list(centred[columns[0]] / np.linalg.norm(centred))
    assert gate.scores(logits)[0] == pytest.approx(special.expit(np.dot(evidence, weights[0])))
    assert ((gate.scores(logits) >= 0.5) == right).mean() > 0.95


def test_the_threshold_and_the_bound_are_those_of_exact_binomial_tests():
    scores, right = np.linspace(0.999, 0.801, 500), np.ones(500, bool)
    right[3] = right[50::50] = right[300::3] = False  # the first would fail a test of few rows
    tests = (stats.binom.cdf(int((~right[:count]).sum()), count, 0.1) for count in range(200, 501))
    count = 199 + next(index for index, p in enumerate(tests) if p > 0.05)
    threshold = lowest_threshold(scores, right, 0.9, 0.05)
    assert count > 300 and threshold - 1.01e-4 < scores[count] < threshold
    hits, alike = int(right[:count].sum()), np.tile([5.0, 0.0], (count, 1))
    bound = calibrated(distinct(alike, right[:count]), 0.8).accuracy_bound
    assert bound == pytest.approx(stats.beta.ppf(0.05, hits, count - hits + 1))


def test_a_rows_score_is_that_of_a_fit_without_it():
    logits, chances = simulated(120, 1)
    right, folds = np.random.default_rng(0).random(120) < chances, np.arange(120) % 10
    weights, left_out = _logistic(logits, right, np.zeros(120), 0.5, folds, np.ones(120))
    reference = LogisticRegression(C=2, fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    assert weights.tolist() == pytest.approx(reference.fit(logits, right).coef_[0], abs=1e-3)
    for row in range(0, 120, 31):
        kept = folds != row % 10
        reference.fit(logits[kept], right[kept])
        assert left_out[row] == pytest.approx(reference.decision_function(logits)[row], abs=0.01)


def test_a_class_with_two_texts_stores_nothing_of_them():
    logits = simulated(6, 0)[0] + 99 * np.eye(4)[[0, 0, 1, 1, 1, 1]]
    rows = [*range(6), 0, 0]  # a copy is no further text
    weights = np.array(fit_score(logits[rows], np.array(rows) % 2 == 0, KEYS[rows]).weights)
    assert weights[:, 3:].any(axis=1).tolist() == [False, True, False, False]


def traffic(count, seed):
    """A third of the texts have no colour, and so no class."""
    draw = random.Random(seed)
    others = [
        {"text": " ".join(draw.choices(WORDS, k=6)), "label": "none"} for _ in range(count // 3)
    ]
    return colour_texts(count - len(others), seed) + others


KNOWN, NEW = traffic(300, 1), traffic(500, 2)
TEXTS = [row["text"] for row in NEW]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    foretell.train("classify", colour_texts(90), base=BASE, depth=1, steps=40, lr=5e-3, out=folder)
    return folder


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    folder = shutil.copytree(trained, tmp_path_factory.mktemp("calibrated") / "run")
    result = foretell.calibrate(folder, KNOWN, target=0.85, none_label="none")
    assert result["score"] == "fitted"
    return folder


def labels(answers):
    return [answer["label"] for answer in answers]


@pytest.mark.parametrize("weights", ["fitted", "none", "some columns"])
def test_every_route_makes_the_same_decisions(run, tmp_path, monkeypatch, command, weights):
    # PyTorch keeps a slow record of tracing if anything listens, as pytest does.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
    model = foretell.load(run)
    if weights != "fitted":
        gate = model._checkpoint.task_settings["calibration"]
        if weights == "none":
            gate |= {"weights": [], "threshold": 0.9}
        else:
            gate |= {"weights": [[-1, 1, 0, 0.5, -0.3]] * 3, "threshold": 0.3, "abstains": [1]}
            gate |= {"columns": [[0, 2], [0, 1], [1, 2]]}
        model.save(run := tmp_path / "run")
    ours = model.predict(TEXTS)
    model.export(tmp_path / "onnx", format="onnx")
    model.export(tmp_path / "transformers")
    routes = [
        foretell.load(tmp_path / "onnx").predict(TEXTS),
        served(monkeypatch, tmp_path / "onnx", TEXTS),
        served(monkeypatch, run, TEXTS),
        command("predict", run, write_jsonl(tmp_path / "new.jsonl", NEW), "--json").json,
        foretell.load(tmp_path / "transformers").predict(TEXTS),
    ]
    assert 50 < labels(ours).count(None) < 450
    for theirs in routes:
        assert labels(theirs) == labels(ours)
        assert [answer["score"] for answer in theirs] == pytest.approx(
            [answer["score"] for answer in ours], abs=1e-4
        )
    assert "cannot apply" in " ".join((tmp_path / "transformers/README.md").read_text().split())


def test_a_given_threshold_is_on_the_probability(run, trained, monkeypatch):
    model, plain = foretell.load(run), foretell.load(trained)
    for threshold in 0, 0.9:
        expected = plain.predict(texts := TEXTS[::10], threshold=threshold)
        assert model.predict(texts, threshold=threshold) == expected
        assert labels(served(monkeypatch, run, texts, threshold=threshold)) == labels(expected)
        metrics = model.evaluate(NEW[::10], none_label="none", threshold=threshold)
        assert metrics["answered"] == pytest.approx(1 - labels(expected).count(None) / 50)
    assert model.predict(["", "red"])[0] == {"label": None, "score": None, "probabilities": {}}


def test_eval_counts_the_decisions_of_predict(run, trained, command, tmp_path):
    model, wanted = foretell.load(run), np.array(labels(NEW))
    given = np.array([label or "none" for label in labels(model.predict(TEXTS))])
    data, page = write_jsonl(tmp_path / "new.jsonl", NEW), tmp_path / "page.html"
    asked = "eval", run, data, "--none-label", "none", "--group-by", "label"
    metrics, right = command(*asked, "--report", page, "--json").json, given == wanted
    assert metrics["accuracy"] == pytest.approx(right.mean())
    assert metrics["answered"] == pytest.approx((given != "none").mean())
    assert metrics["answered_accuracy"] == pytest.approx(right[given != "none"].mean())
    assert metrics["routed"] == pytest.approx(right[wanted != "none"].mean())
    interval = stats.binomtest(right[given != "none"].sum(), (given != "none").sum())
    assert metrics["answered_accuracy_interval"] == pytest.approx(
        interval.proportion_ci(0.95, "wilson")
    )
    assert "answered accuracy" in command(*asked).out and "answered accuracy" in page.read_text()
    # Where every row has a class, accuracy is that of the likeliest class, as before calibrating.
    plain, rows = foretell.load(trained), NEW[:300]
    assert model.evaluate(rows)["accuracy"] == plain.evaluate(rows)["accuracy"]
    assert plain.evaluate(NEW, none_label="none")["classes"]["none"]["recall"] == 0
    with pytest.raises(InputError, match="take it as `none_label`"):
        plain.evaluate(NEW)


def test_compare_counts_the_best_guess_unless_a_label_means_no_class(run, trained):
    rows = NEW[:300]  # each has a class
    rows += [row | {"label": "red"} for row in NEW[-60:]]  # with no colour, so that it abstains
    plain, gated = foretell.compare(rows, trained, run)["models"]
    assert gated["accuracy"] == plain["accuracy"]
    assert "unanswered" not in plain and "unanswered" not in gated

    rows += NEW[-90:-60]
    result = foretell.compare(rows, trained, run, none_label="none")
    taught = {row["text"] for row in colour_texts(90) + KNOWN}
    unseen = [row for row in rows if row["text"] not in taught]
    given = labels(foretell.load(run).predict([row["text"] for row in unseen]))
    silent = sum(a is None and row["label"] != "none" for a, row in zip(given, unseen, strict=True))
    plain, gated = result["models"]
    assert result["unseen_examples"] == len(unseen)
    assert gated["unanswered"] == silent > 0 and "unanswered" not in plain


@pytest.mark.parametrize("none", ["", "NULL", "-1"])
def test_the_label_of_no_class_may_look_like_a_gap(trained, none):
    rows = [row | {"label": row["label"].replace("none", none)} for row in NEW[::10]]
    metrics = foretell.load(trained).evaluate(rows, none_label=none, skip_unlabelled=True)
    assert (metrics["examples"], metrics["classes"][none]["support"]) == (50, 16)


def test_rename_applies_to_the_data_and_to_the_model(trained):
    model, rows = foretell.load(trained), NEW[:60]
    plain = model.evaluate(rows)
    mixed = [row | {"label": "ruby"} if row["label"] == "red" else row for row in rows[:30]] + rows[
        30:
    ]
    metrics = model.evaluate(mixed, rename=["red=ruby"])
    assert metrics["classes"]["ruby"] == plain["classes"]["red"]
    assert metrics["loss"] == plain["loss"]
    joined = model.evaluate(rows, rename=dict.fromkeys(COLOURS[:3], "colour"))
    assert joined["accuracy"] == 1 and joined["loss"] == pytest.approx(0, abs=1e-9)
    with pytest.raises(InputError, match="OLD=NEW"):
        model.evaluate(rows, rename=["red"])


def test_the_command_uses_each_new_row_and_leaves_the_weights_alone(trained, command, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    before = {file.name: file.stat().st_mtime_ns for file in run.iterdir()}
    rows = [
        row | {"text": f"{row['text']} {WORDS[index % 17]} {WORDS[index // 17]} a"}
        for index, row in enumerate(KNOWN[20:])
    ]
    copies = [row | {"text": row["text"].upper()} for row in rows[:7]]
    data = write_jsonl(tmp_path / "rows.jsonl", rows + copies + colour_texts(5))
    asked = "calibrate", run, data, "--target", 0.8, "--none-label", "none"
    result = command(*asked, "--json").json
    assert (result["examples"], result["data_changes"]) == (287, {"rows_left_out": 5})
    assert result["different_texts"] == 280
    assert 0.8 <= result["accuracy_bound"] < result["answered_accuracy"]
    rewritten = {
        file.name for file in run.iterdir() if file.stat().st_mtime_ns != before[file.name]
    }
    assert rewritten == {"foretell.json", "learned.safetensors"}
    again = command(*asked)
    assert f"threshold of {result['threshold']:g} " in again.out and "at least 80%" in again.out
    assert "5 rows that the model has learned" in again.err


@pytest.mark.filterwarnings("ignore:Leaving out")
def test_a_refusal_says_what_would_do_and_changes_nothing(run, tmp_path):
    model = foretell.load(run := shutil.copytree(run, tmp_path / "run"))
    before, answers = (run / "foretell.json").read_bytes(), model.predict(TEXTS)
    sure = sorted(
        NEW[:300], key=lambda row: -answers[NEW.index(row)]["probabilities"][row["label"]]
    )
    sure = [
        row for row in {row["text"]: row for row in sure}.values() if len(row["text"].split()) > 3
    ]
    with pytest.raises(InputError, match="at least 29 different texts .* has 28"):
        model.calibrate(sure[:28], target=0.9)
    noisy = [row | {"label": "none"} if index % 4 == 0 else row for index, row in enumerate(KNOWN)]
    with pytest.raises(InputError, match="They support target=") as refusal:
        model.calibrate(noisy, none_label="none")
    assert (run / "foretell.json").read_bytes() == before
    reachable = float(re.search(r"target=(0\.\d+)", str(refusal.value))[1])
    assert model.calibrate(noisy, none_label="none", target=reachable)["target"] == reachable
    with pytest.warns(match="Every text will be answered"):
        assert model.calibrate(sure[:29], target=0.9)["threshold"] == 0
    assert None not in labels(model.predict(TEXTS) + foretell.load(run).predict(TEXTS))


@pytest.mark.filterwarnings("ignore:Leaving out")
def test_training_anew_starts_with_no_threshold(run, tmp_path):
    model = foretell.train("classify", colour_texts(90), base=run, steps=1)
    assert "score" not in model.predict(["red"])[0]
    model.calibrate(KNOWN, target=0.6, none_label="none")
    model.save(tmp_path / "run")
    stale = foretell.load(tmp_path / "run")
    assert stale.predict(TEXTS) == model.predict(TEXTS) and "score" in stale.predict(["red"])[0]
    foretell.train(
        "classify", colour_texts(9), base=BASE, steps=1, out=tmp_path / "run", overwrite=True
    )
    with pytest.raises(InputError, match="overwritten"):
        stale.calibrate(KNOWN, target=0.6, none_label="none")


def test_suggest_still_guesses(run, tmp_path):
    foretell.suggest(run, TEXTS[-60:], count=20, out=(out := tmp_path / "next.jsonl"))
    assert all(json.loads(line)["suggested_label"] for line in out.read_text().splitlines())


@pytest.mark.filterwarnings("ignore:Leaving out", "ignore:.* tokens, so they")
@pytest.mark.parametrize("name", ["format-1/classify", "format-2/chosen-encoder"])
def test_a_run_of_an_earlier_format_can_be_calibrated(name, command, tmp_path):
    model = foretell.load(run := shutil.copytree(FIXTURES / name, tmp_path / "run"))
    before = model.predict(TEXTS[:200])
    rows = [
        {"text": text, "label": answer["label"]}
        for text, answer in zip(TEXTS, before, strict=False)
    ]
    with pytest.raises(InputError, match="not known which rows .* new_rows=True"):
        model.calibrate(rows)
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    assert "add --new-rows" in " ".join(command("calibrate", run, data).err.split())
    assert command("calibrate", run, data, "--new-rows").status == 0
    assert command("calibrate", run, data).status == 2  # its training rows are still unknown
    assert command("eval", run, data, "--json").json["learned_rows"] is None
    assert foretell.load(run).predict(TEXTS[:200], threshold=0) == before
    assert "score" in foretell.load(run).predict(["red"])[0]


def test_a_run_with_no_record_of_its_rows_still_knows_its_training_file(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("learned.*"))
    stored = json.loads((run / "foretell.json").read_bytes())
    stored["origin"]["decisions"]["copies_together"] = False
    (run / "foretell.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="trained on these rows"):
        foretell.calibrate(run, colour_texts(90), new_rows=True)


def test_several_labels_take_a_threshold_and_new_names():
    model = foretell.load(FIXTURES / "format-2/several-labels")
    first, second, *_ = names = list(model.predict(["red"])[0]["probabilities"])
    rows = [{"text": "red", "label": [*names[1:], "new"]}]
    assert model.evaluate(rows, rename={first: "new"}, threshold=0)["exact_match"] == 1
    assert model.evaluate(rows, rename={first: "new"}, threshold=1)["micro_f1"] == 0
    with pytest.raises(InputError, match="cannot join"):
        model.evaluate(rows, rename={first: second})


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("format-1/regress", "a classifier or a tagger"),
        ("format-1/choose", "a classifier or a tagger"),
        ("format-2/unfinished-probe", "--resume"),
        ("random-bert", "no run folder"),
    ],
)
def test_other_models_are_refused(name, cause, command, tmp_path):
    result = command("calibrate", FIXTURES / name, write_jsonl(tmp_path / "rows.jsonl", KNOWN))
    assert result.status == 2 and cause in result.err
