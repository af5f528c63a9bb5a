"""Several files in one command or call."""

import json

import pytest
from conftest import TASKS, records_for, write_jsonl

import foretell
from foretell import InputError
from foretell.changes import recorded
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
    return [(it.text, it.label) for it in read("classify", source, **flags).train]


@pytest.mark.parametrize("task", TASKS[1:])
def test_two_files_are_read_as_the_whole(task, command, tmp_path):
    rows = list({json.dumps([*it.values()][0]): it for it in records_for(task, 30)}.values())
    parts = [
        write_jsonl(tmp_path / f"{at}.jsonl", it) for at, it in enumerate([rows[:9], rows[9:]])
    ]
    for source in parts, tuple(map(str, parts)):
        assert read(task, source).checksums == read(task, rows).checksums
    assert command("train", task, *parts, "--out", tmp_path / "run", *SCRATCH).status == 0
    whole = foretell.load(tmp_path / "run").evaluate(rows)
    figures = json.loads(command("eval", tmp_path / "run", *parts, "--json").out)
    assert (figures["examples"], figures["loss"]) == (len(rows), pytest.approx(whole["loss"]))


def test_strings_are_texts_where_no_labels_are_needed(files):
    paths = files(a_txt="one", b_csv="text\ntwo\n")
    for source, texts in (paths, ["one", "two"]), (names := list(map(str, paths)), names):
        assert ["".join(it.pieces()) for it in Documents(source, Reading())] == texts


def test_a_file_twice_or_a_missing_one_is_refused(files, tmp_path):
    (path,) = files(a_csv="text,label\na,x\nb,y\n")
    with pytest.raises(InputError, match="given twice"):
        labelled([path, tmp_path / ".." / tmp_path.name / "a.csv"])
    with pytest.raises(InputError, match="b.csv does not exist"):
        labelled([str(path), str(tmp_path / "b.csv")])


def test_a_flag_holds_for_the_files_that_it_fits(files):
    flags = {"text_column": ["message"], "label_column": ["intent"]}
    first, plain, other = files(
        a_csv=TICKETS, b_tsv="label\ttext\npay\twire it\n", c_csv="text,category\nhello,mail\n"
    )
    assert labelled([first, plain], **flags)[3:] == [("pay a bill", "pay"), ("wire it", "pay")]
    with pytest.raises(InputError, match="c.csv.* no column 'intent'"):
        labelled([first, other], **flags)
    with pytest.raises(InputError, match="no column 'mesage'"):
        labelled([plain, other], text_column=["mesage"])


def test_a_file_from_suggest_takes_no_flag_of_another(files):
    paths = files(
        a_csv="x;да\nx;ага\ny;нет\n".encode("cp1251"),
        b_csv="text,label,row,suggested_label\nнеа,y,7,x\n",
    )
    flags = {"text_column": ["2"], "label_column": ["1"], "delimiter": ";", "encoding": "cp1251"}
    assert labelled(paths, no_header=True, **flags)[2:] == [("нет", "y"), ("неа", "y")]


def test_a_later_file_corrects_a_label_and_a_gap_does_not(files):
    paths = files(a_csv="text,label\nA b,x\nc,x\nd,y\ne,y\n", b_csv="text,label\na  B,y\nc,\nd,y\n")
    with recorded() as changes, pytest.warns(Warning):
        rows = labelled(paths, skip_unlabelled=True)
    assert rows == [("c", "x"), ("d", "y"), ("e", "y"), ("a  B", "y"), ("d", "y")]
    assert changes.as_result()["data_changes"] == {"rows_left_out": 1, "labels_corrected": 1}


def test_each_file_has_its_own_decimal_mark_and_separator(files):
    paths = files(a_csv="text,label\na,1.5\n", b_csv="text;label\nb;2,5\n")
    assert [it.target for it in read("regress", paths).train] == [1.5, 2.5]
    paths = files(c_csv="text,label\na,x;y\n", d_csv="text,label\nb,y|z\n")
    assert [it.target for it in read("classify", paths, multi_label=True).train] == [(0, 1), (1, 2)]


def test_entities_in_any_two_schemes_become_bio(files):
    spans = {"text": "Ask Bo Li.", "spans": [{"start": 4, "end": 9, "label": "PER"}]}
    paths = files(a_conll="Ann S-PER\nran O\n\n", b_jsonl=json.dumps(spans), c_conll="a DT\nb NN\n")
    tags = [it.labels for it in read("tag", paths[:2]).train]
    assert tags == [["B-PER", "O"], ["O", "B-PER", "I-PER", "O"]]
    with pytest.raises(InputError, match="different kinds of tags"):
        read("tag", paths)
