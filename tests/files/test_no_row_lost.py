"""Each row is read, or reported as left out, or its file is refused. Inputs are model-written."""

import csv
import json
import random
import re
import shlex
from collections import Counter

import openpyxl
import pytest
from conftest import INPUTS

import foretell
from foretell import InputError, changes
from foretell.data.text.records import read_texts, usable
from foretell.options import Reading

pytestmark = pytest.mark.filterwarnings("ignore:Leaving out")
TINY = {"base": "scratch", "tokenizer": "char", "layers": 1, "width": 8, "heads": 2, "steps": 1}
HEADER = ["text", "label"]


def flags(options):
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in options.items())
    return [word for pair in pairs for word in pair if word is not True]


def read(path, labels=True, **options):
    """Return the rows, and the count of those that are reported as left out."""
    with changes.recorded() as record:
        texts = list(read_texts(path, Reading(**options), labels=labels))
    left_out = sum(record.as_result()["data_changes"].values())
    return [(text.text, text.label) if labels else text.text for text in texts], left_out


def saved(folder, text, name="a.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def awkward_table(draw):
    """Return the top of a table, and the rows below it, of which some are blank."""
    pieces = ["ab", "cd ef", '"', '15"', ",", ", ", ";", "\t", "|", "\n", "é", "text", "1,200"]
    top = [["Reviews of May"], []][: draw.randrange(3)] + [HEADER]
    rows = []
    for number in range(draw.randint(2, 12)):
        text = "".join(draw.choices(pieces, k=draw.randrange(4))) + f"x{number}"
        row = [text + draw.choice(["", "", '"']), draw.choice(["pos", "neg"])]
        odd = [[], ["", ""], HEADER, ["Text", "Label"], ["text", "pos"], ["", "neg"], [text, ""]]
        rows += [row] + [draw.choice(odd)] * (draw.random() < 0.3)
    order = draw.choice([1, -1])
    return [row[::order] for row in top], [row[::order] for row in rows], order


def write_csv(path, rows, draw):
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    with path.open("w", encoding=draw.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="") as file:
        csv.writer(file, delimiter=draw.choice(",;\t|"), quoting=quoting).writerows(rows)


def write_by_joining(path, rows, draw):
    """As a script does that knows nothing of quoting."""
    lines = (",".join(re.sub("[,\n]", "", cell).strip() for cell in row) + "\n" for row in rows)
    path.write_text("".join(lines), encoding="utf-8")


def write_workbook(path, rows, draw):
    book, number = openpyxl.Workbook(), 0
    for row in rows:
        number += draw.choice([1] * 9 + [200])
        for column, cell in enumerate(row, 1):
            book.active.cell(number, column, cell)
    if any(rows[-1]) and draw.random() < 0.5:
        book.active.cell(number, 16_384 if number > 400 else 9, "x")
    book.save(path)


@pytest.mark.parametrize(
    ("name", "write", "count", "least_read"),
    [("a.csv", write_csv, 300, 290), ("a.csv", write_by_joining, 300, 100)]
    + [("a.xlsx", write_workbook, 40, 40)],
)
def test_rows_read_and_rows_left_out_are_the_rows_written(tmp_path, name, write, count, least_read):
    path, options, outcomes = tmp_path / name, Reading(skip_unlabelled=True), Counter()
    for seed in range(count):
        draw = random.Random(seed)
        top, rows, order = awkward_table(draw)
        write(path, top + rows, draw)
        try:
            with changes.recorded() as record:
                texts = usable(list(read_texts(path, options, labels=True)), options, path)
        except InputError:
            continue
        left_out = record.as_result()["data_changes"].get("rows_left_out", 0)
        assert len(texts) + left_out == sum(any(map(str.strip, row)) for row in rows), seed
        if write is not write_by_joining:
            whole = [row[::order] for row in rows if row and all(row)]
            expected = [row for row in whole if row[1] in ("pos", "neg")]
            assert [(text.text, text.label) for text in texts] == [
                (a.strip(), b) for a, b in expected
            ]
        outcomes.update(read=1, with_losses=bool(left_out))
    assert outcomes["read"] >= least_read and outcomes["with_losses"]


@pytest.mark.parametrize(
    ("name", "options", "count", "label"),
    [
        ("cp1251.csv", {"encoding": "cp1251"}, 4, "хорошо"),
        ("gbk.csv", {"encoding": "gbk"}, 4, "好"),
        ("far-cell.xlsx", {}, 24, "pos"),
        ("repeated-labels.csv", {"text_column": "Summary"}, 20, "urgent"),
    ],
)
def test_files_that_are_read_whole(tmp_path, command, name, options, count, label):
    options = TINY | options
    outcome = command("train", "classify", INPUTS / name, *flags(options), "--out", tmp_path / "a")
    assert outcome.status == 0 and f"Read {count} records" in outcome.err
    foretell.train("classify", INPUTS / name, out=tmp_path / "b", **options)
    for run in "ab":
        stored = json.loads((tmp_path / run / "foretell.json").read_bytes())
        assert f'"{label}"' in json.dumps(stored, ensure_ascii=False)


@pytest.mark.parametrize(
    ("task", "name", "options", "message"),
    [
        ("classify", "one-bad-byte.csv", {}, "line 5 is not UTF-8: it has the byte 0x92"),
        ("classify", "stray-quotes.csv", {}, "look like rows"),
        ("classify", "no-header.tsv", {}, "no.header"),
        ("classify", "no-header.tsv", {"text_column": "2", "label_column": "1"}, "no.header"),
        ("classify", "at-sign.txt", {}, "delimiter"),
        ("classify", "label-first.label", {}, "first word is its label"),
        ("classify", "intents.yml", {}, "YAML.*Convert it"),
        ("classify", "brat", {}, "brat's standoff.*Convert"),
        ("tag", "brat", {}, "brat's standoff.*Convert"),
    ],
)
def test_files_that_are_refused(tmp_path, command, task, name, options, message):
    options = TINY | options | {"out": tmp_path / "run"}
    outcome = command("train", task, INPUTS / name, *flags(options))
    assert outcome.status == 2 and re.search(message, outcome.err)
    with pytest.raises(InputError, match=message):
        foretell.train(task, INPUTS / name, **options)


def test_a_text_that_equals_its_columns_name_is_predicted(tmp_path, command):
    rows = [
        {"text": f"{label} {index}", "label": label}
        for index in range(4)
        for label in ("good", "bad")
    ]
    model = foretell.train("classify", rows, out=tmp_path / "run", **TINY)
    assert len(model.predict(INPUTS / "row-like-header.csv")) == 3
    command(
        "predict", tmp_path / "run", INPUTS / "row-like-header.csv", "--out", tmp_path / "a.json"
    )
    assert [row["text"] for row in json.loads((tmp_path / "a.json").read_bytes())] == [
        "good",
        "text",
        "bad",
    ]


def test_advice_on_a_layout_loses_no_row(tmp_path):
    with pytest.raises(InputError) as refusal:
        read(INPUTS / "at-sign.txt")
    advice = shlex.split(str(refusal.value).partition("Add ")[2].rstrip("."))
    options = {"delimiter": "@", "no_header": True, "text_column": "1", "label_column": "2"}
    assert advice == flags(options)
    assert len(read(INPUTS / "at-sign.txt", **options)[0]) == 20

    options = {"no_header": True, "text_column": "2", "label_column": "1"}
    with pytest.raises(InputError, match=" ".join(flags(options))):
        read(INPUTS / "label-first.label")
    lines = (INPUTS / "label-first.label").read_text(encoding="utf-8").splitlines(keepends=True)
    tabbed = saved(tmp_path, "".join(line.replace(" ", "\t", 1) for line in lines), "a.tsv")
    assert (
        len(read(tabbed, **options)[0]) == len(read(INPUTS / "no-header.tsv", **options)[0]) == 20
    )


@pytest.mark.parametrize(
    "text",
    [
        "Fine,pos\nDull,neg\nGood,pos\n",
        "Fine,4.25\nDull,1\n",
        "Fine,3\nDull,1\n",
        "It never came.,lost\nDull,neg\n",
        "Where is it?,lost\nHow much?,price\n",
    ],
)
def test_a_first_row_of_data_is_no_header(tmp_path, text):
    path, numbers = saved(tmp_path, text), {"text_column": "1", "label_column": "2"}
    for options in {}, numbers:
        with pytest.raises(InputError, match="--no-header"):
            read(path, **options)
    assert len(read(path, no_header=True, **numbers)[0]) == text.count("\n")


@pytest.mark.parametrize("header", ["Comment,Mood", "How was your stay with us?,Stars"])
def test_a_header_stays_one_when_columns_are_numbered(tmp_path, header):
    path = saved(tmp_path, f"{header}\nFine,1\nDull,0\n")
    assert read(path, text_column="1", label_column="2") == ([("Fine", "1"), ("Dull", "0")], 0)


def test_a_table_with_other_names_is_not_taken_for_another_layout(tmp_path):
    path = saved(tmp_path, "Our note,Mail\nThe soup,a@x.org\nThe room,b@y.org\nA bed,c@x.org\n")
    with pytest.raises(InputError, match="no text column; its columns are 'Our note'"):
        read(path)


def test_the_first_text_of_a_single_column_is_no_header(tmp_path):
    with pytest.raises(InputError, match="--no-header"):
        read(saved(tmp_path, "Great film\nDull\n"), labels=False, text_column="1")


def test_repeats_of_the_header_and_rows_above_it_are_counted(tmp_path):
    text = 'x,y\ntext,label\na,p\n\ufeff"text","label"\nb,n\nText,Label\n'
    assert read(saved(tmp_path, text)) == ([("a", "p"), ("b", "n")], 3)
    numbers = {"no_header": True, "text_column": "1", "label_column": "2"}
    assert read(saved(tmp_path, "a,1\n1,2\n"), **numbers) == ([("a", "1"), ("1", "2")], 0)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'text,label\n"Great,pos\nMy 15",neg\nFine,pos\n', "lines 2 to 3 look like rows"),
        ("a.csv", 'label;text\n1;"Great\n0;Dull\n\n1;My 15"\n', "lines 2 to 5 look like rows"),
        ("a.csv", 'text,label\n"A, b,p\nc,q\nd,r\ne,s\n5",t\n', "lines 2 to 6 look like rows"),
        ("a.csv", 'id,text,label\n1,"A,\n2,B",\n', "lines 2 to 3 look like rows"),
        ("a.csv", "text,label\na,p\nlabel,text\nn,b\n", "line 3 is the header in another order"),
        ("a.csv", "a,p\nb,n\nc,p\ntext,label\nd,n\n", "line 4 .* above it looks like data"),
        ("a.csv", "text,label,label\na,p,p\nb,p,n\n", "two columns 'label'"),
        ("a.csv", "text,label\na,p\nb\0c,n\n", "line 3 holds a NUL byte.*tr -d"),
        ("a.csv", "Here it is:\n```csv\ntext,label\na,p\n```\n", "line 5 is a Markdown code fence"),
        ("a.jsonl", '```json\n{"text": "a", "label": 1}\n```\n', "line 1 is a Markdown code fence"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(tmp_path, text, name))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "text",
    [
        "Hi,\nmy order is late,\nthanks,\nAnn",
        "Hello, Ann\nThanks, Bob",
        "I paid 1,200\nand want it back",
        "red,green\nblue,black",
        "Roses are red,\nviolets are blue,\nthe parcel is late,\nand so are you,",
        "Ship it to\n12, Main Street",
    ],
)
def test_a_quoted_cell_of_several_lines_is_one_text(tmp_path, text, order):
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(row[::order] for row in [HEADER, [text, "10"], ["b", "2"]])
    assert read(tmp_path / "a.csv") == ([(text, "10"), ("b", "2")], 0)


def test_a_repeated_label_column_holds_several_labels():
    rows, _ = read(INPUTS / "repeated-labels.csv", text_column="Summary")
    assert [label for _, label in rows[1:3]] == ["billing", "['speed', 'urgent']"]


def test_the_rule_of_a_markdown_table_is_no_row(tmp_path):
    path = saved(tmp_path, "| text | label |\n|:---|---|\n| a | p |\n", "a.md")
    assert read(path) == ([("a", "p")], 0)


def test_files_in_no_class_are_counted(tmp_path):
    (tmp_path / "pos").mkdir()
    saved(tmp_path / "pos", "a", "a.txt")
    saved(tmp_path, "b", "b.txt")
    assert read(tmp_path) == ([("a", "pos")], 1)
