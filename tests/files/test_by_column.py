"""Reading by column gives what looking at each row alone gives, wherever the tables are cut."""

import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import write_jsonl

from foretell.data.text.records import LINE_BREAK, parts_in, read_texts, text_tables
from foretell.errors import InputError
from foretell.files import by_column
from foretell.files.columns import Field, value_at
from foretell.files.tables import Record, read_records, read_tables
from foretell.files.text import TextFile
from foretell.options import Reading

TEXTS = ["a cat", " spaced ", "", "two\nlines", "a<br />b", 'say "no"', "é,😀", "'=1+1", "7"]
VALUES = [*TEXTS, None, 3, 7.0, 2.5, True, ["x", " y "], []]
COLUMNS = (), ("title", "text"), ("meta.body",), ("2",), ("text", "meta.body")


def random_rows(draw):
    """Runs of rows differ in their keys, in the order of those, and in what lies under `meta`."""
    rows = []
    for _ in range(draw.randint(1, 6)):
        names = [draw.choice(["text", "Text", "sentence"]), "title", "meta"]
        names += draw.sample(["id", "foretell --text-column title"], draw.randint(0, 2))
        names, values = draw.sample(names, len(names)), draw.choice([TEXTS, VALUES])
        for _ in range(draw.choice([1, 2, 30])):
            meta = {draw.choice(["body", "Body"]): draw.choice(values)}
            row = {name: draw.choice(values) for name in names}
            rows.append(row | {"meta": draw.choice([meta, [meta, meta]])})
    rows.append(rows[0])  # a file of one line would be one JSON object
    if draw.random() < 0.3:
        rows[draw.randrange(len(rows))] = draw.choice([{}, {"text": {"a": 1}}, {"meta": 1}])
    return rows


def row_by_row(located, field, source):
    for where, cells in located:
        if not (addresses := field.find(cells)):
            raise field.missing(where, cells)
        found = {".".join(address): value_at(cells, address) for address in addresses}
        yield Record(where, cells, {"text": found}, cells, source)


def outcome(read):
    try:
        return list(read)
    except InputError as error:
        return str(error)


def check(source, located, columns):
    options, name = Reading(text_column=columns), str(source)
    field = Field.of("text", options, None, ["text", "sentence"])
    name = name if hasattr(source, "suffix") else "the given data"
    records = outcome(row_by_row(located, field, name))
    assert outcome(read_records(source, [field], options)) == records
    texts = (record.text("text", "\n") for record in row_by_row(located, field, name))
    wanted = outcome((LINE_BREAK.sub("\n", text).strip(),) for text in texts)
    tables = text_tables(source, options, False, None)
    assert outcome(parts for table in tables for parts in parts_in(table)) == wanted
    assert outcome(text.parts for text in read_texts(source, options, labels=False)) == wanted
    return wanted


def test_rows_of_any_shape(tmp_path, monkeypatch):
    refused = []
    for seed in range(100):
        draw = random.Random(seed)
        monkeypatch.setattr(by_column, "MAX_ROWS", draw.choice([1, 5, 256]))
        rows, columns = random_rows(draw), draw.choice(COLUMNS)
        check(rows, [(f"Record {at}", row) for at, row in enumerate(rows, 1)], columns)
        path = write_jsonl(tmp_path / "a.jsonl", rows)
        found = check(path, [(f"{path} line {at}", row) for at, row in enumerate(rows, 1)], columns)
        refused.append(isinstance(found, str))
    assert 10 < sum(refused) < 60


@pytest.mark.parametrize("columns", COLUMNS[:2])
def test_files_of_many_tables(tmp_path, columns):
    draw = random.Random(0)
    rows = [
        {"id": str(number), "title": draw.choice(TEXTS), "text": draw.choice(TEXTS)}
        for number in range(2000)
    ]
    path, located, line = tmp_path / "a.csv", [], 2
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    for row in rows:
        located.append((f"{path} line {line}", row))
        line += 1 + "".join(row.values()).count("\n")
    assert len(check(path, located, columns)) == 2000
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "a.parquet", row_group_size=300)
    check(path, [(f"{path} row {at}", row) for at, row in enumerate(rows, 1)], columns)


def test_a_table_of_long_texts_has_few_rows(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text((json.dumps({"text": "a" * 300_000}) + "\n") * 30)
    tables = read_tables(path, [Field("text", "", ("text",), ())], Reading())
    assert max(map(len, tables)) <= 8


def test_lines_are_whole_across_blocks(tmp_path):
    draw = random.Random(0)
    lines = ["é\x0c\u2028"[: draw.randint(0, 3)] * draw.choice([1, 9, 20_000]) for _ in range(60)]
    (path := tmp_path / "a.txt").write_bytes("\r\n".join([*lines, "end"]).encode())
    assert list(TextFile(path).all_lines()) == [*(line + "\n" for line in lines), "end"]
