"""Models with different classes, against their own predictions and scikit-learn."""

import numpy as np
import pytest
from conftest import COLOURS, WORDS, prose, write_jsonl
from sklearn.metrics import f1_score

import foretell
from foretell import InputError

SMALL = {"base": "scratch", "layers": 1, "width": 16, "lr": 0.02}
KINDS = "one", "several", "entities"


def rows(kind, count, colours, seed=0, names={}):  # noqa: B006
    """A text's colour is its class. With several labels, so is a cat."""
    draw, found = np.random.default_rng(seed), []
    for index in range(count):
        colour = colours[index % len(colours)]
        words = draw.permutation([*draw.choice(WORDS, 5), colour]).tolist()
        name, text = names.get(colour, colour), " ".join(words)
        found.append(
            {
                "one": {"text": text, "label": name},
                "several": {"text": text, "labels": [name] + ["cat"] * ("cat" in words)},
                "entities": {
                    "tokens": words,
                    "labels": [f"B-{name}" if word == colour else "O" for word in words],
                },
            }[kind]
        )
    return found


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The old run lacks black, and calls red crimson. The new one is half trained."""
    folder = tmp_path_factory.mktemp("comparing")

    def pair(kind):
        task, old, new = (
            "tag" if kind == "entities" else "classify",
            *(folder / kind / age for age in ("old", "new")),
        )
        if not new.exists():
            data = rows(kind, 45, COLOURS[:3], names={"red": "crimson"})
            foretell.train(task, data, out=old, steps=20, **SMALL)
            foretell.train(
                task, rows(kind, 48, COLOURS, 1), out=new, steps=7 if task != "tag" else 30, **SMALL
            )
        return str(old), str(new)

    return pair


def marks(record):
    if "tokens" in record:  # each entity is one word
        return {(index, tag[2:]) for index, tag in enumerate(record["labels"]) if tag != "O"}
    return {(0, label) for label in record.get("labels", [record.get("label")])}


def f1(wanted, found, names):
    columns = [(index, name) for index in range(6) for name in names]
    sides = ([column in row for row in side for column in columns] for side in (wanted, found))
    return f1_score(*sides, zero_division=0)


@pytest.mark.parametrize("kind", KINDS)
def test_models_with_different_classes(runs, command, tmp_path, kind):
    models, fresh = runs(kind), rows(kind, 60, COLOURS, 2)
    data = write_jsonl(tmp_path / "a.jsonl", fresh)
    result = command("compare", data, *models, "--rename", "crimson=red", "--json").json
    (pair,), wanted = result["differences"], list(map(marks, fresh))
    assert foretell.compare(data, models, rename={"crimson": "red"})["differences"] == [pair]
    old, new = (
        [
            {(index, name.replace("crimson", "red")) for index, name in marks(result)}
            for result in foretell.load(model).predict(fresh)
        ]
        for model in models
    )
    assert result["models"][0]["lacks"] == {"classes": ["black"], "rows": 15}
    assert "lacks" not in result["models"][1]
    names = [*COLOURS, "cat"]
    assert pair["difference"] == pytest.approx(f1(wanted, new, names) - f1(wanted, old, names))
    if kind == "one":
        gains = [(n == w) - (o == w) for w, o, n in zip(wanted, old, new, strict=True)]
        shared = np.mean([gain for index, gain in enumerate(gains) if index % 4 < 3])
    else:
        each = zip(wanted, old, new, strict=True)
        gains = [f1([w], [n], names) - f1([w], [o], names) for w, o, n in each]
        names.remove("black")
        shared = f1(wanted, new, names) - f1(wanted, old, names)
    assert pair["shared"]["difference"] == pytest.approx(shared)
    assert {scores["label"] for scores in pair["classes"]} >= {*COLOURS}
    for scores in pair["classes"]:
        expected = [f1(wanted, side, [scores["label"]]) for side in (old, new)]
        assert [scores["baseline"], scores["model"]] == pytest.approx(expected)
    texts = [row.get("text") or " ".join(row["tokens"]) for row in fresh]
    for key, sign in ("broken", -1), ("mended", 1):
        expected = [text for text, gain in zip(texts, gains, strict=True) if gain * sign > 0]
        assert [change["text"] for change in pair[key]] == expected
    assert pair["broken"] or pair["mended"]
    out = command("compare", data, *models, "--rename", "crimson=red").out
    prose = " ".join(out.split())  # where it wraps depends on the paths
    assert "lacks 1 of the data's classes (black)" in prose and "classes that all share" in prose
    assert "\nblack " in out and "    before  " in out


def test_a_changed_row_has_both_answers_and_no_learned_row_is_one(runs):
    models, learned = runs("one"), rows("one", 48, COLOURS, 1)
    result = foretell.compare(data := learned + rows("one", 40, COLOURS, 2), models)
    (pair,), predictions = (
        result["differences"],
        [foretell.load(model).predict(data) for model in models],
    )
    assert sum(scores["support"] for scores in pair["classes"]) == result["unseen_examples"] < 60
    for row in pair["broken"] + pair["mended"]:
        index = [row["text"] for row in data].index(row["text"])
        answers = [each[index]["label"] for each in (data, *predictions)]
        assert [row["label"], row["baseline"], row["model"]] == answers
        assert row["where"].endswith(str(index + 1))
        assert not foretell.load(models[1]).evaluate([data[index]])["learned_rows"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_label_that_no_model_knows_is_refused_and_the_advice_works(runs, command, tmp_path, kind):
    data = write_jsonl(tmp_path / "a.jsonl", rows(kind, 8, COLOURS, 2, {"blue": "navy"}))
    refused = command("compare", data, *runs(kind))
    assert refused.status == 2 and "line 3 has the label 'navy'" in refused.err
    assert "--rename" in refused.err and "--none-label" in refused.err

    def supports(*flags):
        (pair,) = command("compare", data, *runs(kind), *flags, "--json").json["differences"]
        return {scores["label"]: scores["support"] for scores in pair["classes"]}

    assert supports("--rename", "navy=blue")["blue"] == 2
    assert not supports("--none-label", "navy").get("blue")
    with pytest.raises(InputError, match="'scarlet', which is no label"):
        foretell.compare(data, runs(kind), rename={"navy": "blue", "scarlet": "red"})
    with pytest.raises(InputError, match="'other', which is no label"):
        foretell.compare(data, runs(kind), rename={"navy": "blue"}, none_label="other")


def test_a_row_of_no_class_is_right_only_with_no_label(runs):
    data = rows("one", 40, COLOURS, 2)
    result = foretell.compare(data, runs("one"), none_label="black", rename={"crimson": "red"})
    for model, name in zip(result["models"], runs("one"), strict=True):
        found = [
            answer["label"].replace("crimson", "red")
            for answer in foretell.load(name).predict(data)
        ]
        right = [label == row["label"] for label, row in zip(found, data, strict=True)]
        silent = sum(label == "black" and not ok for label, ok in zip(found, right, strict=True))
        assert model["accuracy"] == np.mean(right) and model.get("unanswered", 0) == silent
        assert "lacks" not in model


def test_a_zero_shot_model_has_every_class_of_the_data(runs, published):
    data, models = rows("one", 8, COLOURS, 2), (runs("one")[0], published["gpt2"].folder)
    old, new = foretell.compare(data, models, task="classify")["models"]
    assert old["lacks"] == {"classes": ["black", "red"], "rows": 4} and "lacks" not in new
    assert new["accuracy"] == foretell.load(models[1]).evaluate(data, task="classify")["accuracy"]


def test_another_spelling_is_the_same_class(runs):
    plain, loud = (rows("one", 12, COLOURS, 2, names) for names in ({}, {"blue": "BLUE"}))
    with pytest.warns(UserWarning, match="'BLUE' as 'blue'"):
        result = foretell.compare(loud, runs("one"))
    assert result["differences"] == foretell.compare(plain, runs("one"))["differences"]
    assert result["data_changes"]["labels_merged"] == 1


@pytest.mark.parametrize("kind", ["lines", "documents", "replies"])
def test_a_language_model_counts_what_it_has_learned(tmp_path, kind):
    def row(seed):
        text = " ".join(prose(6, seed).split())
        if kind == "replies":
            return {"prompt": text, "completion": text[:7]}
        return {"text": text + "\nthe end" * (kind == "documents")}

    seen, valid, fresh = (
        [row(number) for number in range(index, index + 6)] for index in (0, 10, 20)
    )
    run = tmp_path / "run"
    foretell.train("lm", seen, valid=valid, out=run, steps=1, lines=kind == "lines", **SMALL)
    model = foretell.load(run)
    mixed, alone = model.evaluate(seen[:4] + fresh), model.evaluate(fresh)
    assert (mixed["learned_rows"], alone["learned_rows"]) == (4, 0)
    assert mixed["unseen"]["loss"] == pytest.approx(alone["loss"]) != mixed["loss"]
    assert model.evaluate(seen)["unseen"] == {"examples": 0}
    if kind != "replies":
        mixed, alone = (foretell.compare(rows, run, run) for rows in (seen[:4] + fresh, fresh))
        assert mixed["learned_rows"] == (4 if kind == "lines" else 8)
        figure = mixed["models"][0]["unseen"]["bits_per_byte"]
        assert figure == pytest.approx(alone["models"][0]["bits_per_byte"])
