"""A cascade answers as its stages would, keeps its promise, and is an ordinary run."""

import copy
import json
import logging
import pickle
import shutil

import numpy as np
import pytest
from conftest import colour_texts, records_for, stopped_at, write_jsonl
from fastapi.testclient import TestClient

import foretell
from foretell.analysis import agreement
from foretell.checkpoints.folder import load
from foretell.errors import InputError
from foretell.options import Framing
from foretell.runs.learned import PSEUDO_LABELLED, fingerprint
from foretell.server.routes import application
from foretell.tasks.distill.traffic import read_traffic

UNLABELLED = list(dict.fromkeys(row["text"] for row in colour_texts(400, seed=1)))
NEW = colour_texts(90, seed=2)
TEXTS = [row["text"] for row in NEW]


@pytest.fixture(scope="module")
def base(publish_encoder):
    return publish_encoder("bert", num_hidden_layers=2).folder


@pytest.fixture(scope="module")
def deep(publish_encoder):
    """Its tokenizer is not the students'."""
    return publish_encoder("roberta", num_hidden_layers=4).folder


@pytest.fixture(scope="module")
def teacher(deep, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    budget = {"steps": 40, "lr": 3e-3, "freeze": 0, "depth": 4}
    foretell.train("classify", colour_texts(90), base=deep, out=folder, max_tokens=40, **budget)
    return folder


@pytest.fixture(scope="module")
def options(base):
    """So few steps leave a student in some doubt."""
    return {"unlabelled": UNLABELLED, "base": base, "agreement": 0.95, "steps": 8, "size": "tiny"}


@pytest.fixture(scope="module")
def cascade(teacher, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascade")
    foretell.distill(teacher, out=folder, **options)
    return folder


@pytest.fixture
def two_students(monkeypatch):
    """Have each of three stages answer some texts, however good the students are."""

    def found(students, sample, target):
        margins = tuple(float(np.median(student.margins)) for student in students)
        return agreement.Found(tuple(students), margins, (1.0, 0.5, 0.25)[: len(students) + 1])

    monkeypatch.setattr(agreement, "is_enough", lambda *given: False)
    monkeypatch.setattr(agreement, "quickest", found)


def stages_of(folder):
    """Return each stage as a model of its own."""
    run = load(folder)
    students, run.students = run.students, []
    del run.task_settings["cascade"]
    return [foretell.Model(stage) for stage in (*students, run)]


def probabilities(results):
    return np.array([list(result["probabilities"].values()) for result in results])


def test_each_text_gets_the_answer_of_the_first_stage_that_is_sure(
    teacher, options, two_students, tmp_path
):
    foretell.distill(teacher, out=tmp_path, **options | {"size": None})
    model = foretell.load(tmp_path)
    *students, last = stages_of(tmp_path)
    expected, places = probabilities(foretell.load(teacher).predict(TEXTS)), np.full(len(TEXTS), 2)
    np.testing.assert_array_equal(probabilities(last.predict(TEXTS)), expected)
    for place in 1, 0:
        own = probabilities(students[place].predict(TEXTS))
        second, first = np.sort(own)[:, -2:].T
        is_sure = np.log(first / second) >= model._task_settings["cascade"]["margins"][place]
        expected[is_sure], places[is_sure] = own[is_sure], place
    assert set(places) == {0, 1, 2}

    results = model.predict([*TEXTS, ""], explain=True)
    assert results.pop()["label"] is None
    np.testing.assert_allclose(probabilities(results), expected, atol=1e-5)
    assert [result.get("passed_on", False) for result in results] == (places == 2).tolist()
    for place, stage in enumerate([*students, last]):
        row = places.tolist().index(place)
        (alone,), (own,) = model.predict([TEXTS[row]]), stage.predict([TEXTS[row]], explain=True)
        assert alone["probabilities"] == pytest.approx(own["probabilities"], abs=1e-5)
        effects = [[word["effect"] for word in each["words"]] for each in (results[row], own)]
        assert effects[0] == pytest.approx(effects[1], abs=1e-5)
    unsure = model.predict_labels(TEXTS, threshold=float(np.median(expected.max(axis=1))))
    assert sum(label is None for label in unsure) == len(TEXTS) // 2
    assert all(len(result["probabilities"]) == 1 for result in model.predict(TEXTS, top_k=1))
    assert model.evaluate(NEW)["passed_on"] == (places == 2).mean()


def test_the_command_tests_its_promise_on_texts_that_no_stage_has_learned(
    command, teacher, base, tmp_path
):
    taught = colour_texts(90)
    rows = [{"text": text} for text in [*UNLABELLED, *UNLABELLED[:20], " "]] + taught
    unlabelled, out = write_jsonl(tmp_path / "pool.jsonl", rows), tmp_path / "run"
    flags = "--base", base, "--agreement", 0.95, "--steps", 8, "--out", out
    result = command("distill", teacher, "--unlabelled", unlabelled, *flags)
    assert result.status == 0, result.err
    assert "on at least 95% of texts like these" in " ".join(result.out.split())
    assert ".students" not in result.err and not (out / ".students").exists()
    assert "95%" in (out / "report.html").read_text("utf-8")

    model, summary = foretell.load(out), foretell.load(out).summary
    learned = model._checkpoint.learned
    unseen = [
        text
        for text in UNLABELLED
        if not any(fingerprint(text, kind) in learned for kind in ("classify", PSEUDO_LABELLED))
    ]
    tested = summary["valid"]["examples"]
    assert 150 < tested < len(unseen)  # the rest chose the students
    assert (
        tested
        == len({*map(fingerprint, UNLABELLED)} - {fingerprint(row["text"]) for row in taught}) // 2
    )
    same = model.predict_labels(unseen) == foretell.load(teacher).predict_labels(unseen)
    assert summary["valid"]["disagreements"] <= (~same).sum() <= 0.05 * len(unseen)
    assert model.evaluate(taught)["learned_rows"] == len(taught)


def test_predict_and_eval_say_how_much_was_passed_on(command, cascade, tmp_path):
    model, data = foretell.load(cascade), write_jsonl(tmp_path / "new.jsonl", NEW)
    expected = model.summary["cascade"]["passed_on"]
    doubted = [row for row, result in zip(NEW, model.predict(TEXTS)) if result.get("passed_on")]  # noqa: B905
    assert 0 < expected < 0.8 and doubted
    result = command("predict", cascade, data)
    assert f"passed on {len(doubted)} of 90 texts" in result.err and "Warning" not in result.err
    assert f"where {expected:.1%} was expected" in result.err
    metrics = json.loads(command("eval", cascade, data, "--json").out)
    assert (metrics["passed_on"], metrics["expected_passed_on"]) == (len(doubted) / 90, expected)
    for rows in doubted, [row for row in NEW if row not in doubted]:
        with pytest.warns(match="unlike those that it was made for"):
            model.predict(rows * 10)
    with pytest.warns(match="not tested with max_tokens=30"):
        assert "promised_agreement" not in model.evaluate(NEW, max_tokens=30)
    assert metrics["promised_agreement"] == 0.95


def test_every_way_of_running_it_gives_the_same_answers(cascade, teacher, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
    model = foretell.load(shutil.copytree(cascade, tmp_path / "run"))
    foretell.calibrate(model, colour_texts(300, seed=5), target=0.8)
    expected = model.predict(TEXTS)
    model.save(tmp_path / "saved")
    for name in "model.safetensors", "student1.model.safetensors":
        assert (tmp_path / "saved" / name).read_bytes() == (cascade / name).read_bytes()
    with pytest.warns(match="int8 changes some answers"), monkeypatch.context() as patch:
        patch.setattr("foretell.export.onnx_graph.write_graph", lambda *given: None)
        model.export(tmp_path / "int8", format="onnx", precision="int8")
    config = json.loads((tmp_path / "int8" / "config.json").read_text())
    assert config["foretell"]["task_settings"]["cascade"]["agreement"] is None
    model.export(tmp_path / "onnx", format="onnx")
    copies = [foretell.load(tmp_path / name) for name in ("saved", "onnx")]
    copies += [pickle.loads(pickle.dumps(each)) for each in (copy.deepcopy(model), *copies)]
    found = [each.predict(TEXTS) for each in copies]
    for each in model, copies[1]:
        with TestClient(application(each._predictor("classify", Framing()), "")) as client:
            found.append(client.post("/predict", json={"texts": TEXTS}).json())
            found.append([client.post("/predict", json={"texts": [t]}).json()[0] for t in TEXTS])
    for results in found:
        np.testing.assert_allclose(probabilities(results), probabilities(expected), atol=1e-4)
        for name in "label", "passed_on":
            assert [row.get(name) for row in results] == [row.get(name) for row in expected]
    compared = foretell.compare(NEW, teacher, cascade, tmp_path / "onnx")["models"]
    assert compared[0]["parameters"] < compared[1]["parameters"] == compared[2]["parameters"]
    with pytest.raises(InputError, match='format="onnx"'):
        model.export(tmp_path / "transformers")


@pytest.mark.parametrize("kind", ["several", "pairs", "tag"])
def test_other_tasks_pass_on_whole_texts(deep, options, two_students, tmp_path, kind):
    rows, unlabelled = records_for("tag" if kind == "tag" else "classify", 30), UNLABELLED
    if kind == "several":
        rows = [row | {"label": [row["label"], *["cat"] * ("cat" in row["text"])]} for row in rows]
    if kind == "pairs":
        rows = [row | {"text_pair": "a cat"} for row in rows]
        unlabelled = [{"text": text, "text_pair": "a cat"} for text in UNLABELLED]
    task = "tag" if kind == "tag" else "classify"
    teacher = foretell.train(task, rows, base=deep, steps=6, lr=3e-3, depth=4)
    own = {"unlabelled": unlabelled, "size": "small", "out": tmp_path}
    returned = foretell.distill(teacher, rows, **options | own)
    inputs, key = unlabelled[:60], "entities" if kind == "tag" else "probabilities"
    results, student = foretell.load(tmp_path).predict(inputs), stages_of(tmp_path)[0]
    assert 10 < sum("passed_on" in result for result in results) < 50
    sides = zip(results, teacher.predict(inputs), student.predict(inputs), strict=True)
    for result, teachers, students in sides:
        own = teachers if result.get("passed_on") else students
        assert result.get("labels") == own.get("labels") and len(result[key]) == len(own[key])
        if kind != "tag":
            assert result[key] == pytest.approx(own[key], abs=1e-5)
    assert list(returned.predict_labels(inputs)) == list(
        foretell.load(tmp_path).predict_labels(inputs)
    )


def test_a_student_that_does_alone_leaves_the_teacher_out(teacher, options, tmp_path):
    own = {"steps": 60, "size": None, "agreement": 0.8, "out": tmp_path}
    model = foretell.distill(teacher, **options | own)
    assert model.summary["cascade"]["stages"] == {"tiny": pytest.approx(1)}
    assert list(model.summary["cascade"]["students_tried"]) == ["tiny"]
    assert not foretell.load(tmp_path)._checkpoint.backbone.transformer.blocks
    assert not list(tmp_path.glob("student*"))


def test_a_threshold_stays_only_with_the_teacher_alone(teacher, deep, options, tmp_path):
    model = foretell.load(shutil.copytree(teacher, tmp_path / "teacher"))
    foretell.calibrate(model, colour_texts(300, seed=5), target=0.8)
    with pytest.warns(match="That of the teacher does not carry over"):
        assert "score" not in foretell.distill(model, **options).predict(TEXTS)[0]
    with pytest.warns(match="Nothing is quicker than the teacher"):
        same = foretell.distill(model, **options | {"base": deep, "size": "medium"})
    assert same.predict(TEXTS) == model.predict(TEXTS)
    assert list(same.summary["cascade"]["stages"]) == ["teacher"]


def test_stopping_resuming_and_overwriting(teacher, cascade, options, tmp_path, monkeypatch):
    options = options | {"out": tmp_path / "run"}
    with stopped_at(monkeypatch, step=3):
        foretell.distill(teacher, **options)
    with pytest.raises(InputError, match="unfinished cascade"):
        foretell.distill(teacher, **options)
    for _ in "unfinished", "finished":
        with pytest.raises(InputError, match="was 0.95 and is now 0.9"):
            foretell.distill(teacher, resume=True, **options | {"agreement": 0.9})
        resumed = foretell.distill(teacher, resume=True, **options)
        assert resumed.predict(TEXTS) == foretell.load(cascade).predict(TEXTS)
    with pytest.raises(InputError, match="already holds a run"):
        foretell.distill(teacher, **options)

    further = foretell.train(
        "classify", NEW, base=cascade, steps=1, out=tmp_path / "run", overwrite=True
    )
    assert further._checkpoint.backbone.family == "roberta"  # the teacher's
    assert "cascade" not in further._task_settings and not list(tmp_path.glob("run/student*"))


def test_what_cannot_be_promised_is_refused(teacher, cascade, deep, options, tmp_path):
    regressor = foretell.train("regress", records_for("regress", 30), base=deep, steps=1)
    has_read = foretell.load(teacher)
    run = has_read._checkpoint
    run.learned = run.learned.with_own(
        fingerprint(text, PSEUDO_LABELLED) for text in UNLABELLED[50:]
    )
    unrecorded = foretell.load(teacher)
    unrecorded._checkpoint.learned = run.learned.unknown("classify")
    for model, own, message in (
        (regressor, {}, "two numbers"),
        (cascade, {}, "is a cascade"),
        (teacher, {"unlabelled": UNLABELLED[:60] * 9}, "at least 118 different"),
        (has_read, {}, "there are 50, besides"),
        (teacher, {"base": cascade, "agreement": 0.98}, "already learned"),
        (unrecorded, {}, "new_rows=True"),
        (teacher, {"agreement": 97}, "below 1"),
    ):
        with pytest.raises(InputError, match=message):
            foretell.distill(model, out=tmp_path / "run", **options | own)
        assert not (tmp_path / "run").exists()
    assert foretell.distill(unrecorded, new_rows=True, **options).summary["cascade"]


def test_a_sample_of_traffic_keeps_a_common_texts_share():
    class Row(str):
        text = property(str.__str__)

    rows = [Row("common" if at % 5 == 0 else f"rare {at}") for at in range(20_000)]
    with pytest.warns(match="past --max-texts 1000"):
        traffic = read_traffic(rows, "pool", 1000, seed=0)
    assert len(traffic.items) == 1000
    assert traffic.rows.max() / traffic.rows.sum() == pytest.approx(0.2, abs=0.04)


def test_a_poor_student_advises_a_cascade(command, teacher, base, tmp_path, monkeypatch):
    monkeypatch.setattr("foretell.tasks.distill.recipe._MIN_TEXTS", 100)
    unlabelled = write_jsonl(tmp_path / "pool.jsonl", [{"text": text} for text in UNLABELLED])
    for steps, is_advised in (1, True), (60, False):
        flags = "--base", base, "--size", "tiny", "--steps", steps, "--out", tmp_path / str(steps)
        result = command("distill", teacher, "--unlabelled", unlabelled, *flags)
        assert ("--agreement 0.97" in result.out) == is_advised
