"""Frames, datasets and other Python values, against the same records as a list of dicts."""

import datasets
import numpy as np
import pandas
import pytest
from conftest import COLOURS, colour_questions, colour_texts, records_for

import foretell

TINY = {"base": "scratch", "layers": 1, "width": 32, "steps": 3}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        task: foretell.train(task, records_for(task, 30), out=tmp_path_factory.mktemp(task), **TINY)
        for task in ("classify", "choose", "tag")
    }


@pytest.mark.parametrize("task", ["classify", "choose", "tag"])
def test_frames_and_datasets_are_read_as_lists_of_dicts_are(models, task):
    records = records_for(task, 9)
    dataset = datasets.Dataset.from_list(records)
    frames = pandas.DataFrame(records), dataset.to_pandas()  # whose lists are arrays
    formats = dataset, dataset.to_iterable_dataset(), dataset.with_format("numpy")
    for source in *frames, *formats, iter(records):
        assert models[task].evaluate(source) == models[task].evaluate(records)


def test_columns_gaps_and_lists_of_words_are_predicted(models):
    model, records = models["classify"], colour_texts(9)
    frame, expected = pandas.DataFrame(records), model.predict(records)
    assert model.predict(frame["text"]) == expected
    assert model.predict(frame.set_axis([7, 8], axis=1), text_column="7") == expected
    assert model.predict(pandas.Series(["red", None]))[1]["label"] is None
    gap = pandas.DataFrame({"text": ["red", pandas.NA]}, dtype=object)
    assert model.predict(gap)[1]["label"] is None
    assert models["tag"].predict([["a", "red"]]) == models["tag"].predict(["a red"])


def test_a_datasets_class_names_are_kept(tmp_path):
    records, classes = colour_texts(30), datasets.ClassLabel(names=list(COLOURS))
    dataset = datasets.Dataset.from_list(records).cast_column("label", classes)
    assert isinstance(dataset[0]["label"], int)
    model = foretell.train("classify", dataset, out=tmp_path / "named", **TINY)
    assert model.summary["labels"] == ["blue", "green", "red"]
    assert model.evaluate(dataset) == model.evaluate(records)
    with pytest.raises(foretell.InputError, match="Record 31 has no label"):
        model.evaluate(dataset.add_item({"text": "a cat", "label": -1}))
    numbered = foretell.train("classify", dataset.to_pandas(), out=tmp_path / "numbered", **TINY)
    assert numbered.evaluate(dataset) == numbered.evaluate(dataset.to_pandas())


def test_tags_are_named_and_options_stay_numbered(models):
    sentences, tags = records_for("tag", 9), datasets.ClassLabel(names=["O", "B-colour"])
    numbers = [row | {"labels": tags.str2int(row["labels"])} for row in sentences]
    dataset = datasets.Dataset.from_list(numbers).cast_column("labels", datasets.List(tags))
    assert models["tag"].evaluate(dataset) == models["tag"].evaluate(sentences)
    questions, places = (
        colour_questions(9),
        datasets.ClassLabel(names=[f"no{number}" for number in range(9)]),
    )
    dataset = datasets.Dataset.from_list(questions).cast_column("label", places)
    assert models["choose"].evaluate(dataset) == models["choose"].evaluate(questions)


def test_numpys_numbers_serve_as_options(tmp_path):
    options = TINY | {"steps": np.int64(2), "lr": np.float32(0.01), "seed": np.int32(1)}
    model = foretell.train("lm", colour_texts(30), out=tmp_path, **options)
    assert model.summary["steps"] == 2
    assert model.generate(max_tokens=np.int64(5), seed=1) == model.generate(max_tokens=5, seed=1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (datasets.DatasetDict(test=datasets.Dataset.from_list(colour_texts(2))), "one split.*test"),
        (pandas.DataFrame([["a", "b"]], columns=["text", "text"]), "several columns named 'text'"),
        ({"text": "a"}, "not a single dict"),
        ([["a red cat", "it slept"]], "text"),
        (7, "a path or rows"),
    ],
)
def test_what_is_not_rows_is_refused(models, source, message):
    with pytest.raises(foretell.InputError, match=message):
        models["classify"].predict(source)
