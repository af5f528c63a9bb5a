"""Past a limit, input is refused; and any bytes give a result or an InputError."""

import gzip
import io
import json
import random
import zipfile
from collections import Counter

import openpyxl
import pyarrow.parquet
import pytest

import foretell
from foretell import limits
from foretell.data.choose.records import read_questions
from foretell.data.classes import class_names
from foretell.data.tag.records import read_sequences
from foretell.data.text.classes import find_classes
from foretell.data.text.numbers import read_numbers
from foretell.data.text.records import read_texts, usable
from foretell.files.documents import Documents
from foretell.options import Reading

ROWS = [
    {"text": f"é {at}", "context": "c", "choice1": "x", "choice2": "y", "label": str(at % 2)}
    for at in range(4)
]


def texts(path):
    return usable(list(read_texts(path, Reading(), labels=True)), Reading(), path)


READERS = [
    lambda path: find_classes(texts(path), "it", literal=False),
    lambda path: read_numbers(texts(path), Reading()),
    lambda path: list(read_texts(path, Reading(), labels=False)),
    lambda path: list(read_questions(path, Reading(), labels=True)),
    lambda path: list(read_sequences(path, Reading(), labels=True)),
    lambda path: list(read_sequences(path, Reading(), labels=False)),
    lambda path: [list(document.pieces()) for document in Documents(path, Reading())],
]


def sample(suffix):
    grid, file = [list(ROWS[0]), *(list(row.values()) for row in ROWS)], io.BytesIO()
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in grid:
            book.active.append(row)
        book.save(file)
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file)
    text = {
        "json": json.dumps(ROWS),
        "jsonl": "\n".join(map(json.dumps, ROWS)),
        "conll": "a\tO\nb\tB-x\n\nc\tO\n",
    }.get(suffix, "\n".join(map(",\t"[suffix[0] == "t"].join, grid)))
    return file.getvalue() or (gzip.compress(text.encode()) if "gz" in suffix else text.encode())


@pytest.mark.parametrize("suffix", "csv tsv txt csv.gz json jsonl conll xlsx parquet".split())
def test_arbitrary_bytes_give_a_result_or_an_input_error(tmp_path, suffix):
    draw, path, outcomes = random.Random(suffix), tmp_path / f"a.{suffix}", Counter()
    pieces = [bytes([byte]) for byte in b'\0\n\r\t ",;[]{}#\\\xff1'] + [b"null", b"[1]", b"\\ud800"]
    for attempt in range(80):
        data = bytearray(sample(suffix) if attempt % 8 else draw.randbytes(draw.randrange(60)))
        for _ in range(draw.randrange(4)):
            index = draw.randrange(len(data) + 1)
            data[index : index + draw.choice([0, 1, 1, 9])] = draw.choice([*pieces, b""])
        path.write_bytes(data)
        for read in READERS:
            try:
                read(path)
                outcomes["read"] += 1
            except foretell.InputError:
                outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 10


def test_a_file_that_unpacks_without_end_is_refused(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"ab " * 2**20) * 2000)
    with pytest.raises(foretell.InputError, match="200 bytes for each packed one"):
        foretell.train("lm", tmp_path / "a.txt.gz", out=tmp_path / "run")


@pytest.mark.parametrize(
    ("limit", "name", "content"),
    [
        ("RECORD", "a.csv", "text,label\n" + "x" * 600),
        ("RECORD", "a.jsonl", json.dumps({"text": "x" * 600})),
        ("JSON_FILE", "a.json", json.dumps(ROWS * 9)),
    ],
)
def test_a_long_record_is_refused(tmp_path, monkeypatch, limit, name, content):
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=500))
    (tmp_path / name).write_text(content, encoding="utf-8")
    with pytest.raises(foretell.InputError, match="more than 500 characters"):
        texts(tmp_path / name)


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK", limits.WORKBOOK._replace(most=500))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("sheet.xml", " " * 600)
    with pytest.raises(foretell.InputError, match="once unpacked"):
        texts(tmp_path / "a.xlsx")


@pytest.mark.parametrize(("depth", "message"), [(101, "100 levels"), (100_000, "too deep")])
def test_deep_json_is_refused(tmp_path, depth, message):
    (tmp_path / "a.json").write_text("[" * depth + "]" * depth, encoding="utf-8")
    with pytest.raises(foretell.InputError, match=message):
        texts(tmp_path / "a.json")


def test_too_many_options_or_classes_are_refused():
    question = {"context": "c", "choices": list(map(str, range(1001)))}
    with pytest.raises(foretell.InputError, match="more than 1,000 options"):
        list(read_questions([question], Reading(), labels=False))
    with pytest.raises(foretell.InputError, match="more than 10,000 different labels"):
        class_names(map(str, range(10_001)), "It")


def test_a_model_too_large_for_the_memory_is_refused(tmp_path):
    with pytest.raises(foretell.InputError, match="GB of memory.*lower `width`"):
        foretell.train("lm", ["the cat sat " * 9], out=tmp_path, width=2**20, layers=999)


def test_a_pickle_is_refused_with_the_way_to_convert_it(tmp_path):
    (tmp_path / "model.pt").touch()
    with pytest.raises(foretell.InputError, match="Pickled.*save_pretrained"):
        foretell.load(tmp_path / "model.pt")
