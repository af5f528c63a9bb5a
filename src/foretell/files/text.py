"""Opening a user's file as text, and reading it in pieces of bounded size."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from foretell import limits
from foretell.errors import InputError
from foretell.files.layouts import refuse_other_format

_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_REMEDY = (
    "If Excel or Windows saved it, add --encoding cp1252 for Western languages, or another code "
    "page, such as cp1250, cp1251 or gbk. Or save it as UTF-8. If one line is damaged, fix it."
)
_PIECE_CHARACTERS = 1 << 15
_UP_TO_LAST_WORD_END = re.compile(r".*[^\W_](?=\s)", re.DOTALL)


class _BoundedGzip(gzip.GzipFile):
    def read1(self, size: int = -1) -> bytes:
        limits.check_unpacked(self.tell(), os.fstat(self.fileno()).st_size, self.name)
        return super().read1(size)


@dataclass(frozen=True)
class TextFile:
    """A text file, gzipped or not, that can be read any number of times."""

    path: Path
    encoding: str | None = None

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Open it with every line ending as a newline, and without a byte-order mark."""
        with reading(self.path), self._open_bytes() as stream:
            try:
                # A byte that is no text stands in as a surrogate, so that its line can be named.
                text = io.TextIOWrapper(stream, self.codec, "surrogateescape")
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError as error:
                raise InputError(f"{self.path} is not {self.codec} ({error}). {_REMEDY}") from None

    def pieces(self) -> Iterator[str]:
        with self.open() as text:
            blocks = iter(lambda: text.read(_PIECE_CHARACTERS), "")
            yield from _cut_at_word_ends(self._checked(blocks))

    def lines(self) -> Iterator[str]:
        """Yield the lines that are not blank, without their endings."""
        return (line.removesuffix("\n") for line in self.all_lines() if line.strip())

    def all_lines(self) -> Generator[str, None, None]:
        with self.open() as text:
            most = limits.RECORD.most
            blocks = iter(
                lambda: text.read(min(most, _PIECE_CHARACTERS)) + text.readline(most + 1), ""
            )
            for block in self._checked(blocks):
                longest = len(block) - 1 - block.rfind("\n", 0, -1)  # only the last can be long
                limits.RECORD.check(longest, f"A line of {self.path}")
                yield from io.StringIO(block)

    def whole(self, limit: limits.Limit = limits.RECORD) -> str:
        """Return all of the text, unless there is more of it than the limit allows."""
        pieces, length = [], 0
        for piece in self.pieces():
            length += len(piece)
            limit.check(length, self.path)
            pieces.append(piece)
        return "".join(pieces)

    def _open_bytes(self) -> gzip.GzipFile | io.BufferedReader:
        return (
            _BoundedGzip(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb")
        )

    def _checked(self, blocks: Iterator[str]) -> Iterator[str]:
        line = 1
        for block in blocks:
            if (position := block.find("\0")) >= 0:
                line += block.count("\n", 0, position)
                raise InputError(
                    f"{self.path} line {line} holds a NUL byte, as a binary file does. In text, "
                    "delete it (tr -d '\\000' < OLD > NEW), or name the --encoding."
                )
            if not block.isascii() and (found := _STRAY_BYTE.search(block)):
                line += block.count("\n", 0, found.start())
                raise InputError(
                    f"{self.path} line {line} is not {self.codec.upper().removesuffix('-SIG')}: "
                    f"it has the byte 0x{ord(found[0]) - 0xDC00:02X}. {_REMEDY}"
                )
            line += block.count("\n")
            yield block

    @cached_property
    def codec(self) -> str:
        """--encoding applies to all files, so it is ignored for one that is plainly Unicode."""
        with self._open_bytes() as stream:
            unicode = json.detect_encoding(stream.read(4))  # by a byte-order mark, or by zeros
        if not self.encoding or unicode in ("utf-8-sig", "utf-16", "utf-32"):
            return unicode
        with suppress(InputError):
            if unicode == "utf-8":
                # Every piece is read, since a later one may show that it is not UTF-8.
                are_ascii = [piece.isascii() for piece in TextFile(self.path).pieces()]
                if not all(are_ascii):
                    return unicode
        return self.encoding


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read this file into an `InputError`."""
    try:
        if path.is_fifo() or path.is_char_device():  # opening it again would wait for ever
            raise InputError(
                f"{path} is a pipe or a device, which can be read only once. Save it to a file."
            )
        if path.is_dir():
            refuse_other_format(path)
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Fetch it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def pieces_of(text: str) -> Iterator[str]:
    starts = range(0, len(text), _PIECE_CHARACTERS)
    return _cut_at_word_ends(text[start : start + _PIECE_CHARACTERS] for start in starts)


def _cut_at_word_ends(blocks: Iterator[str]) -> Iterator[str]:
    """Move each cut back to between a word and its following space, where no token is split."""
    held = next(blocks, "")
    for block in blocks:
        match = _UP_TO_LAST_WORD_END.match(held)
        cut = match.end() if match else len(held)
        yield held[:cut]
        held = held[cut:] + block
    if held:
        yield held
