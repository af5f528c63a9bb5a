"""Public data sets, from made-up archives on a loopback server."""

import hashlib
import io
import os
import re
import socket
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pooch
import pytest
from conftest import ROOT

from foretell import progress
from foretell.data.text.records import read_texts
from foretell.datasets import public
from foretell.datasets.downloads import Download
from foretell.datasets.public import SETS, TEXT8_CUTS, fetch
from foretell.errors import InputError
from foretell.options import Reading

SPLITS = "train", "valid", "test"
TEXT8 = b" ".join(b"%d" % number for number in range(400))
PLAY = b"First Citizen:\nSpeak.\n\n" * 100
REVIEWS = {
    "aclImdb/test/neg/0_2.txt": "Dull.",
    "aclImdb/train/neg/0_3.txt": 'A "cliché".<br />Awful.',
    "aclImdb/train/pos/0_9.txt": "Fine\x85really.",
    "aclImdb/train/unsup/0_0.txt": "No label.",
    "aclImdb/train/urls_pos.txt": "No review.",
    "../stray.txt": "Outside.",
}


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | {"../stray.txt": "Outside."}).items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


FILES = {
    "text8.zip": zipped({"text8": TEXT8}),
    "aclImdb_v1.tar.gz": tarred(REVIEWS),
    "input.txt": PLAY,
} | {
    f"{folder}-v1.zip": zipped(
        {f"{folder}/wiki.{split}.{edition}": split + edition for split in SPLITS}
    )
    for name in ("wikitext-2", "wikitext-103")
    for folder, edition in ((name, "tokens"), (f"{name}-raw", "raw"))
}


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        name, fault = self.path[1:], self.server.fault
        self.server.asked.append(name)
        self.send_response(404 if fault == "gone" else 200)
        self.send_header("Content-Length", str(len(FILES[name]) + (fault == "cut short")))
        self.end_headers()
        self.wfile.write(FILES[name][::-1] if fault == "changed" else FILES[name])

    def log_message(self, *message):
        pass


@pytest.fixture
def point_at(monkeypatch):
    """Replace every real address and checksum."""

    def stand_in(download, port):
        name = Path(download.url).name
        checksum = hashlib.sha256(FILES[name]).hexdigest()
        return Download(f"http://127.0.0.1:{port}/{name}", len(FILES[name]), checksum)

    def point(port):
        sets = {
            name: {stand_in(download, port): SETS[name][download] for download in SETS[name]}
            for name in SETS
        }
        monkeypatch.setattr(public, "SETS", sets)

    return point


@pytest.fixture(autouse=True)
def server(point_at, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.asked, server.fault = [], None
        point_at(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FORETELL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "data" / "set"


def contents(paths):
    return {path.name: path.read_bytes() for path in paths}


def test_text8_has_the_standard_split_and_the_courses_cuts():
    train, valid, test = (TEXT8_CUTS[f"{split}.txt"] for split in SPLITS)
    assert (train.start, train.stop, valid.stop) == (0, valid.start, test.start)
    assert [len(cut) for cut in TEXT8_CUTS.values()] == [90e6, 5e6, 5e6, 100_000, 500, 50_000]


def test_text8_is_cut_exactly(out, monkeypatch):
    cuts = {"long.txt": range(0, 900), "last.txt": range(900, 1400), "inner.txt": range(391, 396)}
    monkeypatch.setattr(public, "TEXT8_CUTS", cuts)
    monkeypatch.setattr(public, "_BLOCK_BYTES", 64)
    expected = {name: TEXT8[cut.start : cut.stop] for name, cut in cuts.items()}
    assert contents(fetch("text8", out)) == expected


@pytest.mark.parametrize("name", ["wikitext-2", "wikitext-103"])
def test_wikitext_comes_in_both_editions(name, out):
    tokenised = {f"{split}.txt": f"{split}tokens".encode() for split in SPLITS}
    raw = {f"{split}-raw.txt": f"{split}raw".encode() for split in SPLITS}
    assert contents(fetch(name, out)) == tokenised | raw


def test_imdb_is_read_as_labelled_texts(out):
    test, train = (read_texts(path, Reading(), labels=True) for path in fetch("imdb", out))
    assert [(*text.parts, text.label) for text in test] == [("Dull.", "neg")]
    assert [(*text.parts, text.label) for text in train] == [
        ('A "cliché".\nAwful.', "neg"),
        ("Fine\x85really.", "pos"),
    ]


def test_shakespeare_keeps_its_last_tenth_for_validation(out):
    expected = {"train.txt": PLAY[:2070], "valid.txt": PLAY[2070:]}
    assert contents(fetch("shakespeare", out)) == expected


@pytest.mark.parametrize("name", SETS)
def test_twice_downloads_once_in_silence_and_writes_nothing_else(name, out, cache, server, capfd):
    paths = fetch(name, out)
    before = [path.stat().st_ino for path in paths]
    assert fetch(name, out) == paths
    assert [path.stat().st_ino for path in paths] == before
    assert sorted(out.parent.rglob("*")) == [out, *paths]
    assert sorted(server.asked) == sorted(os.listdir(cache))
    assert capfd.readouterr() == ("", "")


def test_poochs_log_is_silenced_only_meanwhile(out, caplog, monkeypatch):
    monkeypatch.setattr(pooch.get_logger(), "handlers", [caplog.handler])
    fetch("shakespeare", out)
    pooch.get_logger().info("Another package's download")
    assert caplog.messages == ["Another package's download"]


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_has_a_bar_on_a_terminal(terminal, out, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with progress.shown():
        fetch("shakespeare", out)
    printed = capsys.readouterr()
    assert "Downloading" in printed.err and not printed.out
    assert ("100%" in printed.err) == terminal


def test_offline_it_names_every_file_and_then_uses_them(out, point_at):
    with socket.socket() as deaf:  # it holds a port, and never listens
        deaf.bind(("127.0.0.1", 0))
        point_at(deaf.getsockname()[1])
        with pytest.raises(InputError, match="ConnectionError") as raised:
            fetch("wikitext-2", out)
        for url, place in re.findall(r"Download (\S+) .* save it as (.+), and", str(raised.value)):
            Path(place).write_bytes(FILES[Path(url).name])
        assert len(fetch("wikitext-2", out)) == 6


@pytest.mark.parametrize(
    "fault, cause", [("gone", "HTTP 404"), ("changed", "checksum"), ("cut short", "Could not")]
)
def test_a_failed_download_leaves_nothing(fault, cause, out, cache, server):
    server.fault = fault
    with pytest.raises(InputError, match=rf"{cause}.* Download http://\S+/text8.zip .* save it as"):
        fetch("text8", out)
    assert not out.exists() and not os.listdir(cache)


def test_a_wrong_file_in_the_cache_is_neither_used_nor_replaced(out, cache):
    cache.mkdir()
    (cache / "input.txt").write_bytes(b"mine")
    with pytest.raises(InputError, match="input.txt has the wrong checksum. Download"):
        fetch("shakespeare", out)
    assert contents(cache.iterdir()) == {"input.txt": b"mine"}


def test_another_sets_files_are_neither_taken_nor_replaced(out):
    before = contents(fetch("shakespeare", out))
    with pytest.raises(InputError, match="train.txt holds something else"):
        fetch("wikitext-2", out)
    assert contents(out.iterdir()) == before


def test_a_deleted_file_comes_back(out):
    before = contents(fetch("shakespeare", out))
    (out / "valid.txt").unlink()
    assert contents(fetch("shakespeare", out)) == before


def test_an_interruption_leaves_no_partial_file(out, monkeypatch):
    def interrupt(source, file):
        file.write(source.read(1))
        raise KeyboardInterrupt

    monkeypatch.setattr(public, "copyfileobj", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fetch("wikitext-2", out)
    assert not os.listdir(out)


def test_bad_names_and_folders(out, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no data set enwik8. Choose one of text8, wikitext-2"):
        fetch("enwik8", out)
    (file := tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write .* another path"):
        fetch("shakespeare", file)
    monkeypatch.setenv("FORETELL_CACHE", str(file))
    with pytest.raises(InputError, match="FORETELL_CACHE"):
        fetch("shakespeare", out)


def test_the_manual_lists_every_download():
    manual = (ROOT / "docs" / "public-data.md").read_text(encoding="utf-8")
    for name in SETS:
        for download in SETS[name]:
            assert f"| <{download.url}> | {download.size:,} |" in manual
