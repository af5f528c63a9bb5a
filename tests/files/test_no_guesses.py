"""No column that nobody named, and no order of files, decides which rows count.

The inputs are model-written.
"""

import csv
import json
import random
import shutil
from collections import Counter
from contextlib import chdir

import pytest
from conftest import FIXTURES, INPUTS, colour_texts, prose, records_for, write_jsonl
from fastapi.testclient import TestClient

import foretell
from foretell import InputError
from foretell.checks import flag
from foretell.options import Reading, Training
from foretell.server.routes import application
from foretell.server.shapes import shape_of
from foretell.tasks import spec_of
from foretell.tasks.spec import restored

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TINY = {"base": "scratch", "tokenizer": "char", "layers": 1, "width": 16, "heads": 2, "steps": 1}
KINDS = "lm", "replies", "choose", "classify", "regress", "tag"
YES_NO = ("yes", "no"), (True, False), (1, 0), ("x", "")
# Names and values that once dropped, changed or refused rows.
COLUMNS = [
    *((name, values) for name in "use keep skipped approved valid".split() for values in YES_NO),
    *((name, (1, 0)) for name in "is_deleted exclude weight sample_weight rating".split()),
    ("answer", ("accept", "reject", "ignore")),
    ("status", ("Validated", "Discarded")),
    ("refund_status", ("approved", "rejected")),
    ("verdict", ("fine", "wrong")),
    ("feedback", ("good", "bad")),
    ("accept", (["red"], ["blue"])),
    *((name, ("red", "")) for name in "corrected_label final_label suggested_label".split()),
    *((name, ("a cat", "a dog")) for name in ("hypothesis", "text2", "Question 2", "rejected")),
    *((name, (1, 2)) for name in "id annotator annotations annotation_id _input_hash row".split()),
    ("mood.responses", (["red"], ["blue"])),
]


def as_flags(options):
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            yield from [flag(name)] if item is True else [flag(name), item]


@pytest.fixture
def train(command, tmp_path):
    """Train through the command and through Python, which must agree. Return the model."""

    def both(*names, **options):
        paths, flags = [INPUTS / name for name in names], as_flags(TINY | options)
        out = "--out", tmp_path / "run", "--overwrite", "--json"
        summary = command("train", "classify", *paths, *flags, *out).json
        model = foretell.train("classify", paths, **TINY | options)
        assert all(summary[key] == model.summary[key] for key in ("examples", "labels"))
        return model

    return both


@pytest.fixture
def refused(command, tmp_path):
    def both(cause, *names, **options):
        paths, flags = [INPUTS / name for name in names], as_flags(TINY | options)
        result = command("train", "classify", *paths, *flags, "--out", tmp_path / "refused")
        assert result.status == 2 and cause in result.err
        with pytest.raises(InputError, match=cause):
            foretell.train("classify", paths, **TINY | options)
        return result.err

    return both


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def saved(path, rows):
    if path.suffix == ".jsonl":
        return write_jsonl(path, rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def rows_for(kind, count):
    if kind == "lm":
        return [{"text": prose(8, seed)} for seed in range(count)]
    if kind == "replies":
        return [{"prompt": row["text"], "completion": row["label"]} for row in colour_texts(count)]
    return records_for(kind, count)


def task_of(kind):
    return "lm" if kind == "replies" else kind


def as_read(kind, source, **flags):
    """Return the checksums of all that training would learn from."""
    reading = Reading(**flags)
    recipe = spec_of(task_of(kind)).recipe_for(source, reading)
    return recipe.read(source, None, Training(), reading).checksums


@pytest.fixture(scope="module")
def models():
    return {kind: foretell.train(task_of(kind), rows_for(kind, 12), **TINY) for kind in KINDS}


def results(kind, model, source, **flags):
    answers = None if task_of(kind) == "lm" else model.predict(source, **flags)
    metrics = model.evaluate(source, **flags)
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    return as_read(kind, source, **flags), numbers, answers


@pytest.mark.parametrize("kind", KINDS)
def test_an_unnamed_column_changes_no_result(kind, models, tmp_path):
    draw, rows = random.Random(0), rows_for(kind, 12)
    expected = results(kind, models[kind], rows)
    for number, (name, values) in enumerate(COLUMNS):
        cells = [{name: draw.choice(values)} for _ in rows]
        first = draw.random() < 0.5
        wider = [new | row if first else row | new for row, new in zip(rows, cells, strict=True)]
        source = saved(tmp_path / f"{number}{draw.choice(['.csv', '.jsonl'])}", wider)
        assert results(kind, models[kind], source) == expected, name


@pytest.mark.parametrize("name", ["review", "Sentence"])
def test_replies_stay_replies_beside_a_lesser_name_for_text(models, tmp_path, name):
    pairs = rows_for("replies", 12)
    roles = {"prompt": "user", "completion": "assistant"}
    chats = [{"messages": [{"role": roles[k], "content": row[k]} for k in row]} for row in pairs]
    texts = [{"text": prose(8, seed)} for seed in range(12)]
    for rows in pairs, chats:
        wider = [{name: text["text"]} | row for text, row in zip(texts, rows, strict=True)]
        path = saved(tmp_path / "a.csv", wider)
        assert results("replies", models["replies"], path) == results(
            "replies", models["replies"], rows
        )
        assert as_read("lm", path, text_column=name) == as_read("lm", texts)
    with_prompts = [{name: row["text"], "prompt": "Well?"} for row in texts]
    assert as_read("lm", with_prompts) == as_read("lm", texts)


def test_an_empty_second_text_is_learned_and_answered():
    rows = [row | {"text_pair": "the mat"} for row in colour_texts(12)]
    rows[0]["text_pair"] = ""
    model = foretell.train("classify", rows, **TINY)
    assert model.evaluate(rows)["examples"] == len(model.predict(rows)) == 12


@pytest.mark.parametrize("kind", KINDS)
def test_several_files_give_what_their_join_gives(kind, models, tmp_path):
    draw, rows = random.Random(0), rows_for(kind, 12)
    text, label = list(rows[0])[0], list(rows[0])[-1]
    # Some texts come again, in another case and with another label.
    if kind in ("classify", "regress", "replies"):
        rows += [
            {text: rows[index][text].upper(), label: rows[index + 1][label]} for index in range(4)
        ]
    elif kind != "lm":
        other = {"choose": lambda label: int(not label), "tag": lambda labels: ["O"] * len(labels)}[
            kind
        ]
        rows += [row | {label: other(row[label])} for row in rows[:4]]
    for number in range(3):
        draw.shuffle(rows)
        parts = rows[: (cut := draw.randint(6, len(rows) - 6))], rows[cut:]
        files = [
            saved(tmp_path / f"{number}{end}", part)
            for end, part in zip((".csv", ".jsonl"), parts, strict=True)
        ]
        for order in 1, -1:
            joined = [row for part in parts[::order] for row in part]
            assert as_read(kind, files[::order]) == as_read(kind, joined)
            metrics, whole = (models[kind].evaluate(data) for data in (files[::order], joined))
            assert metrics["loss"] == pytest.approx(whole["loss"])


@pytest.mark.parametrize("name", ["col-use.csv", "col-status-rejected.csv"])
def test_every_row_counts_whatever_a_column_is_called(train, command, tmp_path, name):
    model = train(name)
    assert (model.summary["examples"], model.summary["data_changes"]) == (24, {})
    assert model.evaluate(INPUTS / name)["examples"] == 24
    assert command("eval", tmp_path / "run", INPUTS / name, "--json").json["examples"] == 24


@pytest.mark.parametrize("order", [1, -1])
def test_a_later_file_corrects_nothing(train, order):
    names = ["repeat-jan.csv", "repeat-feb.csv"][::order]
    model, rows = train(*names), [row for name in names for row in table(INPUTS / name)]
    assert set(model.summary["labels"]) == {row["label"] for row in rows}
    metrics = model.evaluate([INPUTS / name for name in names])
    assert (metrics["examples"], metrics["accuracy"]) == (22, model.evaluate(rows)["accuracy"])


def test_a_file_for_each_annotator_keeps_every_label(train):
    names = "doccano-ann.jsonl", "doccano-bo.jsonl"
    metrics = train(*names).evaluate([INPUTS / name for name in names])
    supports = {name: scores["support"] for name, scores in metrics["classes"].items()}
    assert supports == {"billing": 6, "delivery": 6, "login": 6, "urgent": 5}


def test_files_must_have_the_same_label_column(refused):
    refused("under 'label'", "files-a.csv", "files-b-codes.csv")
    refused("under 'sentiment'", "files-a.csv", "files-b-sentiment.csv")
    files = "files-a-intent.csv", "files-b-intents.csv"
    refused("has no column 'intent'", *files, label_column="intent")


def test_a_second_text_is_taken_only_beside_its_partner_or_by_name(train):
    def parts(**flags):
        data = spec_of("classify").recipe_for(path, reading := Reading(**flags))
        return data.read(path, None, Training(), reading).train[0].parts

    path, text = INPUTS / "question-2.csv", "I was charged twice for one order"
    assert train("question-2.csv", text_column="Question 3").predict([text])[0]["label"]
    assert parts(text_column="Question 3") == (text,)
    assert parts(text_column="Question 3", pair_column="Question 2") == (text, "Agree")
    assert parts() == ("Yes", "Agree")
    assert parts(text_column="Question 1", pair_column="") == ("Yes",)


def test_a_code_page_is_refused_with_a_remedy_that_works(train, refused):
    message = refused("line 2 is not UTF-8", "iso-8859-2.csv")
    assert "--encoding cp1252" in message
    assert train("iso-8859-2.csv", encoding="iso-8859-2").summary["examples"] > 1


def test_a_record_without_the_label_is_unlabelled(train, refused):
    refused("record 6 lacks the label", "missing-key.json", label_column="intents")
    model = train("missing-key.json", label_column="intents", skip_unlabelled=True)
    flags = {"label_column": "intents", "skip_unlabelled": True}
    assert model.evaluate(INPUTS / "missing-key.json", **flags)["examples"] == 21


def test_a_record_without_the_label_takes_none_from_another_column():
    rows = [{"text": "a", "score": 3}, *({**row, "score": 1} for row in colour_texts(6))]
    assert as_read("classify", rows, skip_unlabelled=True) == as_read("classify", rows[1:])


@pytest.mark.parametrize(
    "flags", [{"text_column": list("abcde")}, {"text_column": ["a"], "pair_column": "text"}]
)
def test_one_text_is_refused_where_the_model_reads_more(command, tmp_path, flags):
    rows = [dict.fromkeys("abcde", row["text"]) | row for row in colour_texts(12)]
    model = foretell.train("classify", rows, out=tmp_path / "run", **TINY | flags)
    names = "'a', 'text'" if "pair_column" in flags else "'a', 'b', 'c', 'd', 'e'"
    with pytest.raises(InputError, match=f"has one text.*{names}"):
        model.predict(["the cat"])
    result = command("predict", tmp_path / "run", saved(tmp_path / "a.csv", [{"text": "the cat"}]))
    assert result.status == 2 and names in result.err
    assert len(model.predict(rows)) == 12
    task = restored(model._checkpoint)
    with TestClient(application(task.predictor(), "")) as client:
        assert (
            client.post("/predict", json={"texts": [shape_of(task.codec).example]}).status_code
            == 200
        )
        answer = client.post("/predict", json={"texts": ["the cat"]})
        assert answer.status_code == 422 and names in answer.text


@pytest.mark.parametrize("kind", KINDS)
def test_where_gives_what_a_file_of_those_rows_gives(kind, models, tmp_path):
    rows = [row | {"Part": "abc"[index // 6]} for index, row in enumerate(rows_for(kind, 18))]
    path, expected = saved(tmp_path / "a.csv", rows), results(kind, models[kind], rows[:12])
    for where in ["part=a", "part= B"], "Part!=c", {"part": ["a", "b"]}:
        assert results(kind, models[kind], path, where=where) == expected
    files = [saved(tmp_path / f"{index}.jsonl", rows[index : index + 6]) for index in (0, 6, 12)]
    assert as_read(kind, files, where=["part=a", "part=b"]) == expected[0]


def test_where_compares_values_as_they_are_written(models):
    cells = [True, 7.0, None, ["x", "y"], "a=b", "other"]
    rows = [{"text": "the cat", "id": index, "c": cell} for index, cell in enumerate(cells)]
    for where in "c=true", "c=7", "c=", "c=y", "c=a=b", {"c": True}, ["c!=other", "id=1"]:
        assert len(models["classify"].predict(iter(rows), where=where)) == 1


def test_where_on_the_command_line(train, command, tmp_path):
    path, run = INPUTS / "col-use.csv", tmp_path / "run"
    wanted = [index for index, row in enumerate(table(path), 1) if row["use"] == "yes"]
    assert train("col-use.csv", where="use=yes").summary["examples"] == len(wanted) < 24
    flags = "--where", "use=yes", "--json"
    metrics = command("eval", run, path, *flags, "--group-by", "label").json
    assert metrics["examples"] == len(wanted)
    assert len(command("predict", run, path, *flags).json) == len(wanted)
    others = set(range(1, 25)).difference(wanted)
    picks = command("suggest", run, path, "--where", "use=no", "--json").json
    assert {pick["row"] for pick in picks} == others


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("usee=yes", "has no column 'usee'"),
        ("usee!=no", "has no column 'usee'"),
        ("use=yse", "has 'yse' under 'use'; its values are 'no', 'yes'"),
        (["use=yes", "use=maybe"], "has 'maybe' under 'use'"),
        (["use=yes", "use!=yes"], "meets every condition"),
        ("use", "takes COLUMN=VALUE"),
    ],
)
def test_a_misspelt_where_is_refused(refused, where, cause):
    refused(cause, "col-use.csv", where=where)


def test_where_is_refused_for_what_is_no_table(tmp_path):
    (tmp_path / "a.txt").write_text("use\nyes\n", encoding="utf-8")
    (tmp_path / "a.conll").write_text("token\ttag\tuse\nAnn\tB-PER\tyes\n", encoding="utf-8")
    for kind, name in ("classify", ""), ("lm", ""), ("lm", "a.txt"), ("tag", "a.conll"):
        with pytest.raises(InputError, match="--where"):
            as_read(kind, tmp_path / name, where="use=yes")


def test_the_first_row_and_the_classes_are_shown_as_text(command, tmp_path):
    rows = [{"text": "[red]a\x1b[2J\nb\u202e", "label": "[b]x\x07"}] * 2 + colour_texts(6)
    flags = "--label-kind", "text", "--out", tmp_path / "run", *as_flags(TINY)
    said = command("train", "classify", saved(tmp_path / "a.jsonl", rows), *flags).err
    assert r"text: '[red]a\x1b[2J\nb\u202e'" in said and r"label: '[b]x\x07'" in said
    counts = Counter(row["label"] for row in rows)
    assert all(f"{name!r}: {count}" in said for name, count in counts.items())
    assert said.index("The first row") < said.index("Training classify")


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("lm", "The text starts: 'quickly"),
        ("replies", "assistant: 'red'"),
        ("choose", "Right answers: option "),
        ("regress", "The labels run from 1000 to 1100."),
        ("tag", "Entities of each type: 'colour': 12"),
    ],
)
def test_every_task_shows_what_it_read(capsys, kind, shown):
    foretell.train(task_of(kind), rows_for(kind, 12), progress=True, **TINY)
    assert shown in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "advice", "added"),
    [
        ("unfinished-later-file", None, []),
        ("unfinished-use-column", "add --where use=yes", ["--where", "use=yes"]),
        ("unfinished-code-page", "add --encoding cp1252", ["--encoding", "cp1252"]),
        (
            "unfinished-second-text",
            "add --pair-column 'Question 2'",
            ["--pair-column", "Question 2"],
        ),
        ("unfinished-signed-labels", None, []),
        ("unfinished-signed-classes", None, []),
        ("unfinished-review-column", None, []),
    ],
)
def test_a_run_that_was_read_by_a_guess_resumes(command, tmp_path, name, advice, added):
    folder = FIXTURES / "format-3"
    runs = json.loads((folder / "expected.json").read_bytes())["guessed"]
    expected = (runs | json.loads((folder / "read-otherwise.json").read_bytes()))[name]
    run, options = shutil.copytree(folder / name, tmp_path / "run"), expected["options"]
    task, data = options.pop("task"), options.pop("data")
    words = "train", task, *([data] if isinstance(data, str) else data), *as_flags(options)
    with chdir(folder):
        if advice:
            result = command(*words, "--out", run, "--resume")
            assert result.status == 2 and advice in result.err
        assert command(*words, "--out", run, "--resume", *added).status == 0
    log = map(json.loads, (run / "metrics.jsonl").read_bytes().splitlines())
    losses = [entry.get("valid", entry)["loss"] for entry in log]
    assert losses == pytest.approx(expected["losses"], rel=1e-4)
