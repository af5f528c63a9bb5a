"""Rows are spelled a block at a time. The csv and json modules are the reference."""

import csv
import datetime
import io
import json
import math
import random

import pytest

from foretell.files.output import rows_saved_to

TEXTS = ["", " a ", 'say "no"', "a,b", "a\tb", "a\nb", "a\r\nb", "é😀", "3 4\n", "\\", "-1.5"]
OTHERS = [None, True, -3, 0.25, -1.0, 1234.5678, math.nan, -math.inf, datetime.date(2020, 1, 2)]


def saved(path, rows):
    with rows_saved_to(path) as add:
        for row in rows:
            add(row)
    return path.read_bytes().decode("utf-8-sig")


def ragged_rows():
    """Later rows bring new columns, and in any order."""
    draw = random.Random(0)
    names = [["a", 'b,"', "c\t", "é", "e", "f"][: 1 + index // 50] for index in range(300)]
    return [
        {name: draw.choice(TEXTS + OTHERS) for name in draw.sample(own, draw.randint(0, len(own)))}
        for own in names
    ]


@pytest.mark.parametrize("suffix, delimiter", [("csv", ","), ("tsv", "\t")])
@pytest.mark.parametrize("count", [50, 300])
def test_a_table_is_what_the_csv_module_writes(tmp_path, suffix, delimiter, count):
    rows, expected = ragged_rows()[:count], io.StringIO(newline="")
    columns = dict.fromkeys(name for row in rows for name in row)
    writer = csv.DictWriter(expected, columns, delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    assert saved(tmp_path / f"out.{suffix}", rows) == expected.getvalue()


def test_json_is_what_the_json_module_writes(tmp_path):
    rows = [*ragged_rows(), {"list": [1, {"a": "é"}], "formula": "=1+1"}]
    lines = [json.dumps(row, ensure_ascii=False, default=str) for row in rows]
    lines = [line.replace("NaN", "null").replace("-Infinity", "null") for line in lines]  # no JSON
    assert saved(tmp_path / "out.jsonl", rows) == "\n".join(lines) + "\n"
    assert saved(tmp_path / "out.json", rows) == "[" + ",\n".join(lines) + "]\n"


def test_every_float_is_read_back_exactly(tmp_path):
    draw = random.Random(0)
    row = {f"p{power}": draw.uniform(-1, 1) * 10.0**power for power in range(-320, 300, 3)}
    assert json.loads(saved(tmp_path / "out.jsonl", [row])) == row
    (cells,) = csv.DictReader(io.StringIO(saved(tmp_path / "out.csv", [row])))
    assert {name: float(cell) for name, cell in cells.items()} == row


def test_half_a_character_is_escaped(tmp_path):
    assert saved(tmp_path / "out.csv", [{"a": "x\ud83d"}]) == "a\r\nx\\ud83d\r\n"
    assert json.loads(saved(tmp_path / "out.jsonl", [{"a": "x\ud83d"}])) == {"a": "x\ud83d"}
