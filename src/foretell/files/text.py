"""Opening a user's file as text, and reading it in pieces of bounded size."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TextIO

from foretell import limits
from foretell.errors import InputError
from foretell.files.encodings import encoding_of
from foretell.files.layouts import refuse_other_format
from foretell.progress import notify

_BLOCK_BYTES = 1 << 16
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
                text = io.TextIOWrapper(stream, self.codec)
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError as error:
                place = ""
                if isinstance(error, UnicodeDecodeError):
                    number = stream.tell() - len(error.object) + error.start + 1
                    place = (
                        f": byte {number:,} is 0x{error.object[error.start]:02X} ({error.reason})"
                    )
                raise InputError(
                    f"{self.path} is not {self.codec.upper()} text throughout{place}. "
                    "Mend it there, or name its encoding with --encoding."
                ) from None

    def pieces(self) -> Iterator[str]:
        with self.open() as text:
            yield from _cut_at_word_ends(iter(lambda: text.read(_PIECE_CHARACTERS), ""))

    def lines(self) -> Iterator[str]:
        """Yield the lines that are not blank, without their endings."""
        return (line.removesuffix("\n") for line in self.all_lines() if line.strip())

    def all_lines(self) -> Generator[str, None, None]:
        with self.open() as text:
            for line in iter(lambda: text.readline(limits.RECORD.most + 1), ""):
                limits.RECORD.check(len(line), f"A line of {self.path}")
                yield line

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

    @cached_property
    def codec(self) -> str:
        if self.encoding:
            return self.encoding
        with self._open_bytes() as stream:
            name = encoding_of(iter(lambda: stream.read1(_BLOCK_BYTES), b""), self.path)
        if name != "utf-8":
            notify(f"Reading {self.path} as {name} (--encoding names another).")
        return name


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
