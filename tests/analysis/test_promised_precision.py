"""calibrate where a text has several answers: its bound by simulation, and every route of a run."""

import logging
import pickle
import random
import shutil
from contextlib import suppress

import numpy as np
import pytest
from conftest import COLOURS, FIXTURES, WORDS, served, write_jsonl
from scipy import special, stats

import foretell
from foretell import InputError
from foretell.analysis.calibration import RISK, calibrated_precision, lowest_threshold
from foretell.predict.detections import Detections

pytestmark = pytest.mark.filterwarnings("ignore:Leaving out")

TUNING = {"base": str(FIXTURES / "random-bert"), "depth": 1, "steps": 60, "lr": 5e-3}


def simulated(texts, seed, *, sureness=0):
    """Return entities, and the chance that each is right. Those of one text fail together."""
    draw = np.random.default_rng(seed)
    counts = draw.geometric(1 / 5, texts)
    rows = np.arange(texts).repeat(counts)
    odds = (2.2 + 1.5 * draw.normal(size=texts).round(1))[rows]
    right = draw.random(texts)[rows] < special.expit(odds)
    scores = special.expit(odds + sureness)
    return Detections("entities", scores, right, rows, counts), special.expit(odds)


def threshold_for(found, target=0.9, keys=None, is_new=None):
    count = len(found.wanted)
    keys = np.arange(count) if keys is None else keys
    is_new = np.ones(count, bool) if is_new is None else is_new
    return calibrated_precision(found, keys, is_new, target).gate.threshold


def test_the_promise_holds_for_dependent_entities_where_a_binomial_test_fails():
    traffic, chances = simulated(20_000, 0)
    ours, binomial = [], []
    for seed in range(1, 81):
        found, _ = simulated(300, seed)
        binomial.append(lowest_threshold(found.scores, found.right, 0.9, RISK) or 0)
        with suppress(InputError):
            ours.append(threshold_for(found))

    def broken(thresholds):
        return sum(chances[traffic.scores >= least].mean() < 0.9 for least in thresholds if least)

    assert len(ours) >= 60 and broken(ours) <= 8 and broken(binomial) >= 16
    # It does not keep the promise by giving few entities.
    most = (np.sort(chances)[::-1].cumsum() / np.arange(1, len(chances) + 1) >= 0.9).sum()
    assert np.mean([(traffic.scores >= least).sum() for least in ours]) > most / 2


def test_confidences_that_are_too_high_still_get_a_threshold():
    traffic, chances = simulated(20_000, 0, sureness=3)
    least = threshold_for(simulated(1000, 1, sureness=3)[0])
    assert least > 0.9 and chances[traffic.scores >= least].mean() > 0.9


@pytest.mark.parametrize("each", [1, 4])
def test_texts_that_are_all_right_or_all_wrong_get_the_exact_bound_of_so_many_texts(each):
    rows = np.arange(200).repeat(each)
    found = Detections("entities", np.full(len(rows), 0.9), rows >= 9, rows, np.full(200, each))
    bound = calibrated_precision(found, np.arange(200), np.ones(200, bool), 0.9).accuracy_bound
    assert bound == pytest.approx(stats.beta.ppf(RISK, 191, 10))


def with_rows(found, rows):
    """Return the answers of these rows, which may repeat."""
    answers = np.concatenate([np.flatnonzero(found.rows == row) for row in rows])
    owners = np.arange(len(rows)).repeat(found.wanted[rows])
    return Detections(
        "entities", found.scores[answers], found.right[answers], owners, found.wanted[rows]
    )


def test_copies_add_no_evidence_but_a_common_mistake_counts_each_time():
    found, _ = simulated(600, 1)
    least, pasted = threshold_for(found), np.tile(np.arange(600), 3)
    assert threshold_for(with_rows(found, pasted), keys=pasted) == least
    mistake = found.rows[~found.right][found.scores[~found.right].argmax()]
    common = np.append(np.arange(600), [mistake] * 200)
    with pytest.raises(InputError, match="no threshold reaches a precision of 0.9"):
        threshold_for(with_rows(found, common), keys=common)


def test_learned_rows_can_break_a_promise_but_not_support_one():
    rows, is_new = np.arange(500), np.arange(500) < 100
    found = Detections("entities", np.full(500, 0.99), rows >= 0, rows, np.ones(500, int))
    assert threshold_for(found, is_new=is_new) == 0
    for wrong in rows < 15, rows >= 410:
        with pytest.raises(InputError, match="no threshold reaches"):
            threshold_for(found._replace(right=~wrong), is_new=is_new)


def test_a_model_that_finds_nothing_is_refused():
    nothing = np.zeros(0, int)
    with pytest.raises(InputError, match="no threshold reaches"):
        threshold_for(Detections("entities", nothing, nothing > 0, nothing, np.ones(99, int)))


def rows_for(kind, count, seed):
    """Red and green are always marked, and blue only six times in ten."""
    draw, rows = random.Random(seed), []
    for _ in range(count):
        words = draw.sample(WORDS, 3) + draw.sample(COLOURS[:3], draw.randint(1, 2))
        draw.shuffle(words)
        marked = [
            word for word in words if word in COLOURS and (word != "blue" or draw.random() < 0.6)
        ]
        if kind == "labels":
            rows.append({"text": " ".join(words), "label": marked})
        else:
            tags = ("B-colour", "O") if kind == "entities" else ("colour", "other")
            rows.append({"tokens": words, "labels": [tags[word not in marked] for word in words]})
    return rows


def task_of(kind):
    return "classify" if kind == "labels" else "tag"


def given(kind, results):
    """Return each row's answers as a set."""
    if kind == "labels":
        return [set(result["labels"]) for result in results]
    return [
        {pair for pair in enumerate(result["labels"]) if pair[1] not in (None, "O")}
        for result in results
    ]


def precision_and_recall(kind, results, rows):
    true = given(kind, [{"labels": row.get("label", row.get("labels"))} for row in rows])
    found = given(kind, results)
    right = sum(len(ours & wanted) for ours, wanted in zip(found, true, strict=True))
    return right / sum(map(len, found)), right / sum(map(len, true))


def texts_of(rows):
    return [row.get("text") or " ".join(row["tokens"]) for row in rows]


TARGETS = {"entities": 0.95, "labels": 0.95, "tags": 0.98}
KEYS = {
    "entities": ("entity_precision", "entity_recall"),
    "labels": ("precision", "recall"),
    "tags": ("answered_accuracy", None),
}


@pytest.fixture(scope="module", params=list(TARGETS))
def runs(request, tmp_path_factory):
    """Return the kind of answer, a run, a calibrated copy of it, and what calibrate gave."""
    kind, folder = request.param, tmp_path_factory.mktemp("precision")
    foretell.train(task_of(kind), rows_for(kind, 200, 0), out=folder / "plain", **TUNING)
    run = shutil.copytree(folder / "plain", folder / "run")
    result = foretell.calibrate(run, rows_for(kind, 300, 1), target=TARGETS[kind])
    return kind, folder / "plain", run, result


def test_predict_keeps_the_promise_and_eval_counts_its_answers(runs, command, tmp_path):
    kind, plain, run, result = runs
    rows, target = rows_for(kind, 200, 2), TARGETS[kind]
    before, after = (foretell.load(name).predict(texts_of(rows)) for name in (plain, run))
    precision, recall = precision_and_recall(kind, after, rows)
    assert precision_and_recall(kind, before, rows)[0] < target <= precision and recall > 0.5
    assert target <= result.get("precision_bound", result.get("accuracy_bound")) < 1

    asked = "eval", run, write_jsonl(tmp_path / "rows.jsonl", rows)
    metrics, (precision_key, recall_key) = command(*asked, "--json").json, KEYS[kind]
    assert metrics["threshold"] == result["threshold"]
    assert metrics[precision_key] == pytest.approx(precision)
    if recall_key:
        assert metrics[recall_key] == pytest.approx(recall)
        f1 = metrics.get("entity_f1", metrics.get("micro_f1"))
        assert f1 == pytest.approx(stats.hmean([precision, recall]))
    printed = " ".join(command(*asked, "--report", page := tmp_path / "page.html").out.split())
    assert f"at least {100 * target:g}% of the {kind} are right" in printed
    assert f"at least {100 * target:g}% of its {kind} are right" in page.read_text()
    assert foretell.load(run).evaluate(rows_for(kind, 9, 1))["seen"]["calibrated"] >= 8


@pytest.fixture
def untraced(monkeypatch):
    """PyTorch keeps a slow record of tracing if anything listens, as pytest does."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)


def test_every_route_applies_the_threshold(runs, monkeypatch, tmp_path, untraced):
    kind, _, run, result = runs
    model, texts = foretell.load(run), texts_of(rows_for(kind, 30, 2))
    model.export(tmp_path / "transformers")
    routes = [
        served(monkeypatch, run, texts),
        pickle.loads(pickle.dumps(model)).predict(texts),
        foretell.load(tmp_path / "transformers").predict(texts),
    ]
    if kind == "entities":  # exporting is slow, and the test of int8 has several labels
        model.export(tmp_path / "onnx", format="onnx")
        routes.append(foretell.load(tmp_path / "onnx").predict(texts))
    for results in routes:
        assert given(kind, results) == given(kind, model.predict(texts))
    assert str(result["threshold"]) in (tmp_path / "transformers/README.md").read_text()


def test_a_given_threshold_and_compare_set_the_stored_one_aside(runs, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # which takes most of a comparison's time
    kind, plain, run, _ = runs
    rows, (before, after) = rows_for(kind, 40, 2), map(foretell.load, (plain, run))
    expected = before.predict(texts_of(rows), threshold=0.1)
    assert after.predict(texts_of(rows), threshold=0.1) == expected != after.predict(texts_of(rows))
    metrics = after.evaluate(rows, threshold=0.1)
    assert "calibration" not in metrics
    assert metrics[KEYS[kind][0]] == pytest.approx(precision_and_recall(kind, expected, rows)[0])
    assert foretell.compare(rows, plain, run)["differences"][0]["difference"] == 0


def test_a_threshold_applies_only_in_the_precision_that_it_was_tested_in(
    runs, monkeypatch, tmp_path
):
    kind, _, run, _ = runs
    run, rows = shutil.copytree(run, tmp_path / "run"), rows_for(kind, 300, 1)
    model, texts = foretell.load(run, precision="int8"), texts_of(rows[:9])
    for use in (
        lambda: model.predict(texts),
        lambda: model.evaluate(rows),
        lambda: served(monkeypatch, run, texts, precision="int8"),
    ):
        with pytest.raises(InputError, match="calibrated in fp32, .* untested in int8"):
            use()
    assert len(model.predict(texts, threshold=0.5)) == 9
    if kind == "labels":
        assert model.predict_proba(texts).shape == (9, 3)
    model.calibrate(rows, target=0.9)
    assert len(foretell.load(run, precision="int8").predict(texts)) == 9
    with pytest.raises(InputError, match="calibrated in int8"):
        foretell.load(run).predict(texts)


@pytest.mark.parametrize("runs", ["labels"], indirect=True)
def test_an_int8_export_answers_only_once_it_is_calibrated(runs, command, tmp_path, untraced):
    kind, _, run, _ = runs
    data = write_jsonl(tmp_path / "rows.jsonl", rows := rows_for(kind, 300, 1))
    export = tmp_path / "int8"
    written = command("export", run, export, "--format", "onnx", "--precision", "int8")
    refusal = command("predict", export, data)
    assert refusal.status == 2
    for outcome in written, refusal:
        assert "with --target 0.95 and --new-rows" in " ".join(outcome.err.split())
    assert command("predict", export, data, "--threshold", 0.5).status == 0
    result = command("calibrate", export, data, "--target", 0.95, "--new-rows", "--json").json
    found = precision_and_recall(kind, command("predict", export, data, "--json").json, rows)
    assert found == pytest.approx((result["precision"], result["recall"]))


def test_further_training_drops_the_threshold(runs):
    kind, _, run, _ = runs
    with pytest.warns(match="does not carry over"):
        model = foretell.train(task_of(kind), rows_for(kind, 30, 3), base=run, steps=1)
    assert model.summary["dropped_threshold"]["target"] == TARGETS[kind]
    assert "calibration" not in model.evaluate(rows_for(kind, 9, 2))


def test_the_command_leaves_out_learned_and_picked_rows(runs, command, tmp_path):
    kind, plain, _, result = runs
    run, rows = shutil.copytree(plain, tmp_path / "run"), rows_for(kind, 300, 1)
    picked = [row | {"row": 1, "suggested_label": []} for row in rows_for(kind, 20, 4)]
    picked = [row for row in picked if row.get("label", True)]
    data = write_jsonl(tmp_path / "rows.jsonl", (rows + rows_for(kind, 5, 0) + picked)[::-1])
    outcome = command("calibrate", run, data, "--target", TARGETS[kind])
    printed = " ".join(outcome.out.split())
    assert "model has learned" in outcome.err and f"{len(picked)} rows that suggest" in outcome.err
    assert f"examples {result['examples']} " in printed
    assert f"at least {100 * TARGETS[kind]:g}% of the {kind} that it gives are right" in printed
    if recall_key := KEYS[kind][1]:
        assert f"it finds {result[recall_key]:.0%} of the true {kind}" in printed
    refusal = command("calibrate", run, data, "--target", 0.999)
    assert refusal.status == 2 and "still applies" in " ".join(refusal.err.split())
    assert command("calibrate", run, data, "--none-label", "O").status == 2


def test_a_student_learns_the_answers_that_a_threshold_holds_back(runs):
    kind, plain, run, _ = runs
    options = {"unlabelled": texts_of(rows_for(kind, 520, 5)), "base": TUNING["base"], "steps": 2}
    with pytest.warns(match="does not carry over"):
        student = foretell.distill(run, **options)
    assert "calibration" not in student.evaluate(rows_for(kind, 9, 2))
    if kind == "entities":  # the slowest of these lines is needed only once
        other = foretell.distill(plain, **options)
        assert student.summary["valid"]["agreement"] == other.summary["valid"]["agreement"]


@pytest.mark.parametrize("name", ["format-1/tag", "format-2/several-labels"])
def test_an_earlier_run_needs_new_rows(name, tmp_path):
    model = foretell.load(run := shutil.copytree(FIXTURES / name, tmp_path / "run"))
    texts = texts_of(rows_for("labels", 60, 1))
    results = model.predict(texts)
    rows = [
        {"tokens": result["tokens"], "labels": result["labels"]}
        if "tokens" in result
        else {"text": text, "label": result["labels"]}
        for text, result in zip(texts, results, strict=True)
    ]
    with pytest.raises(InputError, match="new_rows=True"):
        model.calibrate(rows, target=0.8)
    threshold = model.calibrate(rows, target=0.8, new_rows=True)["threshold"]
    assert foretell.load(run).evaluate(rows)["threshold"] == threshold


def overlapping(count, seed):
    """Each text is a sentence, with a colour inside it. Blue is marked only six times in ten."""
    rows = []
    for row in rows_for("entities", count, seed):
        text = " ".join(["the", *row["tokens"]])
        marked = (word for word, tag in zip(*row.values(), strict=True) if tag != "O")
        spans = [[text.index(word), text.index(word) + len(word), "colour"] for word in marked]
        rows.append({"text": text, "spans": [[0, len(text), "sentence"], *spans]})
    return rows


def test_entities_that_overlap_keep_the_promise_too():
    # A random base takes longer to learn spans than tags.
    tuning = TUNING | {"steps": 300, "lr": 2e-3}
    model, rows = foretell.train("tag", overlapping(200, 0), **tuning), overlapping(200, 2)
    before = model.evaluate(rows)
    threshold = model.calibrate(overlapping(300, 1), target=0.97)["threshold"]
    found = [result["entities"] for result in model.predict(texts_of(rows))]
    right = [
        [entity["start"], entity["end"], entity["label"]] in row["spans"]
        for entities, row in zip(found, rows, strict=True)
        for entity in entities
    ]
    assert min(entity["confidence"] for entities in found for entity in entities) >= threshold
    after = model.evaluate(rows)
    assert before["entity_precision"] < 0.97 <= np.mean(right) == after["entity_precision"]
    assert after["entity_recall"] == sum(right) / sum(len(row["spans"]) for row in rows)
    assert 0.3 < after["inner_recall"] < before["inner_recall"]
