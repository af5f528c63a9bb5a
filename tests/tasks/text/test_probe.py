"""The default for classify and regress: a probe on a frozen encoder, then fine-tuning."""

import csv
import json
import random
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from conftest import COLOURS, INPUTS, WORDS, colour_texts, records_for, write_jsonl
from sklearn import linear_model, metrics, model_selection, preprocessing

import foretell
from foretell.checkpoints.loading import load_backbone
from foretell.data.text.records import read_texts
from foretell.metrics.scores import fit_threshold, label_set_metrics
from foretell.options import Reading, Training
from foretell.tasks import bases
from foretell.tasks.text.data import Encoded
from foretell.tasks.text.features import Features
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.probe import best_ridge, fit_probe, out_of_fold
from foretell.tasks.text.targets import Number, OneClass

ENGLISH = ["My new card has not arrived", "How do I change my PIN?", "ok", "refund please"] * 5
GERMAN = ["Meine neue Karte ist noch nicht angekommen", "Wie kann ich die PIN ändern?"] * 5
UNDETECTED = ["ካርዴ ገና አልደረሰም", "កាតរបស់ខ្ញុំមិនទាន់មកដល់", "මගේ කාඩ්පත තවම ආවේ නැහැ", "ບັດຂອງຂ້ອຍຍັງບໍ່ມາ"]


def labelled(target, labels):
    rows = [{"text": f"text {index}", "label": label} for index, label in enumerate(labels)]
    return target.with_targets(list(read_texts(rows, Reading(), labels=True)), Reading())


def colour_sets(count, seed=0):
    draw, records = random.Random(seed), []
    for _ in range(count):
        labels = sorted(draw.sample(COLOURS[:3], draw.randint(0, 2)))
        records.append({"text": " ".join([*labels, *draw.choices(WORDS, k=2)]), "labels": labels})
    return records


@pytest.fixture(scope="module")
def base(publish_encoder):
    return publish_encoder("bert", num_hidden_layers=6).folder


@pytest.fixture
def defaults(base, published, tmp_path, monkeypatch):
    """Tiny models, in folders named as the default ones are on the hub."""
    shutil.copytree(base, tmp_path / bases._ENGLISH_TEXTS)
    shutil.copytree(published["llama"].folder, tmp_path / bases.DECODER)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bases, "is_english", lambda _: True)


def test_leave_one_out_error_equals_refitting_without_each_row():
    states, target = torch.randn(30, 6, generator=torch.Generator().manual_seed(0)), Number(0, 1)
    values = (states[:, 0] + states[:, 1].sin()).tolist()
    found = best_ridge(states, labelled(target, values), target, 30)
    features = preprocessing.scale(states.double().numpy())
    ridge = linear_model.Ridge(found.penalty / 2)
    left_out = model_selection.cross_val_predict(ridge, features, values, cv=30)
    assert found.error == pytest.approx(metrics.mean_squared_error(values, left_out), rel=1e-3)


def test_the_probe_is_scikit_learns_logistic_regression():
    states, target = (
        3 + torch.randn(60, 5, generator=torch.Generator().manual_seed(0)),
        OneClass(list("abc")),
    )
    labels = ["abc"[index] for index in states[:, :3].argmax(1)]
    probe = fit_probe(states, labelled(target, labels), target, penalty=4)
    features = preprocessing.scale(states.double().numpy())
    expected = linear_model.LogisticRegression(C=1 / 4, tol=1e-8).fit(features, labels)
    np.testing.assert_allclose(
        probe(states).softmax(1), expected.predict_proba(features), atol=2e-3
    )


def test_no_row_or_copy_of_it_is_scored_by_a_probe_that_saw_it():
    torch.manual_seed(0)
    target, states = OneClass(list("ab")), torch.randn(100, 200).repeat(2, 1)
    texts = labelled(target, random.Random(0).choices("ab", k=100)) * 2
    wanted = target.wanted(texts)
    assert torch.equal(fit_probe(states, texts, target, 1)(states).argmax(1), wanted)
    outputs = out_of_fold(states, texts, target, 1, scored=200, seed=0)
    assert (outputs.argmax(1) == wanted).double().mean() < 0.7


def test_figures_for_several_labels_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    wanted, probabilities = random.random((50, 4)) < 0.3, random.random((50, 4))
    probabilities = (probabilities + 0.5 * wanted) / 1.5
    found = label_set_metrics("abcd", wanted, probabilities > 0.5)
    for kind in "micro", "macro":
        assert found[f"{kind}_f1"] == pytest.approx(
            metrics.f1_score(wanted, probabilities > 0.5, average=kind)
        )
    assert found["exact_match"] == metrics.accuracy_score(wanted, probabilities > 0.5)
    scores = {
        step / 20: metrics.f1_score(wanted, probabilities >= step / 20, average="micro")
        for step in range(1, 20)
    }
    assert scores[fit_threshold(probabilities, wanted)] == max(scores.values())


@pytest.mark.parametrize(
    ("texts", "paired", "options", "name"),
    [
        (ENGLISH, False, {}, "all-mpnet"),
        (ENGLISH, False, {"freeze": 12, "label_words": "none", "lm_weight": 0}, "all-mpnet"),
        (GERMAN, False, {}, "multilingual-MiniLM"),
        (ENGLISH + GERMAN, True, {}, "multilingual-MiniLM"),
        (["ما هو الطقس في لندن", "今日の天気は"], False, {}, "multilingual-MiniLM"),
        ([" ".join(GERMAN * 2)] * 3, False, {}, "xlm-roberta"),
        (ENGLISH, True, {}, "nli-deberta"),
        (ENGLISH, True, {"prompt": "So"}, "SmolLM2"),
        ([text.upper() for text in ENGLISH], False, {}, "all-mpnet"),
        *(([text] * 9, False, {}, "multilingual-MiniLM") for text in UNDETECTED),
        ([*ENGLISH, *UNDETECTED * 3], False, {}, "multilingual-MiniLM"),
        (GERMAN, False, {"prompt": "So"}, "multilingual-MiniLM"),
        (ENGLISH, False, {"max_tokens": 1024}, "all-mpnet"),
        *(
            (ENGLISH, False, {name: value}, "SmolLM2")
            for name, value in {
                "prompt": "So",
                "label_words": "a=b",
                "recipe": "ulmfit",
                "lm_weight": 0.5,
            }.items()
        ),
    ],
)
def test_the_base_follows_the_data_and_the_options(monkeypatch, texts, paired, options, name):
    monkeypatch.setattr(bases, "StoredModel", lambda _: None)
    assert name in bases.for_texts(texts, Training(**options), paired=paired).base


def test_the_default_says_what_it_chose_and_no_other_model_stands_in_for_it(
    defaults, command, tmp_path
):
    data = write_jsonl(tmp_path / "a.jsonl", colour_texts(30))
    result = command("train", "classify", data, "--out", "run", "--json")
    assert f"{bases._ENGLISH_TEXTS}, since the texts are English" in result.err
    assert result.json["settings"]["base"] == bases._ENGLISH_TEXTS
    assert (
        result.json["valid"]["examples"] == 30 and "cross-validation" in result.json["validation"]
    )
    for task, *flags in ["lm"], ["classify", "--prompt", " it"], ["classify", "--max-tokens", 1024]:
        again = command("train", task, data, "--base", "run", "--out", "new", *flags)
        assert again.status == 2 and ("encoder" in again.err or "limit of 200" in again.err)
    with pytest.raises(foretell.InputError, match="encoder"):
        foretell.train("lm", data, base="run", out="new")
    with pytest.raises(foretell.InputError, match="limit of 200"):
        foretell.train("classify", data, base="run", out="new", max_tokens=1024)


def test_a_machine_that_has_only_the_decoder_is_told_to_name_it(defaults, command, tmp_path):
    shutil.rmtree(bases._ENGLISH_TEXTS)
    data = write_jsonl(tmp_path / "a.jsonl", colour_texts(12))
    train = "train", "classify", data, "--out", "run", "--steps", 2
    result = command(*train)
    assert result.status == 2 and "--base names another" in result.err
    with pytest.raises(foretell.InputError, match="names another"):
        foretell.train("classify", data, out="run")
    assert command(*train, "--base", bases.DECODER).status == 0


def test_a_base_that_knows_none_of_the_words_is_refused(base, command, tmp_path):
    data = INPUTS / "amharic.csv"
    train = "train", "classify", data, "--out", tmp_path / "run", "--steps", 2, "--base"
    result = command(*train, base)
    assert result.status == 2 and "--base scratch" in result.err
    with pytest.raises(foretell.InputError, match="none of the words"):
        foretell.train("classify", data, out=tmp_path / "run", base=base)
    assert command(*train, "scratch").status == 0


@pytest.mark.parametrize("few", [2000, 10], ids=["by folds", "held out"])
def test_every_row_is_learned_from_and_frozen_layers_run_once(base, tmp_path, monkeypatch, few):
    records, learned, embedded = colour_texts(60, longest=12), set(), []
    forward, embed = TextModel.forward, foretell.nn.transformer.Transformer.embed

    def noting(task, examples):
        learned.update(example.item.text for example in examples)
        return forward(task, examples)

    def counting(transformer, batch):
        embedded.append(batch.rows.count)
        return embed(transformer, batch)

    monkeypatch.setattr(TextModel, "forward", noting)
    monkeypatch.setattr("foretell.nn.transformer.Transformer.embed", counting)
    monkeypatch.setattr("foretell.tasks.text.encoder_recipe._FEW", few)
    summary = foretell.train("classify", records, out=tmp_path, base=base).summary
    assert learned >= {record["text"] for record in records}
    assert summary["valid"]["examples"] == (
        len({row["text"] for row in records}) if few > 60 else 6
    )
    assert sum(embedded) == 60 + 3 + 1  # with the class names, and the report's attention picture


@pytest.mark.parametrize(("width", "raised_by"), [(32, 1), (768, 1.4)])
def test_enough_rows_get_two_epochs_at_a_higher_rate_unless_the_model_is_narrow(
    publish_encoder, tmp_path, monkeypatch, width, raised_by
):
    monkeypatch.setattr("foretell.tasks.text.encoder_recipe._VERY_FEW", 32)
    base = publish_encoder("bert", hidden_size=width, num_hidden_layers=1).folder

    def trained(name, rows, **options):
        out = tmp_path / name
        summary = foretell.train(
            "classify", colour_texts(rows), out=out, base=base, **options
        ).summary
        return summary["epochs"], summary["settings"]["lr"]

    epochs, rate = trained("few", 31)
    assert epochs == 3
    assert trained("enough", 32) == (2, rate * raised_by)
    assert trained("asked", 32, epochs=3) == (3, rate)
    assert trained("steps", 32, steps=4)[1] == rate  # though they come to two epochs


def test_fine_tuning_that_does_worse_on_validation_leaves_the_probe(base, tmp_path):
    options = {"base": base, "valid": colour_texts(30, seed=1), "epochs": 3}
    model = foretell.train("classify", colour_texts(60), out=tmp_path, lr=10.0, **options)
    assert model.summary["best_step"] == 0
    assert model.evaluate(options["valid"])["loss"] == pytest.approx(
        model.summary["valid"]["loss"], abs=1e-4
    )
    before, after = (load_backbone(folder).transformer.state_dict() for folder in (base, tmp_path))
    torch.testing.assert_close(before, after, atol=0, rtol=0)


@pytest.mark.parametrize("few", [2000, 10], ids=["by folds", "held out"])
def test_fine_tuning_that_ruins_the_model_leaves_the_probe(
    base, command, tmp_path, monkeypatch, few
):
    monkeypatch.setattr("foretell.tasks.text.encoder_recipe._FEW", few)
    data, test = write_jsonl(tmp_path / "a.jsonl", colour_texts(90)), colour_texts(90, seed=1)
    run = "--base", base, "--lr", 3, "--out", tmp_path / "run", "--json"
    summary = command("train", "classify", data, *run).json
    assert summary["valid_of"]["weights"] == "saved" and summary["best_step"] == 0
    assert "the probe is saved" in summary["validation"]
    model = foretell.train("classify", data, out=tmp_path / "again", base=base, lr=3)
    assert model.evaluate(test)["accuracy"] > 0.7
    before, after = (
        load_backbone(folder).transformer.state_dict() for folder in (base, tmp_path / "run")
    )
    torch.testing.assert_close(before, after, atol=0, rtol=0)


def test_too_little_time_gives_a_probe_that_has_read_every_class(base, command, tmp_path):
    rare = [{"text": f"{word} black black", "label": "black"} for word in WORDS[:4]]
    data = write_jsonl(tmp_path / "a.jsonl", colour_texts(2500) + rare)
    model = foretell.train("classify", data, out=tmp_path / "run", base=base, time="0.001s")
    again = "--base", base, "--time", "0.001s", "--out", tmp_path / "again", "--json"
    for summary in model.summary, command("train", "classify", data, *again).json:
        assert (summary["steps"], summary["examples"]) == (0, 2504)
        assert 20 <= summary["rows_used"] < 500
    assert model.evaluate(colour_texts(60, seed=1))["accuracy"] > 0.5
    assert model.evaluate(rare)["accuracy"] > 0.5


def test_a_read_that_time_cuts_short_is_a_fair_sample_of_the_training_rows(base, tmp_path):
    names = [first + second for first in WORDS[:5] for second in WORDS[5:10]]
    records = [
        {"text": f"{index} " + "the cat " * 30, "label": names[index // 8]} for index in range(200)
    ]
    summary = foretell.train(
        "classify", records, out=tmp_path, base=base, time="0.001s", max_tokens=32
    ).summary
    assert len(summary["valid"]["confusion"]) > 10 and summary["rows_used"] < 200
    assert (
        foretell.load(tmp_path).evaluate(records)["temperature"] == summary["valid"]["temperature"]
    )


def test_many_pairs_train_in_one_order_each_and_are_predicted_in_both(base, monkeypatch):
    texts, trees, forward = records_for("regress", 41), {}, TextModel.forward
    pairs = [row | {"text2": "a dog"} for row in texts]

    def noting(task, examples):
        trees.update(
            {
                example.item.text: (example.trees, task.encode([example.item])[0].trees)
                for example in examples
            }
        )
        return forward(task, examples)

    monkeypatch.setattr(TextModel, "forward", noting)
    monkeypatch.setattr("foretell.tasks.text.data._ENOUGH_FOR_ONE_ORDER", 40)
    model = foretell.train("regress", pairs[1:], valid=pairs[:1], pair_column="text2", base=base)
    orders = [
        [np.array_equal(own.trunk, tree.trunk) for tree in both].index(True)
        for (own,), both in trees.values()
    ]
    assert np.mean(orders) == pytest.approx(0.5, abs=0.1)
    rows = {f"{row['text']} a dog": index for index, row in enumerate(pairs)}
    places = [rows[" ".join(text.split())] for text in trees]
    assert 0.2 < np.mean(np.array(places) % 2 == orders) < 0.8  # the order follows no row number
    one, other = model.predict([("red cat", "a dog"), ("a dog", "red cat")])
    assert one["value"] == pytest.approx(other["value"], abs=1e-3)


def test_a_long_read_stops_with_enough_for_a_probe(base, monkeypatch):
    clock = SimpleNamespace(perf_counter=iter(range(10**6)).__next__)
    monkeypatch.setattr("foretell.tasks.text.features._ENOUGH_TOKENS", 100)
    monkeypatch.setattr("foretell.tasks.text.features._ENOUGH_OF_A_CLASS", 10)
    monkeypatch.setattr("foretell.models.backbone.inference_tokens", lambda _: 64)
    monkeypatch.setattr("foretell.tasks.text.features.time", clock)
    task = TextModel(load_backbone(base), target := OneClass(COLOURS[:3]))
    rows = list(read_texts(colour_texts(900), Reading(), labels=True))
    encoded = Encoded(task.encode(target.with_targets(rows, Reading())), [], [])
    read, shown = Features(task.backbone, encoded, [2]), []
    bar = nullcontext(lambda share, _: shown.append(share))
    monkeypatch.setattr("foretell.models.backbone.track", lambda _: bar)
    assert 30 <= read.read(seconds=60).counts.count_nonzero() < 45  # a batch takes one second
    assert 0.5 < shown[-1] < 1  # of what will be read, not of all 900 rows
    assert read.read(seconds=1000).counts.eq(1).all()
    at_once = Features(task.backbone, encoded, [2]).read()
    torch.testing.assert_close(read.pooled(2), at_once.pooled(2), atol=1e-4, rtol=0)


def test_numeric_class_names_are_not_examples(base, tmp_path):
    records = [row | {"label": COLOURS.index(row["label"])} for row in colour_texts(30)]
    summary = foretell.train("classify", records, out=tmp_path, base=base, steps=1).summary
    assert summary["choices"]["class_names"] is False


def test_a_rare_class_weighs_more_but_less_than_if_balanced():
    target = OneClass(["rare", "usual"])
    texts = labelled(target, ["rare"] * 10 + ["usual"] * 90)
    for balanced, ratio in (False, 1.8), (True, 9):
        target.weigh(texts, balanced=balanced)
        assert float(target.weights[0] / target.weights[1]) == pytest.approx(ratio)
        assert float(target.weights[target.wanted(texts)].mean()) == pytest.approx(1)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_handful_of_rows_trains(base, tmp_path, count):
    model = foretell.train("regress", records_for("regress", count), out=tmp_path, base=base)
    assert 500 < model.predict(["a red cat"])[0]["value"] < 1500


def test_several_labels_from_training_to_export(encoders, command, tmp_path):
    options = {"base": encoders["bert"].folder, "lr": 3e-3, "epochs": 6}
    model = foretell.train("classify", colour_sets(200), out=tmp_path / "run", **options)
    test = colour_sets(50, seed=1)
    measured = foretell.load(tmp_path / "run").evaluate(test)
    assert min(measured["micro_f1"], measured["macro_f1"], measured["exact_match"]) > 0.9
    texts = ["blue red the cat", "the dog", ""]
    predictions = model.predict(texts, out=tmp_path / "out.csv")
    assert [result["labels"] for result in predictions] == [["blue", "red"], [], []]
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert json.loads(next(csv.DictReader(file))["predicted_labels"]) == ["blue", "red"]
    assert "micro F1" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert (
        "micro f1" in command("eval", tmp_path / "run", write_jsonl(tmp_path / "a.jsonl", test)).out
    )

    model.export(tmp_path / "new")
    pipeline = transformers.pipeline("text-classification", tmp_path / "new", device="cpu")
    theirs = {result["label"]: result["score"] for result in pipeline(texts[0], top_k=None)}
    assert theirs == pytest.approx(predictions[0]["probabilities"], abs=1e-4)
    assert pipeline.model.config.threshold == pytest.approx(measured["threshold"])


def test_lists_cells_and_columns_of_labels_give_one_model(base, tmp_path):
    records, names = colour_sets(30), sorted(COLOURS[:3])
    layouts = {
        "lists": (records, {}),
        "cells": (
            [row | {"labels": "; ".join(row["labels"])} for row in records],
            {"label_separator": ";"},
        ),
        "columns": (
            [
                {"text": row["text"]} | {name: int(name in row["labels"]) for name in names}
                for row in records
            ],
            {"label_column": names},
        ),
    }
    losses = []
    for name, (data, reading) in layouts.items():
        foretell.train("classify", data, out=tmp_path / name, base=base, steps=2, **reading)
        losses.append(foretell.load(tmp_path / name).evaluate(data)["loss"])
    assert losses[0] == losses[1] == losses[2]
