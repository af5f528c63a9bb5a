"""A message names keywords in Python, and flags on the command line."""

import pytest
from conftest import FIXTURES, colour_texts, prose, write_jsonl

import foretell
from foretell import InputError

ENCODER, RUN = FIXTURES / "random-bert", FIXTURES / "format-2" / "chosen-encoder"
ROWS, LONG = "rows.jsonl", "long.jsonl"

# A call, the same as a command, and what each must say.
# fmt: off
ERRORS = [
    (lambda _: foretell.train("classify", ROWS, lr=-1),
     f"train classify {ROWS} --lr -1 --out run", "`lr` must", "--lr must"),
    (lambda _: foretell.train("classify", "gaps.jsonl"),
     "train classify gaps.jsonl --out run", "skip_unlabelled=True", "--skip-unlabelled"),
    (lambda _: foretell.train("classify", "joined.jsonl"),
     "train classify joined.jsonl --out run", 'label_kind="text"', "--label-kind text"),
    (lambda _: foretell.load(RUN, device="cuda", precision="int8"),
     f"predict {RUN} {ROWS} --device cuda --precision int8", "device", "--device"),
    (lambda _: foretell.load(RUN).evaluate(ROWS, label_column="y"),
     f"eval {RUN} {ROWS} --label-column y", "Set `label_column`", "Set --label-column"),
    (lambda _: next(foretell.load(RUN).predict_each(ROWS, text_column="y")),
     f"predict {RUN} {ROWS} --text-column y", "Set `text_column`", "Set --text-column"),
    (lambda lm: lm.score("the cat", window=99),
     "score LM --text cat --context 99", "window=99", "--context 99"),
    (lambda lm: lm.evaluate(ROWS, window=99),
     f"eval LM {ROWS} --context 99", "window=99", "--context 99"),
    (lambda lm: lm.export("out", precision="int8"),
     "export LM out --precision int8", 'format="onnx"', "--format onnx"),
    (lambda lm: lm.attention("cat", "dog"),
     "attention LM cat --pair dog --out a.npz", "`pair` needs", "--pair needs"),
    (lambda lm: lm.attention("cat").save("a.npz", layer=9),
     "attention LM cat --layer 9 --out a.npz", "`layer` must", "--layer must"),
    (lambda lm: lm.attention("cat").plot(head=9),
     "attention LM cat --head 9 --out a.npz", "`head` must", "--head must"),
    (lambda lm: lm.chat(top_k=0),
     "chat LM --top-k 0", "`top_k` must", "--top-k must"),
]
WARNINGS = [
    (lambda _: foretell.train("classify", LONG, base=ENCODER, steps=1),
     f"train classify {LONG} --base {ENCODER} --steps 1 --out run",
     'long="windows"', "--long windows"),
    (lambda _: foretell.load(RUN).evaluate(LONG),
     f"eval {RUN} {LONG}", 'long="windows"', "--long windows"),
    (lambda _: list(foretell.load(RUN).predict_each(LONG)),
     f"predict {RUN} {LONG}", 'long="windows"', "--long windows"),
    (lambda lm: lm.chat(max_tokens=1, temperature=0).send("a"),
     "generate LM a --reply --max-tokens 1 --temperature 0",
     "Raise `max_tokens`", "Raise --max-tokens"),
]
# fmt: on


@pytest.fixture
def lm(published, tmp_path, monkeypatch):
    """A language model's folder, with the data files at hand."""
    monkeypatch.chdir(tmp_path)
    rows = colour_texts(9)
    for name, first in {
        ROWS: {},
        LONG: {"text": prose(40)},
        "gaps.jsonl": {"label": ""},
        "joined.jsonl": {"label": "red;blue"},
    }.items():
        write_jsonl(tmp_path / name, [rows[0] | first, *rows[1:]])
    return published["llama"].folder


def words(line, lm):
    return [lm if word == "LM" else word for word in line.split()]


@pytest.mark.parametrize(("call", "line", "keyword", "flag"), ERRORS)
def test_an_error(lm, command, call, line, keyword, flag):
    with pytest.raises(InputError) as error:
        call(foretell.load(lm))
    assert keyword in str(error.value) and "--" not in str(error.value)
    status, _, said = command(*words(line, lm))
    assert status == 2 and flag in said


@pytest.mark.parametrize(("call", "line", "keyword", "flag"), WARNINGS)
def test_a_warning(lm, command, call, line, keyword, flag):
    with pytest.warns() as caught:
        call(foretell.load(lm))
    said = " ".join(str(warning.message) for warning in caught)
    assert keyword in said and "--" not in said
    assert {warning.filename for warning in caught} == {__file__}
    status, _, said = command(*words(line, lm))
    assert status == 0 and flag in said, said


@pytest.mark.parametrize("own", ["--lr", "use --lr 3", "it's --lr", "a --lr.csv", "x/--lr/a"])
def test_a_users_own_text_or_path_is_left_alone(lm, own):
    model = foretell.load(RUN)
    for call in (
        lambda: model.predict(own),
        lambda: model.evaluate([{"text": "a", "label": own}]),
        lambda: model.predict([{own: "a"}]),
        lambda: foretell.load(f"./{own}"),
    ):
        with pytest.raises(InputError) as error:
            call()
        assert own in str(error.value)
