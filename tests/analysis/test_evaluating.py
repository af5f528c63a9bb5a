"""Thresholds, groups, explanations and comparisons, against brute force, scikit-learn and SciPy."""

import csv
import random
import re
import weakref
from pathlib import Path

import numpy as np
import pytest
from conftest import COLOURS, colour_texts, prose, randomised, records_for, tiny, write_jsonl
from sklearn.calibration import calibration_curve
from sklearn.metrics import f1_score, precision_score, recall_score

import foretell
from foretell import InputError
from foretell.api import comparing
from foretell.checkpoints import loading as opening
from foretell.checkpoints.folder import Checkpoint
from foretell.checkpoints.loading import load_backbone
from foretell.metrics.scores import class_metrics, label_set_metrics
from foretell.models.backbone import Backbone
from foretell.predict.predictor import Predictor
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import Number, OneClass, SeveralLabels
from foretell.tokens.tokenizer import train_bpe, train_characters

KINDS = "classify", "several", "regress", "choose", "tag", "words", "lm"


def rows(kind, count, seed=0):
    if kind == "several":
        texts = colour_texts(count, seed)
        found = [
            {"text": row["text"], "labels": [row["label"], "any"][: index % 3]}
            for index, row in enumerate(texts)
        ]
    elif kind == "words":  # tags that mark no entities
        tagged = records_for("tag", count, seed)
        found = [
            row | {"labels": [f"n{len(word) % 3}" for word in row["tokens"]]} for row in tagged
        ]
    else:
        found = records_for(kind, count, seed)
    return [row | {"meta": {"team": "ab"[index % 5 > 1]}} for index, row in enumerate(found)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two half-trained runs of each kind, which still make mistakes."""
    folder = tmp_path_factory.mktemp("evaluating")

    def run(kind, steps=8):
        if not (out := folder / f"{kind}-{steps}").exists():
            task = {"several": "classify", "words": "tag"}.get(kind, kind)
            small = {"base": "scratch", "layers": 1, "width": 16, "lr": 0.02}
            foretell.train(task, rows(kind, 40), out=out, steps=steps, **small)
        return str(out)

    return run


def test_the_weakest_classes_and_commonest_confusions_come_first():
    found = class_metrics("abcd", [0, 0, 1, 1, 1, 2], [0, 3, 2, 2, 1, 2])
    assert found["weakest_classes"] == ["b", "c", "a", "d"]
    assert [tuple(pair.values()) for pair in found["confused_pairs"]] == [
        ("b", "c", 2),
        ("a", "d", 1),
    ]
    wanted, predicted = np.array([[[1, 0, 1], [1, 1, 0]], [[0, 1, 1], [0, 1, 0]]], bool)
    confusion = label_set_metrics("abc", wanted, predicted)["confusion"]
    assert confusion == {"a": {"b": 1}, "b": {"b": 1}, "c": {"c": 1}}


@pytest.mark.parametrize("kind", ["classify", "choose", "words"])
def test_the_threshold_table_says_what_predict_does(runs, kind):
    model = foretell.load(runs(kind, 30 if kind == "classify" else 8))
    data = rows(kind, 40, seed=1)

    def labels(records):
        return [label for row in records for label in row.get("labels", [row.get("label")])]

    table = model.evaluate(data)["thresholds"]
    for row in table:
        pairs = zip(
            labels(model.predict(data, threshold=row["threshold"])), labels(data), strict=True
        )
        right = [found == true for found, true in pairs if found is not None]
        assert row["automated"] == len(right) / len(labels(data))
        assert row["accuracy"] == (np.mean(right) if right else None)
    assert any(0 < row["automated"] < 1 for row in table)


def test_for_several_labels_the_threshold_replaces_the_fitted_one(runs):
    model, data = foretell.load(runs("several")), rows("several", 40, seed=1)
    metrics = model.evaluate(data)

    def flags(records):
        return [[name in row["labels"] for name in (*COLOURS[:3], "any")] for row in records]

    for row in metrics["thresholds"]:
        sides = flags(data), flags(model.predict(data, threshold=row["threshold"]))
        for name, score in (
            ("precision", precision_score),
            ("recall", recall_score),
            ("f1", f1_score),
        ):
            assert (row[name] or 0) == pytest.approx(
                score(*sides, average="micro", zero_division=0)
            )
    assert all(mistake["missed"] or mistake["extra"] for mistake in metrics["mistakes"])


def test_an_unsure_entity_is_left_out_and_its_tags_are_null(runs):
    model, data = foretell.load(runs("tag")), rows("tag", 30, seed=1)
    plain = model.predict(data)
    middle = np.median([entity["confidence"] for result in plain for entity in result["entities"]])
    for before, after in zip(plain, model.predict(data, threshold=middle), strict=True):
        assert after["entities"] == [
            entity for entity in before["entities"] if entity["confidence"] >= middle
        ]
        assert after["labels"].count(None) == len(before["entities"]) - len(after["entities"])
    for row in model.evaluate(data)["thresholds"]:
        found = [
            e for result in plain for e in result["entities"] if e["confidence"] >= row["threshold"]
        ]
        assert row["recall"] == sum(entity["text"] in COLOURS for entity in found) / len(data)


def test_the_reliability_curve_is_scikit_learns(runs):
    model, data = foretell.load(runs("classify", 30)), rows("classify", 90, seed=1)
    found = model.predict(data)
    right = [result["label"] == true["label"] for result, true in zip(found, data, strict=True)]
    confidence = [max(result["probabilities"].values()) for result in found]
    curve = [(point["actual"], point["predicted"]) for point in model.evaluate(data)["reliability"]]
    np.testing.assert_allclose(np.transpose(curve), calibration_curve(right, confidence, n_bins=10))


def test_abstaining_shows_in_the_terminal_and_the_file(runs, command, tmp_path):
    arguments = (
        "predict",
        runs("classify"),
        "--text",
        "a red cat",
        "",
        "--threshold",
        1,
        "--explain",
    )
    answer, words, blank = command(*arguments).out.splitlines()
    assert answer.startswith("(unsure)\t0.") and " red" in words and not blank
    assert command(*arguments, "--out", tmp_path / "out.csv").status == 0
    row, _ = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert not row["predicted_label"] and float(row["confidence"]) and '"red"' in row["words"]


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("classify", ["predict", "--threshold", 80], "at most 1, not 80"),
        ("classify", ["predict", "--threshold", "nan"], "at most 1, not nan"),
        ("regress", ["predict", "--threshold", 0], "not to regress"),
        ("tag", ["predict", "--explain"], "only to classify, regress"),
        ("choose", ["predict", "--explain"], "only to classify, regress"),
        ("classify", ["eval", "--group-by", "desk"], "no column 'desk'; its columns are 'text'"),
        ("lm", ["eval", "--group-by", "desk"], "no column 'desk'"),
        ("classify", ["eval", "--group-by", "meta"], "dotted path"),
        ("classify", ["eval", "--report", "page.pdf"], "--report page.pdf must end in .html"),
    ],
)
def test_refusals(runs, command, tmp_path, kind, flags, message):
    data = write_jsonl(tmp_path / "data.jsonl", rows(kind, 6))
    result = command(flags[0], runs(kind), data, *flags[1:])
    assert result.status == 2 and message in result.err and not result.out


@pytest.mark.parametrize("kind", [*KINDS, "zero-shot"])
def test_a_group_has_the_figures_of_its_rows_alone(runs, published, command, tmp_path, kind):
    folder, task = (
        (published["gpt2"].folder, "choose") if kind == "zero-shot" else (runs(kind), None)
    )
    model, data = foretell.load(folder), rows(task or kind, 15, seed=1)
    metrics = model.evaluate(data, task=task, group_by="meta.team")
    assert list(groups := metrics.pop("groups")) == ["a", "b"]
    assert metrics == model.evaluate(data, task=task) | {"group_by": "meta.team"}
    for team, measured in groups.items():
        alone = model.evaluate([row for row in data if row["meta"]["team"] == team], task=task)
        assert {"examples", "loss"} < measured.keys()
        assert all(
            value == pytest.approx(alone[name], abs=1e-4) for name, value in measured.items()
        )
    flags = "--group-by", "meta.team", "--report", (page := tmp_path / "page.html")
    arguments = "eval", folder, write_jsonl(tmp_path / "data.jsonl", data), *flags
    assert "\nmeta.team  examples" in command(*arguments, *["--task", task] * bool(task)).out
    assert "By <bdi>meta.team" in page.read_text(encoding="utf-8")
    assert "already exists. Remove it, or choose another --report" in command(*arguments).err


def test_groups_of_lists_gaps_and_numbers(runs, tmp_path):
    values = [{"g": ["x", "y"]}, {"g": " x"}, {}, {"g": None}, {"g": 7.0}, {"g": "7"}, {"g": []}]
    data = [row | value for row, value in zip(rows("classify", 7), values, strict=True)]
    model = foretell.load(runs("classify"))
    groups = model.evaluate(data, group_by="g")["groups"]
    assert {name: scores["examples"] for name, scores in groups.items()} == {
        "": 3,
        "7": 2,
        "x": 2,
        "y": 1,
    }
    with pytest.raises(InputError, match="more than 1,000 different values"):
        model.evaluate([data[0] | {"g": index} for index in range(1001)], group_by="g")
    (tmp_path / "plain.txt").write_text(prose(20), encoding="utf-8")
    with pytest.raises(InputError, match="`group_by` needs a table"):
        foretell.load(runs("lm")).evaluate(tmp_path / "plain.txt", group_by="g")


def test_macro_f1_is_over_the_classes_that_a_group_or_a_file_has(runs, command, tmp_path):
    model, data = foretell.load(runs("classify", 30)), rows("classify", 45, seed=1)
    data[0]["label"], data[1]["label"] = data[1]["label"], data[0]["label"]
    path = write_jsonl(tmp_path / "data.jsonl", data)
    groups = command("eval", runs("classify", 30), path, "--group-by", "label", "--json").json[
        "groups"
    ]
    assert any(0 < scores["accuracy"] < 1 for scores in groups.values())
    for label, measured in groups.items():
        own = [row for row in data if row["label"] == label]
        found = [result["label"] for result in model.predict(own)]
        expected = f1_score([label] * len(own), found, labels=[label], average="macro")
        assert measured["macro_f1"] == model.evaluate(own)["macro_f1"] == pytest.approx(expected)
        assert measured["macro_f1_interval"][0] <= expected <= measured["macro_f1_interval"][1]


HEADLINES = {
    "classify": ["accuracy", "macro_f1"],
    "several": ["micro_f1", "macro_f1", "exact_match"],
    "regress": ["pearson", "spearman", "mae", "rmse"],
    "choose": ["accuracy"],
    "tag": ["entity_f1", "accuracy"],
    "lm": ["perplexity", "bits_per_byte"],
}


@pytest.mark.parametrize("kind", HEADLINES)
def test_every_headline_figure_has_an_interval(runs, command, tmp_path, kind):
    model, data = foretell.load(runs(kind)), rows(kind, 15, seed=1)
    printed = command("eval", runs(kind), write_jsonl(tmp_path / "a.jsonl", data), "--json").json
    for measured in model.summary["valid"], model.evaluate(data[:1]):
        assert {f"{name}_interval" for name in HEADLINES[kind]} <= measured.keys()
    for measured in printed, model.evaluate(data):
        for name in HEADLINES[kind]:
            low, high = measured[f"{name}_interval"]
            assert low <= measured[name] <= high and low < high


def test_one_text_has_an_interval_over_its_windows_and_replies_over_conversations(published):
    model = foretell.load(published["gpt2"].folder)
    replies = [{"prompt": "the cat", "completion": prose(3, seed)} for seed in range(8)]
    for data in [prose(200)], replies:
        low, high = (measured := model.evaluate(data))["perplexity_interval"]
        assert low < measured["perplexity"] < high
    assert model.evaluate(["the cat"])["perplexity_interval"] is None


def test_unknown_characters_are_counted_once():
    data = [row | {"text": row["text"] + "é"} for row in rows("lm", 6)]
    letters = train_characters([prose(200), *COLOURS])
    model = foretell.Model(Checkpoint(Backbone(tiny(vocab_size=len(letters)), letters)))
    with pytest.warns(UserWarning, match="6 characters are not in") as heard:
        metrics = model.evaluate(data, group_by="meta.team")
    assert metrics["data_changes"] == {"unknown_characters": 6} and len(heard) == 1


def learning(monkeypatch, *counts):
    """Each model in turn has learned so many of the first rows."""
    tasks = []

    def has_learned(task, example):
        tasks.extend([task.engine] * (task.engine not in tasks))
        return example.record.cells["at"] < counts[tasks.index(task.engine) % len(counts)]

    monkeypatch.setattr(Predictor, "has_learned", has_learned)


@pytest.mark.parametrize("kind", ["classify", "regress", "tag"])
def test_eval_also_gives_the_figures_without_training_rows(
    runs, command, monkeypatch, tmp_path, kind
):
    model = foretell.load(runs(kind))
    data = [row | {"at": index} for index, row in enumerate(rows(kind, 20, seed=1))]
    whole, rest = model.evaluate(data), model.evaluate(data[8:])
    assert whole["learned_rows"] == 0 and "unseen" not in whole
    learning(monkeypatch, 8)
    path = write_jsonl(tmp_path / "a.jsonl", data)
    for found in model.evaluate(data), command("eval", runs(kind), path, "--json").json:
        assert found["learned_rows"] == 8 and found["loss"] == whole["loss"]
        assert {"examples", f"{HEADLINES[kind][0]}_interval"} < found["unseen"].keys()
        assert all(
            value == pytest.approx(rest[name], abs=1e-3) for name, value in found["unseen"].items()
        )
    assert model.evaluate(data[:8])["unseen"] == {"examples": 0}
    groups = model.evaluate(data, group_by="meta.team")["groups"]
    assert [scores["learned_rows"] for scores in groups.values()] == [4, 4]
    printed = command("eval", runs(kind), path).out
    assert "learned from 8 of these 20 rows" in printed
    assert re.search(r"On the other rows:\nexamples +12\n", printed)


def test_rows_that_any_model_learned_count_in_no_difference(runs, command, monkeypatch, tmp_path):
    names = [runs("classify", 1), runs("classify", 30)]
    data = [row | {"at": index} for index, row in enumerate(rows("classify", 60, seed=1))]
    monkeypatch.setattr("gc.collect", lambda: 0)  # which takes most of the time
    whole, rest = foretell.compare(data, names), foretell.compare(data[20:], names)
    assert whole["differences"][0]["better"] == names[1]
    learning(monkeypatch, 5, 20)
    found = foretell.compare(data, names)
    assert (found["examples"], found["learned_rows"], found["unseen_examples"]) == (60, 20, 40)
    for pair in rest["differences"]:
        # These rows are 20 later in the whole.
        for row in pair["broken"] + pair["mended"] + pair["still_wrong"]:
            row["where"] = f"Record {int(row['where'].split()[1]) + 20}"
    assert found["differences"] == rest["differences"]
    for scores, on_all, on_rest in zip(
        found["models"], whole["models"], rest["models"], strict=True
    ):
        assert scores["accuracy"] == on_all["accuracy"]
        assert scores["unseen"]["accuracy_interval"] == on_rest["accuracy_interval"]
    for count in 20, 23:
        path = write_jsonl(tmp_path / f"{count}.jsonl", data[:count])
        assert "cannot tell" in command("compare", path, *names).out


def test_two_rows_cannot_tell_models_apart(command, tmp_path):
    data = tmp_path / "two.csv"  # neither text is trained on, or it would count in no difference
    data.write_text("text,label\nbad bad bad,pos\nbad bad bad bad,pos\n", "utf-8")
    names = [tmp_path / "wrong", tmp_path / "right"]
    for name, labels in zip(names, (["neg", "pos"], ["pos", "neg"]), strict=True):
        texts = [{"text": a, "label": b} for a, b in zip(("bad bad", "good"), labels, strict=True)]
        foretell.train(
            "classify",
            texts * 5,
            valid=[texts[0] | {"text": "bad"}],
            out=name,
            base="scratch",
            layers=1,
            width=16,
            lr=0.02,
            steps=12,
        )
    for result in foretell.compare(data, names), command("compare", data, *names, "--json").json:
        (difference,) = result["differences"]
        assert result["unseen_examples"] == 2
        assert (
            difference["difference"] == 1
            and difference["better"] is None
            and difference["interval"][0] < 0
        )


def untrained(backbone, target=None, **settings):
    task = TextModel(backbone, target or OneClass(["a", "b", "c"]), **settings)
    randomised(task.head)
    return foretell.Model(task.checkpoint())


def cut(text, word):
    return text[: word["start"]] + " " + text[word["end"] :]


@pytest.mark.parametrize("target", [None, Number(100, 10), SeveralLabels(list("abcdef"))])
def test_an_effect_is_the_change_without_the_word(encoders, target):
    model = untrained(
        load_backbone(encoders["bert"].folder), target, paired=True, pair_order="both"
    )
    draw = random.Random(0)
    for seed in range(3):
        spaced = (
            prose(4, seed + shift).replace(" ", draw.choice([" ", "<br />", "\r\n"]))
            for shift in (0, 9)
        )
        pair = dict(zip(("text", "pair"), (f" <br> zebra {text}" for text in spaced), strict=True))
        (whole,) = model.predict([tuple(pair.values())], explain=True)
        assert [word["text"] for word in whole["words"][:5]] == ["zebra", *prose(4, seed).split()]
        assert all(
            pair[word["part"]][word["start"] : word["end"]] == word["text"]
            for word in whole["words"]
        )
        shorter = [pair | {word["part"]: cut(pair[word["part"]], word)} for word in whole["words"]]
        answer = whole.get("labels") or [whole.get("label")]
        found = [whole, *model.predict([tuple(word.values()) for word in shorter])]
        before, *after = (
            result.get("value") or sum(map(result["probabilities"].get, answer)) for result in found
        )
        effects = [word["effect"] for word in whole["words"]]
        np.testing.assert_allclose(effects, before - np.array(after), atol=1e-4)
        assert len(effects) == 10 and max(map(abs, effects)) > 1e-3


@pytest.mark.parametrize("merged", [False, True])
def test_a_text_without_spaces_is_explained(merged):
    text = "东京大学很好😀"
    tokenizer = train_bpe(["东京", "大学"] * 9, 300) if merged else train_characters([text])
    model = untrained(Backbone(tiny(vocab_size=len(tokenizer)), tokenizer))
    (whole,) = model.predict([text], explain=True)
    assert [word["text"] for word in whole["words"]] == (
        ["东京", "大学", *"很好😀"] if merged else [*text]
    )
    for word in whole["words"]:
        (after,) = model.predict([text.replace(word["text"], "")])
        before, after = (result["probabilities"][whole["label"]] for result in (whole, after))
        assert word["effect"] == pytest.approx(before - after, abs=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_words_of_any_text_are_in_order_and_in_place(encoders, family):
    model = untrained(load_backbone(encoders[family].folder), max_tokens=12)
    draw, pieces = random.Random(0), [*" \t\r\n\x00\u200b\u0301\xa0.'日ก😀", "<br>", "cat", "é"]
    texts = ["".join(draw.choices(pieces, k=draw.randrange(14))) for _ in range(150)]
    for text, found in zip(texts, model.predict(texts, explain=True), strict=True):
        places = [word[end] for word in found["words"] for end in ("start", "end")]
        assert places == sorted(places)
        assert all(
            text[word["start"] : word["end"]] == word["text"] != "" for word in found["words"]
        )


@pytest.mark.parametrize("long", ["head-tail", "windows"])
def test_a_long_text_is_explained_at_a_bounded_cost(encoders, monkeypatch, long):
    model = untrained(load_backbone(encoders["bert"].folder), long=long)
    read, logits = [], TextModel.logits

    def counted(self, packed):
        read.append(packed.tokens)
        return logits(self, packed)

    monkeypatch.setattr(TextModel, "logits", counted)
    model.predict([text := prose(2000)])
    plain, read[:] = sum(read), []
    (whole,) = model.predict([text], explain=True)
    assert sum(read) <= 16_384 + 4 * plain
    assert all(text[word["start"] : word["end"]] == word["text"] for word in whole["words"])
    words = text.split()
    kept = words if long == "windows" else words[:49] + words[-149:]
    assert [word for part in whole["words"] for word in part["text"].split()] == kept


def test_a_word_in_one_window_moves_the_mean_of_all(encoders):
    model = untrained(
        load_backbone(encoders["bert"].folder), Number(0, 1), long="windows", max_tokens=5
    )
    (whole,) = model.predict(["the cat sat on a mat"], explain=True)
    with_it, without = (result["value"] for result in model.predict(["on a mat", "on mat"]))
    assert whole["words"][4]["effect"] == pytest.approx((with_it - without) / 2, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_compare_gives_evals_figures_with_one_model_in_memory(runs, monkeypatch, kind):
    names, data, loaded = [runs(kind, 1), runs(kind)], rows(kind, 30, seed=1), []

    def load(*arguments, load=opening.load_for_use):
        assert not any(model() for model in loaded)
        checkpoint = load(*arguments)
        loaded.append(weakref.ref(checkpoint.backbone.transformer))
        return checkpoint

    monkeypatch.setattr(opening, "load_for_use", load)
    result = comparing.compare(iter(data), names)
    monkeypatch.undo()
    old, new = (foretell.load(name).evaluate(data)[result["metric"]] for name in names)
    assert [scores[result["metric"]] for scores in result["models"]] == pytest.approx([old, new])
    key = result["metric"] + "_interval"
    assert result["models"][1][key] == pytest.approx(
        foretell.load(names[1]).evaluate(data)[key], rel=0.05
    )
    assert result["differences"][0]["difference"] == pytest.approx(new - old) and len(loaded) == 2


def test_the_compare_command(runs, command, tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", records := rows("classify", 90, seed=1))
    names = [runs("classify", 1), runs("classify", 30), runs("classify", 1)]
    result = command("compare", data, *names, "--json").json
    old, new = (
        [
            1.0 * (result["label"] == row["label"])
            for result, row in zip(found, records, strict=True)
        ]
        for found in (foretell.load(name).predict(data) for name in names[:2])
    )
    gain, same, loss = result["differences"]
    low, high = gain["interval"]
    assert 0 < low < gain["difference"] < high <= 1
    assert gain["difference"] == pytest.approx(np.mean(new) - np.mean(old))
    assert [change["better"] for change in (gain, same, loss)] == [names[1], None, names[1]]
    size = (Path(names[0]) / "model.safetensors").stat().st_size / 1e6
    assert result["models"][0]["megabytes"] == pytest.approx(size, rel=0.1)
    assert "-0.0301 to +0.0301  cannot tell" in command("compare", data, *names).out
    for others, message in [
        ([], "two or more"),
        ([runs("regress")], "different tasks"),
        ([runs("several")], "classify with several labels"),
        (["./absent"], "absent"),
    ]:
        result = command("compare", data, names[0], *others)
        assert result.status == 2 and message in result.err
