"""Every way into `predict` and out of it. `predict` on a list of dicts is the reference."""

import csv
import datetime
import decimal
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import FIXTURES, colour_questions, colour_texts, prose, write_jsonl

import foretell
from foretell import InputError
from foretell.data.text.records import read_texts
from foretell.options import Reading
from foretell.predict import codec as codecs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXTS = ["the red cat", "", prose(300), None, *(prose(6, seed) for seed in range(8))]
KINDS = "classify", "several", "pairs", "regress", "choose", "tag", "entities"
CLASSIFIERS = KINDS[:2]


@pytest.fixture(scope="module")
def models():
    stored = {name: f"format-1/{name}" for name in ("classify", "regress", "choose", "tag")}
    stored["pairs"] = "format-1-pretrained/pairs"
    found = {name: foretell.load(FIXTURES / path) for name, path in stored.items()}
    options = {"base": str(FIXTURES / "random-bert"), "steps": 2, "lr": 0.05}
    several = [row | {"label": [row["label"], "any"]} for row in colour_texts(20)]
    found["several"] = foretell.train("classify", several, **options)
    entities = [{"tokens": ["a", word], "labels": ["O", "B-pet"]} for word in ("cat", "dog")] * 5
    found["entities"] = foretell.train("tag", entities, **options)
    return found


def rows_for(kind):
    if kind == "choose":
        return [{"context": q["context"], "choices": q["choices"]} for q in colour_questions(12)]
    if kind == "pairs":
        return [{"text": text, "text_pair": text and "it slept"} for text in TEXTS]
    return [{"text": text} for text in TEXTS]


def answer_in(result):
    return next(result[key] for key in ("label", "labels", "value") if key in result)


def read_back(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    text = path.read_text("utf-8-sig")
    if path.suffix in (".csv", ".tsv"):
        delimiter = "," if path.suffix == ".csv" else "\t"
        return list(csv.DictReader(text.splitlines(keepends=True), delimiter=delimiter))
    return json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))


@pytest.mark.parametrize("kind", KINDS)
def test_labels_are_those_of_predict(models, kind):
    model, rows = models[kind], rows_for(kind)
    for options in [{}] if model.task == "regress" else [{}, {"threshold": 0.999999}]:
        labels = model.predict_labels(rows, **options)
        wanted = list(map(answer_in, model.predict(rows, **options)))
        assert labels.shape == (len(rows),)
        if model.task == "regress":
            np.testing.assert_array_equal(labels, np.array(wanted, float))
        else:
            assert labels.tolist() == wanted


@pytest.mark.parametrize("kind", ["classify", "choose"])
def test_a_threshold_takes_away_the_labels_below_it(models, kind):
    model, rows = models[kind], rows_for(kind)
    confidence = model.predict_proba(rows).max(axis=1)
    threshold = float(np.nanmedian(confidence))
    given = [label is not None for label in model.predict_labels(rows, threshold=threshold)]
    assert given == (confidence >= threshold).tolist() and 0 < sum(given) < len(rows)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_probabilities_have_a_column_for_each_label(models, kind):
    model, rows = models[kind], rows_for(kind)
    by_name = [result["probabilities"] for result in model.predict(rows)]
    wanted = [[found.get(name, np.nan) for name in model.labels] for found in by_name]
    np.testing.assert_array_equal(model.predict_proba(rows), wanted)
    assert np.isnan(wanted).all(axis=1).tolist() == [not text for text in TEXTS]


def test_an_option_that_a_question_lacks_has_no_probability(models, monkeypatch):
    monkeypatch.setattr(codecs, "_CHARACTERS_AT_ONCE", 60)  # so that chunks differ in width
    model, rows = models["choose"], rows_for("choose")
    own = [result["probabilities"] for result in model.predict(rows)]
    assert model.predict_proba(rows).tolist() == [row + [0] * (4 - len(row)) for row in own]


def test_what_a_task_lacks_is_refused(models):
    assert models["regress"].labels == [] and sorted(models["entities"].labels) == ["B-pet", "O"]
    for kind in "regress", "tag":
        with pytest.raises(InputError, match="no probability for each class"):
            models[kind].predict_proba(["a"])
    for kind in "regress", "tag", "choose":
        with pytest.raises(InputError, match="top_k"):
            models[kind].predict(rows_for(kind), top_k=1)
    with pytest.raises(InputError, match="threshold"):
        models["classify"].predict_proba(["a"], threshold=0.5)
    with pytest.raises(InputError, match="top_k"):
        models["classify"].predict(["a"], top_k=0)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("top_k", [1, 2, 99])
def test_top_k_keeps_the_likeliest_and_changes_nothing_else(models, kind, top_k, tmp_path):
    model, rows, out = models[kind], rows_for(kind), tmp_path / "out.jsonl"
    options = {"threshold": 0.4, "explain": top_k == 2}
    rows = rows[:2] + rows[3:6] if options["explain"] else rows
    few = model.predict(rows, top_k=top_k, out=out, **options)
    for whole, cut, line in zip(model.predict(rows, **options), few, read_back(out), strict=True):
        ranked = sorted(whole["probabilities"].items(), key=lambda pair: -pair[1])[:top_k]
        assert cut == whole | {"probabilities": dict(ranked)}
        assert list(cut["probabilities"].items()) == ranked
        ranks = range(1, len(ranked) + 1)
        assert [(line[f"top{n}_label"], line[f"top{n}_probability"]) for n in ranks] == ranked
        assert line.get("words") == whole.get("words")
        assert not any(name.startswith("p_") for name in line)


def test_top_k_on_the_command_line(command, tmp_path):
    run, out = FIXTURES / "format-1/classify", tmp_path / "out.csv"
    printed, empty = command("predict", run, "--text", "a cat", "", "--top-k", 1, "--json").json
    assert list(printed["probabilities"]) == [printed["label"]] and empty["probabilities"] == {}
    assert command("predict", run, "--text", "a cat", "--top-k", 1, "--out", out).status == 0
    (row,) = read_back(out)
    assert list(row) == ["text", "predicted_label", "confidence", "top1_label", "top1_probability"]
    assert row["top1_label"] == printed["label"]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_frame_gives_the_same(models, kind):
    model, rows = models[kind], rows_for(kind)
    table = pa.Table.from_pylist(rows)
    sources = [pd.DataFrame(rows), pl.DataFrame(rows), table, table.to_batches()[0]]
    sources.append(pa.concat_tables([table[:5], table[5:]]))
    if kind == "classify":
        column = pa.array(TEXTS)
        sources += [column, table["text"], column.dictionary_encode(), np.array(TEXTS, object)]
        sources += [pl.Series(TEXTS), pd.Series(TEXTS, index=range(99, 87, -1)), iter(TEXTS)]
    wanted = model.predict(rows)
    for source in sources:
        assert model.predict(source) == wanted, type(source)


def test_a_generator_may_fill_one_dict_again_and_again():
    row = {}
    rows = (row.update(text=text) or row for text in "abc")
    assert [text.parts for text in read_texts(rows, Reading(), labels=False)] == [
        ("a",),
        ("b",),
        ("c",),
    ]


def test_an_arrow_table_with_one_name_twice_is_refused(models):
    with pytest.raises(InputError, match="several columns named 'text'"):
        models["classify"].predict(pa.table([["a"], ["b"]], names=["text", "text"]))


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_holds_the_same_in_any_chunks(models, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(codecs, "_CHARACTERS_AT_ONCE", 40)
    rows = [{"id": number} | row for number, row in enumerate(rows_for(kind))]
    rows[-1] |= {"late": "=1+1", "shortened": "mine"}
    files = {}
    for suffix in "jsonl", "json", "parquet", "csv", "tsv":
        results = models[kind].predict(rows, out=tmp_path / f"out.{suffix}")
        files[suffix] = read_back(tmp_path / f"out.{suffix}")
    lines = files["jsonl"]
    names = dict.fromkeys(name for line in lines for name in line)
    answer = next(name for name in names if name.startswith("predicted_"))
    assert [line[answer] for line in lines] == list(map(answer_in, results)) or kind == "tag"
    assert [line["id"] for line in lines] == list(range(len(rows)))
    assert lines[-1]["input_shortened"] == "mine" and "late" not in lines[0]
    assert files["json"] == lines and files["csv"] == files["tsv"]
    assert files["parquet"] == [names | line for line in lines]
    assert files["csv"][-1].pop("late") == "'=1+1"
    for cells, line in zip(files["csv"], lines, strict=True):
        for name, cell in cells.items():
            if isinstance(value := line.get(name), float | list):
                assert json.loads(cell) == value
            else:
                assert cell == ("" if value is None else str(value))


@pytest.mark.parametrize("kind", ["classify", "tag"])
def test_parquet_keeps_the_types_of_the_users_columns(models, kind, tmp_path):
    table = pa.table(
        {
            "text": pa.array(["a cat", "a dog"], pa.large_string()),
            "small": pa.array([1, None], pa.int8()),
            "single": pa.array([0.1, 2.5], pa.float32()),
            "never": pa.array([None, None], pa.date32()),
            "when": pa.array([1, 2], pa.timestamp("ns", "UTC")),
            "price": pa.array([decimal.Decimal("1.50"), None], pa.decimal128(9, 2)),
            "kind": pa.array(["x", "y"]).dictionary_encode(),
            "nested": pa.array([{"a": [1]}, None], pa.struct({"a": pa.list_(pa.int16())})),
            "raw": [b"\xff", b""],
            "unknown": pa.array([3, 4], pa.uint16()),
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    frame = table.select(["text", "single", "when", "kind"]).to_pandas()
    polars = pl.from_arrow(table.select(["text", "small", "single", "never", "price", "kind"]))
    sources = [(tmp_path / "in.parquet", table), (table, table), (polars, polars.to_arrow())]
    for number, (source, given) in enumerate([*sources, (frame, pa.table(frame))]):
        models[kind].predict(source, out=(out := tmp_path / f"{number}.parquet"))
        written = pq.read_table(out).select(range(given.num_columns))
        pq.write_table(given, tmp_path / "wanted.parquet")
        wanted = pq.read_table(tmp_path / "wanted.parquet")
        assert written.schema.types == wanted.schema.types
        assert written.rename_columns(given.column_names).to_pylist() == given.to_pylist()


@pytest.mark.parametrize("characters", [1, 1000])
def test_parquet_has_one_schema_for_rows_that_differ(models, tmp_path, monkeypatch, characters):
    monkeypatch.setattr(codecs, "_CHARACTERS_AT_ONCE", characters)
    day = datetime.date(2020, 1, 2)
    cases = {  # what two rows hold, and what is read back
        "late": ([None, day], [None, day]),
        "wider": ([1, 2.5], [1.0, 2.5]),
        "mixed": ([7, "seven"], ["7", "seven"]),
        "truth": ([1.5, True], ["1.5", "True"]),
        "exact": ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        "huge": ([1, 2**70], ["1", str(2**70)]),
        "lists": ([[], ["a"]], [[], ["a"]]),
        "keys": ([{"a": 1}, {"b": "x"}], [{"a": 1, "b": None}, {"a": None, "b": "x"}]),
        "no keys": ([{}, {}], ["{}", "{}"]),
        "half": (["a", "x\ud83d"], ["a", "x\\ud83d"]),
    }
    rows = [{"text": "a"} | {name: case[0][at] for name, case in cases.items()} for at in (0, 1)]
    models["classify"].predict(rows, out=tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet", columns=list(cases)).to_pydict()
    assert written == {name: case[1] for name, case in cases.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_input_gives_an_empty_result(models, kind, tmp_path):
    model, table = models[kind], pa.Table.from_pylist(rows_for(kind)[:1])
    header, lines, nothing = tmp_path / "in.csv", tmp_path / "in.jsonl", tmp_path / "zero.csv"
    header.write_text(",".join(table.column_names) + "\n")
    lines.touch(), nothing.touch()
    pq.write_table(table[:0], stored := tmp_path / "in.parquet")
    frames = table[:0], table[:0].to_pandas(), pl.from_arrow(table[:0]), pd.DataFrame()
    for source in [], iter([]), pl.Series([]), header, lines, nothing, stored, *frames:
        assert model.predict(source) == [] and model.predict_labels(source).shape == (0,)
        if kind in CLASSIFIERS:
            assert model.predict_proba(source).shape == (0, len(model.labels))
    for suffix in "jsonl", "json", "parquet", "csv":
        model.predict(stored, out=tmp_path / f"out.{suffix}")
        assert read_back(tmp_path / f"out.{suffix}") == []
    model.predict(table, out=tmp_path / "full.parquet")
    empty, full = (pq.read_schema(tmp_path / f"{name}.parquet") for name in ("out", "full"))
    assert list(empty) == list(full)[: len(empty)] and len(empty) > table.num_columns
    assert (tmp_path / "out.csv").read_text("utf-8-sig").strip().split(",") == empty.names
    for refusing in model.evaluate, lambda data: foretell.train(model.task, data, base="scratch"):
        for source in [], table[:0], stored:
            with pytest.raises(InputError, match="no records|Give the data"):
                refusing(source)


def test_an_empty_file_on_the_command_line(command, tmp_path):
    run, (data, out) = (
        FIXTURES / "format-1/classify",
        (tmp_path / name for name in ("a.csv", "b.csv")),
    )
    data.write_text("id,text,label\n")
    assert command("predict", run, data, "--json", "--explain").json == []
    assert command("predict", run, data, "--out", out).status == 0
    assert out.read_text("utf-8-sig").startswith("id,text,label,predicted_label,confidence,p_")
    assert "holds no records" in command("eval", run, data).err
    data.write_text("id,body\n")
    assert "has no text column" in command("predict", run, data).err


def test_an_empty_file_among_others_loses_no_rows(models, tmp_path):
    files = [write_jsonl(tmp_path / f"{n}.jsonl", [{"text": "a"}] * n) for n in (1, 0, 2)]
    with pytest.raises(InputError, match="0.jsonl holds no records"):
        models["classify"].predict(files)


@pytest.mark.parametrize("kind", ["classify", "tag"])
def test_a_chunk_is_bounded_by_rows_and_by_characters(models, kind, monkeypatch):
    monkeypatch.setattr(codecs, "_CHARACTERS_AT_ONCE", 1000)
    texts = ["a"] * 700 + ["b" * 400] * 4 + ["c" * 5000, "d"]
    codec = models[kind]._kept_predictor(kind, foretell.options.Framing()).codec
    chunks = list(codec.chunks(texts, Reading(), 300))
    assert [len(chunk.inputs) for chunk in chunks] == [300, 300, 103, 2, 1]
    assert [sum(map(len, chunk.tables)) for chunk in chunks] == [300, 300, 103, 2, 1]
    assert [text for c in chunks for table in c.tables for text in table.columns["text"]] == texts
