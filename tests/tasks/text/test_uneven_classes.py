"""Rows for only some of the named classes, and unlabelled text that is mostly of one."""

import json
import random
import shutil

import pytest
import safetensors.torch
import torch
from conftest import COLOURS, WORDS, write_jsonl
from torch.nn import functional

import foretell
from foretell.data.text.records import Text
from foretell.files.tables import Record
from foretell.tasks.text.probe import TextStates, nearest_mean
from foretell.tasks.text.probing import fitting
from foretell.tasks.text.targets import OneClass

NAMES = list(COLOURS)


def messages(counts, seed):
    """Each has its colour twice, some words that all share, and a few others."""
    draw = random.Random(seed)
    return [
        {"text": " ".join([name, "the cat sat on", *draw.sample(WORDS, 3), name]), "label": name}
        for name, count in zip(NAMES, counts, strict=False)
        for _ in range(count)
    ]


TEST = messages([15] * 4, seed=1)


@pytest.fixture(scope="module")
def base(publish_encoder, tmp_path_factory):
    """A sentence encoder whose words outweigh all else, so that names alone do well."""
    folder = tmp_path_factory.mktemp("words") / "base"
    shutil.copytree(publish_encoder("bert", hidden_size=64).folder, folder)
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    for name, weight in weights.items():
        if "word_embeddings" not in name and "LayerNorm.weight" not in name:
            weight.mul_(0.1)
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in kinds.items()
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return folder


@pytest.fixture(scope="module")
def names_alone(base):
    accuracy = foretell.train("classify", classes=NAMES, base=base).evaluate(TEST)["accuracy"]
    assert accuracy > 0.8
    return accuracy


@pytest.fixture(params=["command", "Python"])
def train(request, base, command, tmp_path):
    def by_command(rows, **options):
        (classes := tmp_path / "classes.txt").write_text("\n".join(NAMES))
        given = [write_jsonl(tmp_path / "rows.jsonl", rows)] if rows else []
        if "unlabelled" in options:
            options["unlabelled"] = write_jsonl(tmp_path / "pool.jsonl", options["unlabelled"])
        given += [part for name, value in options.items() for part in (f"--{name}", value)]
        run = "--classes", classes, "--base", base, "--out", tmp_path / "run"
        result = command("train", "classify", *given, *run)
        assert result.status == 0, result.err
        model = foretell.load(tmp_path / "run")
        assert not rows or model.summary["validation"] in " ".join(result.out.split())
        return model

    def in_python(rows, **options):
        return foretell.train("classify", rows, classes=NAMES, base=base, **options)

    return by_command if request.param == "command" else in_python


@pytest.mark.parametrize(
    ("counts", "sentence"),
    [([13], "cover only 'red'"), ([20, 20], "nothing of 'blue', 'black'"), ([30, 1, 1, 1], "")],
)
def test_a_class_with_little_but_a_name_stays_predictable(train, names_alone, counts, sentence):
    model = train(messages(counts, seed=2))
    assert model.evaluate(TEST)["accuracy"] >= names_alone - 0.02
    assert sentence in model.summary["validation"]
    assert model.summary["choices"]["depth"] == 2  # the top, where names alone are read too


def test_a_budget_does_not_fine_tune_such_a_class_away(train, names_alone):
    model = train(messages([20, 20], seed=2), epochs=20)
    assert model.summary["steps"] == 0 and model.evaluate(TEST)["accuracy"] >= names_alone - 0.02


def test_unlabelled_text_of_mostly_one_class_does_no_harm(train, names_alone):
    model = train([], unlabelled=messages([120, 10, 10, 10], seed=3))
    assert model.evaluate(TEST)["accuracy"] >= names_alone - 0.02
    assert "too uneven" in model.summary["unlabelled"]["reason"]
    assert "'red'" in model.summary["unlabelled"]["reason"]


@pytest.mark.parametrize("counts", [[], [20, 20]])
def test_an_even_mix_of_unlabelled_text_is_used(base, names_alone, counts):
    rows, unlabelled = messages(counts, seed=2), messages([40] * 4, seed=3)
    model = foretell.train("classify", rows, classes=NAMES, base=base, unlabelled=unlabelled)
    assert model.summary["unlabelled"]["used"] > 100
    assert model.evaluate(TEST)["accuracy"] >= names_alone - 0.02


def test_a_class_with_rows_and_no_name_is_predicted_beside_names(base):
    rows = [row | {"label": "7"} for row in messages([12], seed=2)]
    rows += messages([0, 12], seed=2)
    model = foretell.train("classify", rows, classes=["7", *NAMES[1:]], base=base)
    test = [row | {"label": row["label"].replace("red", "7")} for row in TEST]
    assert model.evaluate(test)["accuracy"] > 0.8


def test_uneven_classes_with_no_names_are_learned_from_their_rows(base):
    rows = [row | {"label": str(NAMES.index(row["label"]))} for row in messages([9, 1, 1], seed=2)]
    assert foretell.train("classify", rows, classes=list("012"), base=base).summary["steps"]


@pytest.mark.parametrize("with_rows", [1, 3, 6, 9])
@pytest.mark.parametrize("seed", range(3))
def test_what_all_real_texts_share_favours_no_class(with_rows, seed):
    generator, target = torch.Generator().manual_seed(seed), OneClass(list("abcdefghij"))

    def directions(count):
        return functional.normalize(torch.randn(count, 128, generator=generator))

    def as_rows(states, classes):
        texts = [Text((str(at),), "", Record("", {}, {}), int(c)) for at, c in enumerate(classes)]
        return TextStates(states, texts)

    meanings, style = directions(10), directions(1)
    names = as_rows(meanings + 0.8 * directions(10), range(10))
    classes, truth = torch.arange(10 * with_rows) % with_rows, torch.arange(1000) % 10
    train, test = (meanings[c] + 1.5 * style + 3 * directions(len(c)) for c in (classes, truth))
    rows, fit, _ = fitting(as_rows(train, classes), names, target, must_name=True)
    alone, ours = (
        probe(test).argmax(1) == truth for probe in (nearest_mean(names, target), fit(rows))
    )
    assert ours.float().mean() >= alone.float().mean() - 0.02
    assert ours[truth >= with_rows].float().mean() > 0.5
