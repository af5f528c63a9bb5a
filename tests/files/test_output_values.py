"""`predict --out` gives the user's own cells back as they were, and its JSON is strict."""

import json

import polars
import pyarrow
import pyarrow.parquet
import pytest
from conftest import FIXTURES

import foretell

COUNTS = [1_700_000_000_123_456_789, None, -1, 5_000]
TIMES = {
    "text": ["red"] * 4,
    "when": pyarrow.array(COUNTS, pyarrow.timestamp("ns")),
    "there": pyarrow.array(COUNTS, pyarrow.timestamp("ns", "Europe/Oslo")),
    "took": pyarrow.array(COUNTS, pyarrow.duration("ns")),
    "clock": pyarrow.array([3_600_000_000_001, None, 1, 5_000], pyarrow.time64("ns")),
}


@pytest.fixture(scope="module")
def model():
    return foretell.load(FIXTURES / "format-2/chosen-encoder")


def sources(table, folder):
    files = [folder / "first.parquet", folder / "second.parquet"]
    for path, part in zip(
        [folder / "all.parquet", *files], [table, table[:1], table[1:]], strict=True
    ):
        pyarrow.parquet.write_table(part, path)
    return {"Arrow": table, "a file": folder / "all.parquet", "two files": files}


def written(model, source, out):
    model.predict(source, out=out)
    return pyarrow.parquet.read_table(out)


@pytest.mark.parametrize("kind", ["Polars", "Arrow", "a file", "two files"])
def test_nanoseconds_are_kept(model, kind, tmp_path):
    table = pyarrow.table(TIMES)
    source = (sources(table, tmp_path) | {"Polars": polars.from_arrow(table)})[kind]
    found = written(model, source, tmp_path / "out.parquet")
    for name in list(TIMES)[1:]:
        assert found[name].equals(table[name]), name
    model.predict(source, out=(out := tmp_path / "out.json"))
    first, _, third, _ = json.loads(out.read_text())
    assert [first[name] for name in ("when", "there", "clock")] == [
        "2023-11-14 22:13:20.123456789",
        "2023-11-14 23:13:20.123456789+01:00",
        "01:00:00.000000001",
    ]
    assert third["when"] == "1969-12-31 23:59:59.999999999"
    assert third["took"] == "-1 day, 23:59:59.999999999"


def test_nanoseconds_are_kept_inside_a_polars_cell(model, tmp_path):
    frame = polars.from_arrow(pyarrow.table(TIMES)).select(
        "text",
        listed=polars.concat_list("when", "when"),
        both=polars.struct("when", coarse=polars.col("when").dt.cast_time_unit("ms")),
    )
    found = polars.from_arrow(written(model, frame, tmp_path / "out.parquet"))
    assert found.select(frame.columns).equals(frame)


@pytest.mark.parametrize("kind", ["pandas", "Arrow", "a file", "two files"])
def test_a_map_stays_a_map(model, kind, tmp_path):
    import pandas

    counts = pyarrow.map_(pyarrow.int64(), pyarrow.string())
    table = pyarrow.table(
        {
            "text": ["red"] * 3,
            "seen": pyarrow.array([[(1, "a"), (2, None)], None, []], counts),
            "nested": pyarrow.array([[[(1, "a")]], [], None], pyarrow.list_(counts)),
        }
    )
    frame = table.to_pandas(types_mapper=pandas.ArrowDtype)
    found = written(
        model, (sources(table, tmp_path) | {"pandas": frame})[kind], tmp_path / "out.parquet"
    )
    assert pyarrow.types.is_map(found["seen"].type)
    assert found.select(table.column_names).to_pylist() == table.to_pylist()


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_json_has_null_for_a_number_that_it_cannot_hold(model, suffix, tmp_path):
    data, out = tmp_path / "data.jsonl", tmp_path / f"out{suffix}"
    data.write_text('{"text": "red", "a": NaN, "b": {"é": [1.5, -Infinity, "NaN"]}}\n', "utf-8")
    model.predict(data, out=out)
    found = json.loads(out.read_text("utf-8"), parse_constant=pytest.fail)
    row = found[0] if suffix == ".json" else found
    assert (row["a"], row["b"]) == (None, {"é": [1.5, None, "NaN"]})
