"""Several files in one command or call."""

import json

import pytest
from conftest import TASKS, records_for, write_jsonl

import foretell
from foretell import InputError
from foretell.files.documents import Documents
from foretell.options import Reading, Training
from foretell.tasks import spec_of

SCRATCH = "--base scratch --steps 1 --layers 1 --width 16 --heads 2".split()
TICKETS = "message,intent\nlost my card,card\nnew card,card\nsend money,pay\npay a bill,pay\n"


@pytest.fixture
def files(tmp_path):
    def write(**texts):
        paths = [tmp_path / name.replace("_", ".") for name in texts]
        for path, text in zip(paths, texts.values(), strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return paths

    return write


def read(task, source, **flags):
    reading = Reading(**flags)
    return spec_of(task).recipe_for(source, reading).read(source, None, Training(), reading)


def labelled(source, **flags):
    return [(text.text, text.label) for text in read("classify", source, **flags).train]


@pytest.mark.parametrize("task", TASKS[1:])
def test_two_files_are_read_as_the_whole(task, command, tmp_path):
    rows = list({json.dumps([*row.values()][0]): row for row in records_for(task, 30)}.values())
    parts = [
        write_jsonl(tmp_path / f"{index}.jsonl", part)
        for index, part in enumerate([rows[:9], rows[9:]])
    ]
    for source in parts, tuple(map(str, parts)):
        assert read(task, source).checksums == read(task, rows).checksums
    assert command("train", task, *parts, "--out", tmp_path / "run", *SCRATCH).status == 0
    whole = foretell.load(tmp_path / "run").evaluate(rows)
    metrics = json.loads(command("eval", tmp_path / "run", *parts, "--json").out)
    assert (metrics["examples"], metrics["loss"]) == (len(rows), pytest.approx(whole["loss"]))


def test_strings_are_texts_where_no_labels_are_needed(files):
    paths = files(a_txt="one", b_csv="text\ntwo\n")
    for source, texts in (paths, ["one", "two"]), (names := list(map(str, paths)), names):
        assert ["".join(document.pieces()) for document in Documents(source, Reading())] == texts


def test_a_file_twice_or_a_missing_one_is_refused(files, tmp_path):
    (path,) = files(a_csv="text,label\na,x\nb,y\n")
    with pytest.raises(InputError, match="given twice"):
        labelled([path, tmp_path / ".." / tmp_path.name / "a.csv"])
    with pytest.raises(InputError, match="b.csv does not exist"):
        labelled([str(path), str(tmp_path / "b.csv")])


def test_a_flag_holds_for_every_file(files):
    flags = {"text_column": ["message"], "label_column": ["intent"]}
    first, same, other = files(
        a_csv=TICKETS, b_tsv="Intent\tmessage\npay\twire it\n", c_csv="message,label\nhi,mail\n"
    )
    assert labelled([first, same], **flags)[3:] == [("pay a bill", "pay"), ("wire it", "pay")]
    with pytest.raises(InputError, match="c.csv.* no column 'intent'"):
        labelled([first, other], **flags)


def test_a_file_from_suggest_takes_no_flag_of_another(files):
    paths = files(
        a_csv="x;да\nx;ага\ny;нет\n".encode("cp1251"),
        b_csv="text,label,row,suggested_label\nнеа,y,7,x\n",
    )
    flags = {"text_column": ["2"], "label_column": ["1"], "delimiter": ";", "encoding": "cp1251"}
    assert labelled(paths, no_header=True, **flags)[2:] == [("нет", "y"), ("неа", "y")]


def test_a_file_from_suggest_may_name_its_labels_otherwise(files):
    paths = files(
        a_csv="text,category,use\na,x,yes\nb,y,no\nc,x,yes\n",
        b_csv="text,label,row,suggested_label\nd,y,7,x\n",
    )
    assert labelled(paths, where="use=yes") == [("a", "x"), ("c", "x"), ("d", "y")]


def test_a_file_from_review_replaces_its_data(files):
    data, checked, more = files(
        a_csv="text,label\na,x\nb,x\nc,y\n",
        b_csv="text,label,row,suggested_label,doubt\nb,y,2,y,0.9\na,x,1,x,0.1\nc,y,3,y,0.1\n",
        c_csv="text,label\nd,x\n",
    )
    with pytest.raises(InputError, match="b.csv is from review.*in place of that file"):
        labelled([data, checked])
    assert labelled([checked, more]) == [("b", "y"), ("a", "x"), ("c", "y"), ("d", "x")]


def test_each_file_has_its_own_decimal_mark_and_separator(files):
    paths = files(a_csv="text,label\na,1.5\n", b_csv="text;label\nb;2,5\n")
    assert [text.target for text in read("regress", paths).train] == [1.5, 2.5]
    paths = files(c_csv="text,label\na,x;y\n", d_csv="text,label\nb,y|z\n")
    assert [text.target for text in read("classify", paths, multi_label=True).train] == [
        (0, 1),
        (1, 2),
    ]


def test_entities_in_any_two_schemes_become_bio(files):
    spans = {"text": "Ask Bo Li.", "spans": [{"start": 4, "end": 9, "label": "PER"}]}
    paths = files(a_conll="Ann S-PER\nran O\n\n", b_jsonl=json.dumps(spans), c_conll="a DT\nb NN\n")
    tags = [item.labels for item in read("tag", paths[:2]).train]
    assert tags == [["B-PER", "O"], ["O", "B-PER", "I-PER", "O"]]
    with pytest.raises(InputError, match="different kinds of tags"):
        read("tag", paths)
