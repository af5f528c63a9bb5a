"""A file is decoded rightly or refused. The texts are model-written."""

import pytest
from conftest import INPUTS

from foretell import InputError
from foretell.files.text import TextFile

# On each line: the encodings that a language is saved in, then eight sentences.
LINES = (INPUTS / "code-pages.txt").read_text(encoding="utf-8").splitlines()
CASES = [(name, line.split("\t")[1:]) for line in LINES for name in line.split("\t")[0].split()]
REFUSED = {"mac_roman", "iso8859_2", "cp850", "cp866"}
ENGLISH = "Please send the parcel again as soon as you can"
FILLER = f"{ENGLISH},pos\n" * 25_000  # over a megabyte


def decoded(folder, data, encoding=None):
    (folder / "a.csv").write_bytes(data)
    with TextFile(folder / "a.csv", encoding).open() as text:
        return text.read()


@pytest.mark.parametrize(("encoding", "texts"), CASES, ids=[name for name, _ in CASES])
def test_a_code_page_is_read_or_refused(tmp_path, encoding, texts):
    for rows in texts[:2], texts, [f"{ENGLISH},{it}" for it in texts]:
        text = "text,label\n" + "".join(f"{row},pos\n" for row in rows)
        if encoding in REFUSED:
            with pytest.raises(InputError, match="--encoding"):
                decoded(tmp_path, text.encode(encoding))
        named = encoding if encoding in REFUSED else None
        assert decoded(tmp_path, text.encode(encoding), named) == text


@pytest.mark.parametrize("word", "café naïve Zoë £5 €5 It’s 30°C ½ São Ångström à µg".split())
def test_one_accent_in_windows_1252(tmp_path, word):
    text = f"text,label\nWe liked {word} a lot,pos\nDull,neg\n"
    assert decoded(tmp_path, text.encode("cp1252")) == text


def test_a_near_tie_with_windows_1252_is_refused(tmp_path):
    text = "text,label\nPeña,1\nDull,neg\nCitroën was late again,neg\nDull,neg\n"
    with pytest.raises(InputError, match="--encoding"):  # chardet puts Windows-1250's Peńa first
        decoded(tmp_path, text.encode("cp1252"))


def test_an_accent_after_a_megabyte_of_ascii(tmp_path):
    text = FILLER + "The café was lovely,pos\n"
    for encoding in "cp1252", "utf-8", "utf-16", "utf-32":
        assert decoded(tmp_path, text.encode(encoding)) == text


def test_utf8_is_utf8_whatever_it_says_or_holds(tmp_path):
    for data in (INPUTS / "declares-1252.csv").read_bytes(), "\ufffd\ufffd cafÃ©".encode():
        assert decoded(tmp_path, data) == data.decode()


@pytest.mark.parametrize(
    "parts",
    [("café", "", b"\x92"), ("café", FILLER, b"\x92"), (b"\x92", FILLER, "café")]
    + [("é猫" * 300_000, b"\xe9", "."), (b"\xe9", "é猫" * 300_000)],
    ids=range(5),
)
def test_a_stray_byte_is_named_wherever_it_lies(tmp_path, parts):
    chunks = [it if isinstance(it, bytes) else it.encode() for it in parts]
    at = [type(it) for it in parts].index(bytes)
    with pytest.raises(InputError, match=f"UTF-8 .*byte {sum(map(len, chunks[:at])) + 1:,} is"):
        decoded(tmp_path, b"".join(chunks))


def test_a_few_rows_of_utf8_in_windows_1252_are_refused(tmp_path):
    data = "J’ai été déçu par l’hôtel,neg\n".encode("cp1252") * 20 + "Bon café,pos\n".encode()
    with pytest.raises(InputError, match="--encoding"):
        decoded(tmp_path, data)


def test_utf16_with_no_mark_gets_advice_that_works(tmp_path):
    with pytest.raises(InputError, match="--encoding, such as utf-16-le"):
        decoded(tmp_path, "café".encode("utf-16-le"))
    assert decoded(tmp_path, "café".encode("utf-16-le"), "utf-16-le") == "café"
