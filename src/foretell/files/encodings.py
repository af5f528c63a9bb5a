"""Which encoding a file is in. Where that is in doubt, the file is refused."""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path

import chardet
import regex  # type: ignore[import-untyped]

from foretell.errors import InputError

_SAMPLE_BYTES = 1 << 20
# Long runs of ASCII, such as a column in English, would outvote the letters that are in question.
_LONG_ASCII = re.compile(rb"(?<![\0-\x7f])([\0-\x7f]{15})[\0-\x7f]+([\0-\x7f]{15})")
# Right answers other than Windows-1252 had a confidence of 0.49 or more. Where the file was in
# Windows-1252, a wrong one led it by 0.012 at most.
_LEAST_CONFIDENCE, _LEAST_LEAD = 0.45, 0.03
_AS_WINDOWS_WRITES = {"shift_jis": "cp932", "big5": "cp950"}
# chardet takes Mac Roman for Windows-1252 with confidence. A wrong code page leaves words like
# cafŽ, Îòëè÷íî and r‡pida; and cafÃ© is a part of the file that is UTF-8.
_GARBLED = regex.compile(
    r"(?V1)\p{Ll}[[\p{Lu}‡ˆ‰]--A-Z]|[¡-ÿ]{4,}"
    r"|[[\p{S}\p{No}\p{C}†‡ˆ‰¶§]--[\0-\x7f\xad°´€£®™©×]]\p{Ll}"
)
_UTF8_AS_1252 = re.compile("[ÂÃ][\xa0-\xbf]|â€")


def encoding_of(blocks: Iterable[bytes], path: Path) -> str:
    """Judge by the first megabyte of blocks that are not plain ASCII, wherever they lie."""
    sample, line = b"", 1
    for at, block in enumerate(blocks):
        if at == 0 and block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-32" if block.startswith(codecs.BOM_UTF32_LE) else "utf-16"
        line += block.partition(b"\0")[0].count(b"\n")
        if b"\0" in block:
            raise InputError(
                f"{path} line {line} holds a NUL byte, as a binary file does. In text, delete it "
                "(tr -d '\\000' < OLD > NEW), or name the --encoding, such as utf-16-le."
            )
        sample += b"" if block.isascii() else block
        if len(sample) >= _SAMPLE_BYTES:
            break
    whole = sample.decode("utf-8", "ignore")
    if len(sample.decode("utf-8", "replace")) - len(whole) <= _beyond_ascii(whole):
        return "utf-8"  # at least half of it is, and reading it names the first byte that is not
    guesses = chardet.detect_all(_LONG_ASCII.sub(rb"\1 \2", sample)[:10_000])
    names = [(guess["encoding"] or "cp1252").lower() for guess in guesses]
    name = _AS_WINDOWS_WRITES.get(names[0], names[0])
    text = sample.decode(name, "replace")
    if text == sample.decode("cp1252", "replace"):
        name = "cp1252"
    western = guesses[names.index("windows-1252")]["confidence"] if "windows-1252" in names else 0
    least = max(_LEAST_CONFIDENCE, western + _LEAST_LEAD)
    unsure = name != "cp1252" and guesses[0]["confidence"] < least
    garbled = 5 * sum(map(len, _GARBLED.findall(text))) > _beyond_ascii(text)
    if garbled or unsure or _UTF8_AS_1252.search(text):
        raise InputError(
            f"{path} is not UTF-8 text throughout, and its encoding is in doubt. Save it as UTF-8, "
            "or name its --encoding, such as cp1252, cp1250, cp1251, gbk or mac-roman."
        )
    return name


def _beyond_ascii(text: str) -> int:
    return len(text) - len(text.encode("ascii", "ignore"))
