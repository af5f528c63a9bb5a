"""Models that read a table's other columns beside its text."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import COLOURS, FIXTURES, assert_close, prose
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import foretell
from foretell.errors import InputError
from foretell.runs.learned import fingerprint
from foretell.tasks.text import encoder_recipe
from foretell.tasks.text.blocks import BlockRidge

pytestmark = pytest.mark.filterwarnings("ignore:.*rare or absent")

TINY = {"base": FIXTURES / "random-bert", "steps": 1, "depth": 1}
COLUMNS = ["price", "shop", "noise"]
SHOPS = {"North": -2, "South": 0, "East": 2}


def table(count, seed=0):
    """The label sums three effects: the text's colour, a bend in the price, and the shop."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        colour, price = int(random.integers(3)), round(random.uniform(1, 100), 2)
        shop = list(SHOPS)[random.integers(3)]
        text = f"{COLOURS[colour]} " * 8 + prose(2, 1000 * seed + number).replace("\n", " ")
        value = 2 * colour + abs(price - 50) / 8 + SHOPS[shop] + random.normal(0, 0.2)
        rows.append([text, price, shop, random.normal(), value])
    return pd.DataFrame(rows, columns=["text", *COLUMNS, "label"])


def as_classes(frame):
    return frame.assign(label=np.where(frame.label > 5, "high", "low"))


TRAIN, TEST = table(150), table(60, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables") / "run"
    foretell.train("regress", TRAIN, feature_column=COLUMNS, out=folder, **TINY)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return foretell.load(run)


@pytest.fixture(scope="module")
def classifier():
    return foretell.train("classify", as_classes(TRAIN), feature_column=COLUMNS, **TINY)


def test_the_text_and_the_columns_are_both_learned(model, run):
    assert r2_score(TEST.label, model.predict_labels(TEST)) > 0.93
    text, price, shop, noise = model.summary["contributions"]
    assert [part["kind"] for part in (text, price, shop)] == ["text", "number", "category"]
    assert min(part["adds"] for part in (text, price, shop)) > 0.2
    assert (noise["name"], noise["used"], noise["adds"]) == ("noise", False, 0)
    assert np.array_equal(model.predict_labels(TEST.assign(noise=9)), model.predict_labels(TEST))
    assert "What each column adds" in (run / "report.html").read_text(encoding="utf-8")


def test_one_class_and_several_labels_are_learned(classifier):
    assert classifier.evaluate(as_classes(TEST))["accuracy"] > 0.85

    def labelled(frame):
        holds = pd.DataFrame({"dear": frame.price > 50, "red": frame.text.str.startswith("red")})
        return frame.assign(label=[list(holds.columns[row]) for row in holds.to_numpy()])

    with pytest.warns(match="'price' gives the label away"):
        several = foretell.train("classify", labelled(TRAIN), feature_column="price", **TINY)
    assert several.evaluate(labelled(TEST))["micro_f1"] > 0.93


def test_a_useless_text_gets_no_weight_and_no_fine_tuning():
    shuffled = TRAIN.assign(text=[prose(8, seed) for seed in range(len(TRAIN))])
    model = foretell.train("regress", shuffled, feature_column=COLUMNS, base=TINY["base"])
    assert not model.summary["contributions"][0]["used"] and model.summary["steps"] == 0
    assert np.array_equal(model.predict_labels(TEST.assign(text="a")), model.predict_labels(TEST))


def test_leave_one_out_errors_are_those_of_refitting():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(25, 3)), random.normal(size=(25, 30))
    wanted, weights = first[:, :2] + second[:, :2] + 5, random.uniform(0.2, 3, 25)
    ridge = BlockRidge(
        [torch.tensor(first), torch.tensor(second)], torch.tensor(wanted), torch.tensor(weights)
    )
    (found,) = ridge._errors(0, [0, 9.0], [0.25])
    scaled = np.hstack([first / 0.5, second / 3])
    for row, others in enumerate(~np.eye(25, dtype=bool)):
        refitted = Ridge(alpha=1).fit(scaled[others], wanted[others], weights[others])
        error = np.square(refitted.predict(scaled[[row]]) - wanted[row]).mean()
        assert found[row] == pytest.approx(weights[row] * error)


def test_files_frames_dicts_and_copies_give_the_same(model, run, command, tmp_path):
    expected = model.predict(TEST)
    TEST[TEST.columns[::-1]].to_csv(tmp_path / "rows.csv", index=False)
    TEST.to_csv(tmp_path / "german.csv", sep=";", decimal=",")
    TEST.to_excel(tmp_path / "rows.xlsx")
    TEST.to_parquet(tmp_path / "rows.parquet")
    for data in *tmp_path.glob("rows.*"), TEST.to_dict("records"):
        assert_close(model.predict(data), expected)
    for other in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert_close(other.predict(TEST), expected)
    german = "predict", run, tmp_path / "german.csv", "--json"
    assert "--decimal comma" in command(*german).err
    assert_close(command(*german, "--decimal", "comma").json, expected)


def test_missing_values_unknown_categories_and_empty_texts_are_answered(model):
    row = TEST.iloc[0].to_dict()

    def value(**changes):
        return model.predict([row | changes])[0]["value"]

    assert (
        value(price=None) == value(price="n/a") == pytest.approx(value(price=TRAIN.price.median()))
    )
    assert value(price=1e9) == pytest.approx(value(price=TRAIN.price.max()))
    assert value(shop=" NORTH") == value(shop="North")
    with pytest.warns(match="rare or absent in training count as average ones: 1 in 'shop'"):
        assert value(shop="North") < value(shop="West") == value(shop=None) < value(shop="East")
    assert value(text="", shop="East") - value(text="", shop="North") == pytest.approx(4, abs=0.3)
    assert model.evaluate(TEST.assign(shop="West"))["data_changes"] == {"unknown_categories": 60}


def test_a_missing_column_and_a_word_for_a_number_are_refused(model, run, command):
    with pytest.raises(InputError, match="no column 'shop'.*the model reads 'price', 'shop'"):
        model.predict(TEST.drop(columns="shop"))
    with pytest.raises(InputError, match="Record 1: 'cheap' in 'price' is not a number"):
        model.predict(TEST.assign(price="cheap"))
    assert "Give a table with each of them" in command("predict", run, "--text", "red").err


def test_a_column_that_was_given_by_number_is_never_taken_by_position(tmp_path):
    TRAIN.to_csv(bare := tmp_path / "bare.csv", index=False, header=False)
    columns = {"text_column": ["1"], "no_header": True}
    model = foretell.train("regress", bare, label_column="5", feature_column="2", **columns, **TINY)
    assert len(model.predict(bare, **columns)) == len(TRAIN)
    with pytest.raises(InputError, match="the model reads '2'"):
        model.predict(TEST[["text", "noise", "price"]])


def test_the_command_says_how_it_read_each_column(command, tmp_path):
    rows = TRAIN.assign(code=TRAIN.label.round(1), price=TRAIN.price.mask(TRAIN.index < 7))
    rows.to_csv(data := tmp_path / "rows.csv", index=False)
    flags = [word for name in (*COLUMNS, "code") for word in ("--feature-column", name)]
    out = "--out", tmp_path / "run", "--base", TINY["base"], "--steps", 1
    result = command("train", "regress", data, *flags, *out)
    assert "'shop' is read as categories, of which there are 3." in result.err
    assert f"'price' is read as numbers, from {rows.price.min()} to" in result.err
    assert "; 7 missing." in result.err and "'code' gives the label away" in result.err
    assert result.out.count("gives the label away") == 1 and "R² added" in result.out


def test_a_row_number_in_a_sorted_file_gives_the_label_away():
    rows = as_classes(TRAIN).sort_values("label").assign(id=range(len(TRAIN)), same="x")
    with pytest.warns(match="'id' gives the label away"):
        model = foretell.train("classify", rows, feature_column=["same", "id", *COLUMNS], **TINY)
    assert model.summary["leaking_columns"] == ["id"]


def test_a_row_of_totals_is_no_example():
    total = pd.DataFrame([{"price": TRAIN.price.sum(), "label": TRAIN.label.sum()}])
    with pytest.raises(InputError, match="Record 151 seems to sum up the rows above"):
        foretell.train("regress", pd.concat([TRAIN, total]), feature_column="price", **TINY)


def test_a_column_in_which_no_value_recurs_does_no_harm():
    rows = TRAIN.assign(id=[f"A-{number}" for number in range(len(TRAIN))])
    model = foretell.train("regress", rows, feature_column="id", **TINY)
    assert [part["used"] for part in model.summary["contributions"]] == [True, False]


def test_a_row_is_its_text_and_its_values(model, run, tmp_path):
    assert model.evaluate(TRAIN)["learned_rows"] == len(TRAIN)
    other_prices = TRAIN.assign(price=TRAIN.price + 1)
    assert model.evaluate(other_prices)["learned_rows"] == 0
    # A base with other columns has learned these texts, whatever stood beside them.
    for columns, learned in (COLUMNS, 0), ((), len(TRAIN)), (["shop"], len(TRAIN)):
        later = foretell.train("regress", TEST, feature_column=columns, **TINY | {"base": run})
        assert later.evaluate(other_prices)["learned_rows"] == learned


def test_a_table_with_few_different_texts_learns_from_every_row():
    train, valid = (frame.assign(text=frame.text.str[:23]) for frame in (TRAIN, TEST))
    assert train.text.nunique() == 3
    model = foretell.train("regress", train, valid=valid, feature_column=COLUMNS, **TINY)
    assert model.summary["valid"]["examples"] == 60 and model.summary["valid"]["pearson"] > 0.97


@pytest.mark.parametrize("filler", ["", "no comment"])
def test_the_estimate_covers_a_text_that_fills_most_rows(filler, monkeypatch):
    monkeypatch.setattr(encoder_recipe, "_FEW", 100)  # so that rows are held out
    rows = table(400)
    train, test = (
        part.assign(text=part.text.mask(part.index % 10 < 7, filler)) for part in (rows, TEST)
    )
    model = foretell.train("regress", train, feature_column=COLUMNS, **TINY)
    assert model.summary["valid"]["mae"] == pytest.approx(model.evaluate(test)["mae"], rel=0.4)


def test_rows_with_no_text_are_told_apart_however_many_there_are():
    assert len({fingerprint("", "regress", [price]) for price in range(5000)}) == 5000


def test_a_stopped_run_ends_the_same_unless_a_value_has_changed(tmp_path, before_step):
    def stop(_):
        raise KeyboardInterrupt

    options = TINY | {"steps": 6, "feature_column": COLUMNS, "lr": 0.01, "save_every": 1}
    whole = foretell.train("regress", TRAIN, out=tmp_path / "whole", **options)
    options["out"] = tmp_path / "parts"
    before_step(4, stop)
    with pytest.raises(KeyboardInterrupt):
        foretell.train("regress", TRAIN, **options)
    with pytest.raises(InputError, match="training data has changed"):
        foretell.train("regress", TRAIN.assign(shop="a"), resume=True, **options)
    resumed = foretell.train("regress", TRAIN, resume=True, **options)
    assert resumed.predict(TEST) == whole.predict(TEST)
    assert resumed.summary["contributions"] == whole.summary["contributions"]


def test_the_hold_out_estimate_counts_the_columns():
    rows = as_classes(table(240))
    model = foretell.train("classify", rows, feature_column=COLUMNS, base=TINY["base"], epochs=1)
    assert model.summary["valid_of"]["weights"] == "rehearsal"
    assert model.summary["valid"]["accuracy"] > 0.85


@pytest.mark.filterwarnings("ignore:.*pairs have one empty")
def test_an_export_of_pairs_in_windows_gives_the_same_answers(tmp_path):
    train, test = (rows.assign(second=prose(12)) for rows in (TRAIN, TEST))
    framing = {"pair_column": "second", "long": "windows", "max_tokens": 16}
    model = foretell.train("regress", train, feature_column=COLUMNS, **framing, **TINY)
    assert r2_score(test.label, model.predict_labels(test)) > 0.85
    model.export(tmp_path, format="onnx")
    test.loc[0, "price"], test.loc[1, "shop"], test.loc[2, ["text", "second"]] = None, "West", ""
    assert_close(foretell.load(tmp_path).predict(test), model.predict(test))
    config = json.loads((tmp_path / "config.json").read_text(encoding="utf-8"))
    assert config["foretell"]["task_settings"]["features"][1]["kind"] == "category"
    assert "It also takes `features`" in (tmp_path / "README.md").read_text(encoding="utf-8")


def test_a_words_effect_is_measured_with_the_rows_values(classifier):
    row = TEST.iloc[0].to_dict() | {"text": "red cat", "price": 20, "shop": "East"}
    (explained,) = classifier.predict([row], explain=True)
    (without,) = classifier.predict([row | {"text": "cat"}])
    whole, part = (answer["probabilities"][explained["label"]] for answer in (explained, without))
    assert explained["words"][0]["effect"] == pytest.approx(whole - part, abs=1e-5)


def test_calibrate_counts_rows_that_share_a_text(classifier):
    rows, calibrated = as_classes(table(200, seed=2)), copy.deepcopy(classifier)
    rows["text"] = [" ".join(text.split()[:8] + ["cat", "dog"]) for text in rows.text]
    result = calibrated.calibrate(rows.assign(noise=range(200)), target=0.7)
    assert (
        result["examples"] == 200
        and calibrated.evaluate(rows.assign(noise=range(200)))["learned_rows"] == 200
    )


def test_suggest_and_compare_read_the_columns(classifier, tmp_path):
    unlabelled = TEST.drop(columns="label").assign(text="red cat")
    picked = foretell.suggest(classifier, unlabelled, count=5, out=tmp_path / "next.csv")
    rows = unlabelled.iloc[[pick["row"] - 1 for pick in picked]]
    written = pd.read_csv(tmp_path / "next.csv")
    assert written.price.tolist() == rows.price.tolist() and len(written) == 5
    assert written.suggested_label.tolist() == classifier.predict_labels(rows).tolist()
    foretell.train("classify", as_classes(TRAIN), out=(alone := tmp_path / "alone"), **TINY)
    classifier.save(both := tmp_path / "both")
    (difference,) = foretell.compare(as_classes(TEST), [alone, both])["differences"]
    assert difference["difference"] > 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base": "scratch", "depth": None}, "needs an encoder"),
        ({"unlabelled": ["a cat"]}, "unlabelled.* teaches from texts alone"),
        ({"classes": ["high", "low"]}, "classes.* teaches from texts alone"),
        ({"feature_column": ["price", "Price"]}, "names a column twice"),
        ({"feature_column": "label"}, "'label' is the label"),
        ({"feature_column": "text"}, "'text' is the text"),
        ({"feature_column": "cost"}, "no column 'cost'"),
        ({"valid": as_classes(TEST).drop(columns="price")}, "no column 'price'"),
        ({"feature_column": (), "decimal": "comma"}, "has no effect"),
    ],
)
def test_what_cannot_work_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        foretell.train(
            "classify", as_classes(TRAIN), **TINY | {"feature_column": "price"} | options
        )


def test_no_student_and_no_export_for_transformers_drops_the_columns(model, tmp_path):
    with pytest.raises(InputError, match="A student reads only text"):
        foretell.distill(model, unlabelled=TEST)
    with pytest.raises(InputError, match="reads feature columns.*onnx"):
        model.export(tmp_path / "export")
