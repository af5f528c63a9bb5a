"""No label that was confirmed is lost, whatever happens to the process or the disk."""

import os
import subprocess
import sys

import pytest

from foretell.annotation.store import Store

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
