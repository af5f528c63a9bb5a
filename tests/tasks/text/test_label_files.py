"""Labels that are easy to misread, through the command and Python. The files are model-written."""

import pytest
from conftest import INPUTS

import foretell

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TINY = {"base": "scratch", "tokenizer": "char", "layers": 1, "width": 16, "heads": 2, "steps": 1}


def flags(options):
    return [
        word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)
    ]


@pytest.fixture
def train(command, tmp_path):
    """Train both ways, and return the model once they agree."""

    def both(task, name, **options):
        data, options = INPUTS / name, TINY | options
        result = command("train", task, data, *flags(options), "--out", tmp_path / "a", "--json")
        model = foretell.train(task, data, out=tmp_path / "b", **options)
        for key in "labels", "examples", "data_changes":
            assert result.json.get(key) == model.summary.get(key)
        return model

    return both


@pytest.mark.parametrize(
    ("name", "labels", "examples", "left_out"),
    [
        ("prodigy-reject.jsonl", ["COMPLAINT", "PRAISE"], 20, 20),
        ("spacy-cats.jsonl", ["COMPLAINT", "PRAISE"], 20, None),
        ("ls-corrected-min.json", ["new-a", "new-b"], 8, None),
        ("label-studio-several.csv", ["Negative", "Positive"], 30, None),
        ("label-studio-votes.json", ["neg", "pos"], 4, None),
    ],
)
def test_a_tools_export_is_read(train, name, labels, examples, left_out):
    model = train("classify", name)
    assert (model.summary["labels"], model.summary["examples"]) == (labels, examples)
    assert model.summary["data_changes"].get("rows_left_out") == left_out
    assert ("labels" in model.predict(["the soup"])[0]) == ("several" in name)


@pytest.mark.parametrize(
    ("task", "name", "message"),
    [
        ("classify", "labels-case.csv", "--label-kind text"),
        ("classify", "one-hot.jsonl", "names no labels"),
        ("regress", "only-thousands.csv", "--decimal comma"),
    ],
)
def test_doubtful_labels_get_a_question(command, tmp_path, task, name, message):
    result = command("train", task, INPUTS / name, "--out", tmp_path / "run")
    assert result.status == 2 and message in result.err
    with pytest.raises(foretell.InputError, match="[Mm]W|names no labels|thousands"):
        foretell.train(task, INPUTS / name, out=tmp_path / "run")


def test_exact_labels_stay_apart_in_training_and_eval(train):
    model = train("classify", "labels-case.csv", label_kind="text")
    assert sorted(model.summary["labels"]) == ["MW", "kW", "mW"]
    assert model.evaluate([{"text": "t", "label": "KW"}])["data_changes"] == {"labels_merged": 1}
    for label, options in ("mw", {}), ("KW", {"label_kind": "text"}):
        with pytest.raises(foretell.InputError, match="never saw"):
            model.evaluate([{"text": "t", "label": label}], **options)


def test_the_decimal_flag_settles_thousands(train):
    model = train("regress", "only-thousands.csv", decimal="comma")
    assert model.predict(["Wohnung"])[0]["value"] > 1000
