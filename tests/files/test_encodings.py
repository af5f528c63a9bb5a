"""Unicode is read, and anything else only by --encoding. The texts are model-written."""

import gzip

import pytest
from conftest import INPUTS

from foretell import InputError
from foretell.files.text import TextFile

# On each line: the encodings that a language is saved in, then eight sentences.
LINES = (INPUTS / "code-pages.txt").read_text(encoding="utf-8").splitlines()
CASES = [(name, line.split("\t")[1:]) for line in LINES for name in line.split("\t")[0].split()]
UNICODE = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be".split()


def decoded(folder, data, encoding=None, name="a.csv"):
    (folder / name).write_bytes(data)
    return TextFile(folder / name, encoding).whole()


@pytest.mark.parametrize(("encoding", "texts"), CASES, ids=[name for name, _ in CASES])
def test_a_code_page_is_read_only_by_name(tmp_path, encoding, texts):
    text = "text,label\n" + "".join(f"{row},pos\n" for row in texts)
    with pytest.raises(InputError, match=r"line \d+ is not UTF-8.*?--encoding cp1252"):
        decoded(tmp_path, text.encode(encoding))
    assert decoded(tmp_path, text.encode(encoding), encoding) == text


@pytest.mark.parametrize("encoding", UNICODE)
def test_unicode_is_read_with_or_without_a_mark(tmp_path, encoding):
    text = "text,label\ncafé 猫 😀 \ufffd cafÃ©,pos\n"
    assert decoded(tmp_path, text.encode(encoding)) == text
    assert decoded(tmp_path, gzip.compress(text.encode(encoding)), name="a.csv.gz") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_code_page_of_one_file_does_not_garble_another(tmp_path, encoding):
    assert decoded(tmp_path, "café".encode(encoding), "cp1252") == "café"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("byte", "cause"), [(b"\x92", "is not UTF-8.*0x92"), (b"\0", "holds a NUL")]
)
def test_a_stray_byte_is_named_by_its_line(tmp_path, ending, byte, cause):
    (path := tmp_path / "a.txt").write_bytes(f"é猫 so{ending}".encode() * 20_000 + b"it" + byte)
    for read in TextFile(path).pieces, TextFile(path).lines:
        with pytest.raises(InputError, match=f"line 20001 {cause}"):
            list(read())


def test_a_wrong_code_page_is_named(tmp_path):
    with pytest.raises(InputError, match="line 2 is not CP1252.*0x81"):
        decoded(tmp_path, b"text\n\x81\n", "cp1252")
