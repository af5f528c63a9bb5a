"""No label that was confirmed is lost, whatever happens to the process or the disk."""

import os
import subprocess
import sys

import pytest

from foretell.annotation.inbox import read_inbox
from foretell.annotation.store import Labels, Store
from foretell.data.tag.records import read_sequences
from foretell.data.tag.words import Span
from foretell.data.text.records import read_texts
from foretell.options import Reading

# It forks, so that each round starts at once. The store needs no PyTorch.
WRITER = """
import os, random, resource, signal, sys, time
from pathlib import Path
from foretell.annotation.inbox import read_inbox
from foretell.annotation.store import Labels, Store
from foretell.errors import InputError
from foretell.options import Reading

out, draw = Path(sys.argv[2]), random.Random(0)
rows = read_inbox([f'text "{at}",\\n' + "é" * 99 for at in range(999)], Reading(), "classify").texts

def add(store):
    train, test = store.labels.train, store.labels.test
    row = rows[count := len(train + test)]._replace(answer=(f"class {count % 3}",))
    if count % 5 == 1:
        store.save(Labels(train, (*test, row.chosen("random"))))
    else:
        store.save(Labels((*train, row.chosen("diversity")), test))
    return count + 1

def saved():
    with Store.opened(out, "classify") as store:
        found = store.labels.train + store.labels.test
    expected = {row.text: (f"class {at % 3}",) for at, row in enumerate(rows[: len(found)])}
    assert {row.text: row.answer for row in found} == expected
    return len(found)

if sys.argv[1] == "kill":
    for _ in range(20):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            with Store.opened(out, "classify") as store:
                while True:
                    os.write(writer, b"%d\\n" % add(store))
        os.close(writer)
        with open(reader) as confirmations:
            first = confirmations.readline()
            time.sleep(draw.uniform(0, 0.03))
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            confirmed = int([first, *confirmations][-1])
        assert saved() - confirmed in (0, 1)
else:
    with Store.opened(out, "classify") as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, resource.RLIM_INFINITY))
        try:
            while True:
                confirmed = add(store)
        except InputError as error:
            assert str(error).startswith("Not saved") and ".foretell" not in str(error), error
        other = Store(out, "classify")
        assert other.refresh() and len(other.labels.train + other.labels.test) == confirmed
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert add(store) == confirmed + 1 > 10
    assert saved() == confirmed + 1
assert "torch" not in sys.modules
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs POSIX.")
@pytest.mark.parametrize("trouble", ["kill", "no room"])
def test_no_confirmed_label_is_lost(trouble, tmp_path):
    subprocess.run([sys.executable, "-c", WRITER, trouble, tmp_path / "labels.csv"], check=True)
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == [".foretell-label", "labels-test.csv", "labels.csv"]
    with Store.opened(tmp_path / "labels.csv", "classify"):
        assert not list(tmp_path.rglob("*.partial"))


INBOXES = {
    "lines.txt": ("Ask Omar\nTell Ann\n", {}),
    "bare.csv": ("7,Ask Omar\n8,Tell Ann\n", {"no_header": True, "text_column": ["2"]}),
    "mail.csv": ("head;body;tags\nAsk;Omar;a\nTell;Ann;b\n", {"text_column": ["head", "body"]}),
    "nested.jsonl": (
        '{"mail": {"body": "Ask Omar"}, "spans": 1}\n{"mail": {"body": "Tell Ann"}, "Label": 2}\n',
        {"text_column": ["mail.body"]},
    ),
    "pairs.csv": ("text,text_pair,labels\nAsk Omar,x,1\nTell Ann,y,2\n", {}),
}


@pytest.mark.parametrize("task", ["classify", "tag"])
@pytest.mark.parametrize("name", INBOXES)
def test_any_inbox_gives_a_file_that_is_continued_and_read_with_no_flags(name, task, tmp_path):
    content, options = INBOXES[name]
    (inbox := tmp_path / name).write_text(content, encoding="utf-8")
    rows = read_inbox(inbox, Reading(**options), task).texts
    for out in tmp_path / "labels.csv", tmp_path / "labels.json":
        for row in rows:
            answer = Span(0, len(row.text), "all") if task == "tag" else "all"
            with Store.opened(out, task) as store:
                done = row.chosen("diversity")._replace(answer=(answer,))
                store.save(Labels((*store.labels.train, done)))
        if task == "tag":
            read = read_sequences(out, Reading(), labels=True)
            found = [(row.raw[row.spans[0].start : row.spans[0].end], "all") for row in read]
        else:
            found = [(row.text, row.label) for row in read_texts(out, Reading(), labels=True)]
        found = sorted((text.split(), label) for text, label in found)
        assert found == [(["Ask", "Omar"], "all"), (["Tell", "Ann"], "all")]
