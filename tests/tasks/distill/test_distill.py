"""A student answers as its teacher does, says so honestly, and is an ordinary run."""

import logging
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import colour_texts, records_for, stopped_at, write_jsonl

import foretell
from foretell.errors import InputError
from foretell.metrics.intervals import wilson_interval
from foretell.runs.learned import PSEUDO_LABELLED, fingerprint
from foretell.tasks.distill import recipe, students

UNLABELLED = list(dict.fromkeys(row["text"] for row in colour_texts(220, seed=1)))
NEW = colour_texts(30, seed=2)
SEVERAL = [row | {"label": [row["label"], *["cat"] * ("cat" in row["text"])]} for row in NEW]
DATA = {"classify": NEW, "several": SEVERAL} | {
    task: records_for(task, 30) for task in ("regress", "tag")
}


@pytest.fixture(autouse=True, scope="module")
def little_text():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipe, "_MIN_TEXTS", 100)
        yield


@pytest.fixture(scope="module")
def base(publish_encoder):
    return publish_encoder("bert", num_hidden_layers=3).folder


@pytest.fixture(scope="module")
def teacher(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    rows = [{"message": row["text"], "colour": row["label"]} for row in colour_texts(90)]
    columns = {"text_column": ["message"], "label_column": ["colour"]}
    budget = {"steps": 40, "lr": 3e-3, "freeze": 0, "depth": 1}
    foretell.train("classify", rows, base=base, out=folder, max_tokens=20, **columns, **budget)
    return folder


@pytest.fixture(scope="module")
def tiny(teacher, base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    foretell.distill(teacher, unlabelled=UNLABELLED, size="tiny", base=base, out=folder)
    return folder


def held_out(student, task="classify"):
    learned = student._checkpoint.learned
    return [
        text
        for text in UNLABELLED
        if not any(fingerprint(text, kind) in learned for kind in (task, PSEUDO_LABELLED))
    ]


def test_the_command_learns_from_the_teacher_and_not_from_the_files_labels(
    command, teacher, base, tmp_path
):
    rows = [
        {"message": text, "colour": "wrong"}
        for text in [*UNLABELLED, *map(str.upper, UNLABELLED[:7]), " "]
    ]
    unlabelled, own = write_jsonl(tmp_path / "pool.jsonl", rows), tmp_path / "own.jsonl"
    write_jsonl(own, [{"message": "black and red", "colour": "red"}])
    given = (
        "distill",
        teacher,
        own,
        "--unlabelled",
        unlabelled,
        "--base",
        shutil.copytree(base, tmp_path / "base"),
    )
    result = command(*given, "--size", "tiny", "--out", tmp_path / "run")
    assert result.status == 0, result.err
    assert "agreement with its teacher is" in result.out and "texts a second" in result.out
    page = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert "base run" not in page
    assert "agreement with its teacher" in page and "accuracy" not in result.out + result.err

    shutil.rmtree(tmp_path / "base")
    student = foretell.load(tmp_path / "run")
    assert student.summary["data_changes"] == {"rows_left_out": 8}
    assert student.summary["examples"] + student.summary["valid"]["examples"] == len(UNLABELLED) + 1
    assert student._checkpoint.task_settings == foretell.load(teacher)._checkpoint.task_settings
    new = [{"message": row["text"], "colour": row["label"]} for row in NEW]
    assert student.evaluate(new)["accuracy"] > 0.9
    learned = [{"message": row["text"], "colour": row["label"]} for row in colour_texts(90)]
    assert student.evaluate(learned)["learned_rows"] == 90  # which only the teacher saw


@pytest.mark.parametrize("kind", DATA)
def test_agreement_is_that_of_the_saved_student_on_unseen_text(base, tmp_path, kind):
    task = kind.replace("several", "classify")
    teacher = foretell.train(task, DATA[kind], base=base, steps=12, lr=3e-3, depth=1)
    foretell.distill(teacher, DATA[kind], unlabelled=UNLABELLED, base=base, steps=10, out=tmp_path)
    student = foretell.load(tmp_path)
    texts, valid = held_out(student, task), student.summary["valid"]
    ours, theirs = student.predict(texts), teacher.predict(texts)
    if kind == "regress":
        expected = np.corrcoef(*([result["value"] for result in each] for each in (ours, theirs)))[
            0, 1
        ]
    elif kind == "classify":
        same = sum(a["label"] == b["label"] for a, b in zip(ours, theirs, strict=True))
        expected = same / len(texts)
        assert valid["agreement_interval"] == pytest.approx(wilson_interval(same, len(texts)))
    else:
        ours, theirs = (
            {
                (row, label if kind == "several" else (label["start"], label["end"]))
                for row, found in enumerate(each)
                for label in found.get("entities", found["labels"])
            }
            for each in (ours, theirs)
        )
        expected = 2 * len(ours & theirs) / (len(ours) + len(theirs))
    assert (valid["examples"], valid["agreement"]) == (
        len(texts),
        pytest.approx(expected, abs=1e-4),
    )
    assert "accuracy" not in valid and len(student._checkpoint.backbone.transformer.blocks) == 2
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert stored["embedding"].dtype == torch.float16
    size = sum(tensor.nbytes for tensor in stored.values()) / 1e6
    assert student.summary["student"]["megabytes"] == pytest.approx(size, rel=1e-3)


def test_no_other_temperature_brings_a_student_nearer_to_its_teacher(teacher, base):
    student = foretell.distill(teacher, unlabelled=UNLABELLED, size="tiny", base=base, steps=20)
    ours, theirs = (
        torch.tensor(
            [list(result["probabilities"].values()) for result in model.predict(held_out(student))]
        )
        for model in (student, foretell.load(teacher))
    )
    doubt = 1 / (len(ours) + 1)
    losses = [
        torch.nn.functional.cross_entropy(ours.log() * scale, theirs, label_smoothing=doubt)
        for scale in (1, 0.8, 1.25)
    ]
    assert losses[0] == min(losses)


def test_a_tiny_student_exports_to_onnx(tiny, tmp_path, monkeypatch):
    import onnxruntime
    import tokenizers

    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
    (student := foretell.load(tiny)).export(tmp_path / "new", format="onnx")
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "new" / "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(UNLABELLED[:9])
    inputs = {"input_ids": [row.ids for row in rows]}
    inputs["attention_mask"] = [row.attention_mask for row in rows]
    (logits,) = onnxruntime.InferenceSession(tmp_path / "new" / "model.onnx").run(None, inputs)
    ours = [list(result["probabilities"].values()) for result in student.predict(UNLABELLED[:9])]
    np.testing.assert_allclose(torch.tensor(logits).softmax(1), ours, atol=1e-5)


def test_a_tiny_student_explains_and_embeds_and_refuses_what_needs_blocks(tiny, tmp_path):
    student = foretell.load(tiny)
    (answer,) = student.predict(["the red cat"], explain=True)
    assert max(answer["words"], key=lambda word: word["effect"])["text"] == "red"
    student.save(tmp_path / "copy")
    assert (
        len({(folder / "model.safetensors").read_bytes() for folder in (tmp_path / "copy", tiny)})
        == 1
    )
    assert student.embed(UNLABELLED[:2]).shape == (2, 32)
    for call, message in (
        (lambda: student.attention("red"), "no attention"),
        (lambda: student.export(tmp_path / "new"), "onnx"),
        (lambda: foretell.train("classify", NEW, base=tiny), "no layers"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_a_large_vocabulary_is_learned_anew_and_a_large_pile_is_sampled(
    teacher, publish_encoder, monkeypatch, tmp_path
):
    monkeypatch.setattr(students, "_TOKENS", 310)
    options = {"size": "tiny", "base": publish_encoder("xlm-roberta").folder, "max_texts": 100}
    with pytest.warns(match=f"{len(UNLABELLED) - 100} rows .* past"):
        foretell.distill(teacher, unlabelled=UNLABELLED, out=tmp_path, **options)
    student = foretell.load(tmp_path)
    assert len(student._checkpoint.backbone.tokenizer) <= 310
    assert student.summary["examples"] == 90
    assert [result["label"] for result in student.predict(["the RED cat", "a Blue dog"])] == [
        "red",
        "blue",
    ]


def test_a_stopped_student_resumes_to_the_same_weights(teacher, base, tiny, tmp_path, monkeypatch):
    options = {"size": "tiny", "base": base, "out": tmp_path}
    with stopped_at(monkeypatch, step=7):
        foretell.distill(teacher, unlabelled=UNLABELLED, **options)
    with pytest.raises(InputError, match="the unlabelled text has changed"):
        foretell.distill(teacher, unlabelled=UNLABELLED[1:], resume=True, **options)
    foretell.distill(teacher, unlabelled=UNLABELLED, resume=True, **options)
    assert len({(folder / "model.safetensors").read_bytes() for folder in (tmp_path, tiny)}) == 1


def test_what_cannot_work_is_refused_before_any_labelling(
    command, teacher, base, monkeypatch, tmp_path
):
    pairs = [row | {"text_pair": "a"} for row in NEW]
    pairs = foretell.train("classify", pairs, base=base, steps=1)
    tagger = foretell.train("tag", DATA["tag"], base=base, steps=1)
    monkeypatch.setattr(recipe, "teacher_outputs", None)
    for model, options, message in (
        (
            teacher,
            {"unlabelled": UNLABELLED[:60] * 3},
            "60 different texts.* at least 100. Add 40 more",
        ),
        (teacher, {"max_texts": 5}, "max_texts=100"),
        (teacher, {"out": teacher, "overwrite": True}, "holds the teacher"),
        (teacher, {"label_column": ["a"]}, "needs labelled data"),
        (teacher, {"data": [{"message": "a", "colour": "pink"}]}, "pink"),
        (pairs, {"size": "tiny"}, 'size="small"'),
        (tagger, {"size": "tiny"}, "cannot tag"),
        (base, {}, "needs a classifier, regressor or tagger"),
    ):
        with pytest.raises(InputError, match=message):
            foretell.distill(model, **{"unlabelled": UNLABELLED} | options)
    unlabelled = write_jsonl(tmp_path / "few.jsonl", NEW)
    result = command("distill", teacher, "--unlabelled", unlabelled, "--out", tmp_path / "run")
    assert result.status == 2 and "at least 100" in result.err and not (tmp_path / "run").exists()


def test_a_student_does_not_inherit_its_teachers_threshold(teacher, base, tmp_path):
    shutil.copytree(teacher, folder := tmp_path / "teacher")
    answers = foretell.load(folder).predict(UNLABELLED)
    rows = [
        {"message": text, "colour": answer["label"]}
        for text, answer in zip(UNLABELLED, answers, strict=True)
    ]
    foretell.calibrate(folder, rows, target=0.9)
    assert "score" in foretell.load(folder).predict(UNLABELLED[:1])[0]
    student = foretell.distill(folder, unlabelled=UNLABELLED, size="tiny", base=base, steps=2)
    assert all(result["label"] and "score" not in result for result in student.predict(UNLABELLED))


def test_text_of_one_topic_is_refused_until_labelled_rows_cover_the_rest(
    command, teacher, base, tmp_path
):
    texts = [row["text"] for row in colour_texts(600, seed=3) if row["label"] == "red"]
    answers = foretell.load(teacher).predict(texts)
    texts = [text for text, answer in zip(texts, answers, strict=True) if answer["label"] == "red"]
    unlabelled = write_jsonl(tmp_path / "pool.jsonl", [{"message": text} for text in texts])
    flags = "--unlabelled", unlabelled, "--base", base, "--size", "tiny", "--out", tmp_path / "run"
    result = command("distill", teacher, *flags)
    assert result.status == 2 and "2 of its 3 classes" in " ".join(result.err.split())
    with pytest.raises(InputError, match="give labelled rows"):
        foretell.distill(teacher, unlabelled=texts, base=base)
    rows, new = (
        [{"message": row["text"], "colour": row["label"]} for row in each]
        for each in (colour_texts(90), NEW)
    )
    assert command("distill", teacher, write_jsonl(tmp_path / "a.jsonl", rows), *flags).status == 0
    assert foretell.load(tmp_path / "run").evaluate(new)["accuracy"] > 0.9


def test_the_agreement_names_a_class_that_had_no_text(base):
    rows = colour_texts(90)
    rows += [{"text": row["text"].replace("red", "black"), "label": "black"} for row in rows[::3]]
    teacher = foretell.train("classify", rows, base=base, steps=40, lr=3e-3, freeze=0, depth=1)
    summary = foretell.distill(
        teacher, unlabelled=UNLABELLED, base=base, size="tiny", steps=2
    ).summary
    assert summary["untaught_classes"] == ["black"]
    assert "nothing of 'black'" in summary["validation"]


def test_a_refusal_comes_before_the_teacher_has_labelled_every_text(teacher, base, monkeypatch):
    texts = [row["text"] for row in colour_texts(900, seed=3) if row["label"] == "red"]
    counts, outputs = [], recipe.teacher_outputs
    monkeypatch.setattr(recipe, "_CHECKED_TEXTS", 150)
    monkeypatch.setattr(
        recipe, "teacher_outputs", lambda *given: counts.append(len(given[1])) or outputs(*given)
    )
    with pytest.raises(InputError, match="Among 150 texts"):
        foretell.distill(teacher, unlabelled=texts, base=base)
    assert counts == [150]
    foretell.distill(teacher, unlabelled=UNLABELLED, base=base, size="tiny", steps=1)
    assert sum(counts[1:]) == len(UNLABELLED)
