import csv
import errno
import gzip
import io
import json
import os
import random

import openpyxl
import pyarrow.parquet
import pytest

from foretell import InputError
from foretell.files.columns import Field
from foretell.files.output import beside, rows_saved_to
from foretell.files.tables import read_records
from foretell.options import Reading

HEADER = ["id", "text", "label"]
ROWS = [["007", 'She said "no", twice; a|b', "NA"], ["2", "Café\nau lait", "None"], ["3", "x", "7"]]
CLEAN = [row[1:] for row in ROWS]


def read(path, text=(), label=(), **options):
    fields = [
        Field("text", "--text-column", text, (("text",),)),
        Field("label", "--label-column", label, (("label",),)),
    ]
    records = read_records(path, fields, Reading(**options))
    return [[record.text("text"), record.text("label")] for record in records]


def delimited(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return buffer.getvalue()


def saved(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.txt"])
@pytest.mark.parametrize(
    "top",
    [
        [HEADER],
        [[" ID", " Text ", "LABEL"]],
        [["My reviews, 2024; final"], [], ["Text", "", ""], HEADER, ["", "", ""]],
    ],
)
def test_any_delimiter_title_or_letter_case(tmp_path, delimiter, name, top):
    assert read(saved(tmp_path, name, delimited([*top, *ROWS, []], delimiter=delimiter))) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_excels_encodings_line_ends_and_separator_line(tmp_path, encoding):
    text = "sep=;\n" + delimited([HEADER, *ROWS], delimiter=";", quoting=csv.QUOTE_ALL)
    path = saved(tmp_path, "a.csv", text.replace("\n", "\r\n"), encoding)
    assert read(path, encoding="cp1252" if encoding == "cp1252" else None) == CLEAN


@pytest.mark.parametrize(
    "texts",
    [['"Yes," he said', "b"], ['"opens', "b", 'closes"'], ['5" nail', '"whole"'], ['"never']],
)
def test_bare_quotes_in_tab_separated_text(tmp_path, texts):
    path = saved(tmp_path, "a.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert read(path) == [[text, "1"] for text in texts]


@pytest.mark.parametrize("seed", range(60))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path, seed):
    draw = random.Random(seed)
    # Tabs and line breaks in one cell can make it look like rows with bare quotes.
    characters = 'ab ,;|"é' + draw.choice("\t\n")
    rows = [
        ["".join(draw.choices(characters, k=draw.randrange(6))) + "x" for _ in range(2)]
        for _ in range(draw.randint(1, 6))
    ]
    text = delimited([["text", "label"], *rows], delimiter=draw.choice(",;\t|"))
    assert read(saved(tmp_path, "a.csv", text)) == rows


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.xlsx", "a.parquet", "a.csv.gz"])
def test_arbitrary_bytes_give_records_or_an_input_error(tmp_path, name):
    parts = [
        b"text",
        b"label",
        b",",
        b"\t",
        b"\n",
        b'"',
        b"{",
        b"}",
        b"[",
        b"]",
        b":",
        b"1",
        b"\xff",
    ]
    draw, errors = random.Random(0), 0
    for _ in range(150):
        top = draw.choice([b"", b"text,label\n", b'{"text":1,"label":'])
        (tmp_path / name).write_bytes(top + b"".join(draw.choices(parts, k=draw.randrange(12))))
        try:
            assert read(tmp_path / name)
        except InputError:
            errors += 1
    assert errors


def test_json_lines_json_gzip_and_parquet(tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    lines = "\n\n".join(map(json.dumps, records))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a.parquet")
    sources = [
        saved(tmp_path, "lines.json", lines),
        saved(tmp_path, "list.json", json.dumps(records, indent=1)),
        saved(tmp_path, "wrapped.json", json.dumps({"version": 1, "data": records})),
        saved(tmp_path, "typed.json", '{"data": [\n' + ",\n".join(map(json.dumps, records)) + "]}"),
        tmp_path / "a.jsonl.gz",
        tmp_path / "a.parquet",
        iter(records),
    ]
    assert [read(source) for source in sources] == [CLEAN] * len(sources)


def test_a_workbook_gives_cells_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this file"])
    sheet = book.create_sheet("Data")
    for row in ["A title"], [], HEADER, *ROWS[:2], [3, "x", 7]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == CLEAN
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", sheet="data") == read(tmp_path / "a.xlsx", sheet=3) == CLEAN
    with pytest.raises(InputError, match="--sheet"):
        read(tmp_path / "a.xlsx")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_columns_by_number_with_and_without_a_header(tmp_path, delimiter):
    with_header = saved(
        tmp_path, "a.csv", delimited([["Title"], HEADER, *ROWS], delimiter=delimiter)
    )
    without = saved(tmp_path, "b.csv", delimited(ROWS, delimiter=delimiter))
    assert (
        read(with_header, ("2",), ("3",)) == read(without, ("2",), ("3",), no_header=True) == CLEAN
    )


def test_columns_are_joined_and_found_by_dotted_path():
    record = {"Title": "A", "post": {"body": "b"}, "tags": [{"name": "x"}, {"name": "y"}]}
    assert read([record], ("title", "post.body"), ("tags.name",)) == [["A b", "x y"]]


def test_a_single_column_keeps_its_commas(tmp_path):
    path = saved(tmp_path, "a.csv", 'text\nWell, then; go\n"Yes, ""now"""\n')
    assert [row[0] for row in read(path, label=("text",))] == ["Well, then; go", 'Yes, "now"']


def test_a_space_after_each_delimiter(tmp_path):
    assert read(saved(tmp_path, "a.csv", 'label, text\n1, "a, b"\n2, c')) == [
        ["a, b", "1"],
        ["c", "2"],
    ]


def test_an_unnamed_index_column_is_part_of_the_header(tmp_path):
    path = saved(tmp_path, "a.csv", ",stimulus\n0,First\n1,Second\n")
    assert read(path, ("2",), ("1",)) == [["First", "0"], ["Second", "1"]]


def test_a_lone_json_record_is_not_taken_for_a_wrapper(tmp_path):
    record = {"text": "I saw Paris", "label": 1, "names": [{"text": "Paris", "label": 2}]}
    assert read(saved(tmp_path, "a.jsonl", json.dumps(record))) == [["I saw Paris", "1"]]


def test_a_very_long_cell(tmp_path):
    assert read(saved(tmp_path, "a.csv", f"text,label\n{'a' * 200_000},1")) == [
        ["a" * 200_000, "1"]
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'text,label\n"a\nb",1\nc,d,2\n', "line 4 has 3 cells"),
        ("a.csv", "text,label\n\na\n", "line 3 has 1 cells"),
        ("a.csv", 'text,label\na,1\n"b,2\nc,3\n', "line 3 has a quotation mark"),
        ("a.tsv", 'text\tlabel\n"a" b\t1\nc\n', "line 3 has 1 cells"),
        (
            "a.csv",
            "text;tag\na;1\n",
            "no label column; its columns are 'text', 'tag'.*--label-column",
        ),
        ("a.csv", "text,label,Label\na,1,2\n", "two columns 'label'"),
        ("a.csv", "id,kind,tag\n1,text,label\n2,text,label\n", "no text column"),
        ("a.csv", "text,label\n", "no records"),
        ("a.csv", "", "is empty"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"label": 2}\n', "line 2 has no text"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"text": {"en": "a"}, "label": 1}\n', "dotted path"),
        ("a.json", "[" * 100_000, "too deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, name, text))


def test_output_keeps_formulas_as_text_and_loses_no_column(tmp_path):
    with rows_saved_to(tmp_path / "out.csv") as add_row:
        add_row(beside({"=a": "@b", "n": "-1.5", "confidence": "high"}, {"confidence": -0.5}))
    written = (tmp_path / "out.csv").read_text(encoding="utf-8-sig")
    assert written == "'=a,n,input_confidence,confidence\n'@b,-1.5,high,-0.5\n"


def test_a_failed_job_leaves_no_output_file(tmp_path):
    with pytest.raises(KeyError), rows_saved_to(tmp_path / "out.csv"):
        raise KeyError
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("number", "raised"), [(errno.ENOSPC, InputError), (errno.EPIPE, BrokenPipeError)]
)
def test_only_a_lack_of_room_is_blamed_on_the_output(tmp_path, number, raised):
    with pytest.raises(raised), rows_saved_to(tmp_path / "out.csv"):
        raise OSError(number, os.strerror(number))
    assert not list(tmp_path.iterdir())
