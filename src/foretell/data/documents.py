"""Plain text from a file, a folder, a table's column or Python strings, as documents."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from foretell.data.columns import Cells, Field, references
from foretell.data.tables import (
    TABLE_SUFFIXES,
    Source,
    as_path,
    name_of,
    read_records,
    suffix_of,
)
from foretell.data.text import TextFile, pieces_of
from foretell.errors import InputError
from foretell.options import Reading

_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}


@dataclass(frozen=True)
class Document:
    """Text that is read on its own: a file, a line or a table's row."""

    content: TextFile | str
    cells: Cells | None = None  # its row, if it came from a table

    def pieces(self) -> Iterator[str]:
        content = self.content
        return pieces_of(content) if isinstance(content, str) else content.pieces()

    def lines(self) -> Iterator["Document"]:
        """Yield each line that is not blank."""
        content = self.content
        lines = content.split("\n") if isinstance(content, str) else content.lines()
        return (Document(line.removesuffix("\r"), self.cells) for line in lines if line.strip())


class Documents:
    """The documents of a source, which can be gone through again and again."""

    def __init__(
        self,
        source: Source,
        options: Reading,
        *,
        lines: bool = False,
        remembered: Sequence[str] = (),
    ) -> None:
        self.name = name_of(source)
        usual = tuple(filter(None, [tuple(remembered), ("text",), ("sentence",)]))
        self._field = Field("text", "--text-column", references(options.text_column), usual)
        self._options, self._lines, self._announced = options, lines, False
        if path := as_path(source):
            self._sources: list[Source] = list(_files_in(path) if path.is_dir() else [path])
        else:
            items = [source] if isinstance(source, Mapping) else source
            self._sources = [[{"text": it} if isinstance(it, str) else it for it in items]]  # type: ignore[union-attr]

    def __iter__(self) -> Iterator[Document]:
        any_text = False
        for source in self._sources:
            for document in self._documents_in(source):
                any_text = any_text or any(piece.strip() for piece in document.pieces())
                yield from document.lines() if self._lines else [document]
        self._announced = True
        if not any_text:
            raise InputError(f"{self.name} is empty: there is no text in it.")

    def _documents_in(self, source: Source) -> Iterator[Document]:
        options, path = self._options, as_path(source)
        read_as_table = self._field.given or options.delimiter
        if path and suffix_of(path) not in TABLE_SUFFIXES and not read_as_table:
            yield Document(TextFile(path, options.encoding))
            return
        for record in read_records(source, [self._field], options, quiet=self._announced):
            yield Document(record.text("text", "\n"), record.cells)


def _files_in(folder: Path) -> list[Path]:
    def wanted(path: Path) -> bool:
        names = [name.lower() for name in path.relative_to(folder).parts]
        return not any(name.startswith((".", "~$")) or name in _SYSTEM_FILES for name in names)

    return sorted(path for path in folder.rglob("*") if path.is_file() and wanted(path))
