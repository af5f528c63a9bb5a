"""Plain text from a file, a folder, a table's column or Python strings, as documents."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from foretell.checks import refuse_unused
from foretell.errors import InputError
from foretell.files.columns import Cells, Field, plain_name
from foretell.files.delimited import first_line_names
from foretell.files.folders import files_in
from foretell.files.several import each_file
from foretell.files.tables import (
    TABLE_SUFFIXES,
    Record,
    Source,
    as_path,
    name_of,
    read_records,
    rereadable,
    suffix_of,
)
from foretell.files.text import TextFile, pieces_of
from foretell.options import Reading

USUAL_TEXT_COLUMNS = "text", "sentence", "review"


@dataclass(frozen=True)
class Document:
    """Text that is read on its own: a file, a line or a table's row."""

    content: TextFile | str
    cells: Cells | None = None  # its row, if it came from a table
    context: str = ""  # what comes before it, and is not scored

    def pieces(self) -> Iterator[str]:
        content = self.content
        return pieces_of(content) if isinstance(content, str) else content.pieces()

    def lines(self) -> Iterator["Document"]:
        """Yield each line that is not blank."""
        content = self.content
        lines = content.split("\n") if isinstance(content, str) else content.lines()
        return (replace(self, content=line.removesuffix("\r")) for line in lines if line.strip())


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
        self._options, self._lines, self._remembered = options, lines, list(remembered)
        self._context = Field.of("context", options, None, ())
        self._sources: list[tuple[TextFile | Source, Reading]] = []
        for given, own in each_file(source, options, labels=False):
            if path := as_path(given):
                paths = files_in(path) if os.path.isdir(path) else [path]
                self._sources += [(TextFile(file, own.encoding), own) for file in paths]
            else:
                self._sources.append((rereadable(given), own))

    def __iter__(self) -> Iterator[Document]:
        any_text = False
        for source, options in self._sources:
            for document in self._documents_in(source, options):
                any_text = any_text or any(piece.strip() for piece in document.pieces())
                yield from document.lines() if self._lines else [document]
        if not any_text:
            raise InputError(f"There is no text: {self.name} is empty.")

    def first_row(self, other: Field) -> Cells:
        """Return that of a table with text or those columns. If a flag names the text, none."""
        if not self._sources or self._options.text_column or self._context.given:
            return {}
        source, options = self._sources[0]
        if isinstance(source, TextFile) and not self._is_table(source):
            return {}
        either = self.text_field(options, (*USUAL_TEXT_COLUMNS, *other.usual))
        first = next(read_records(source, [either], options))
        return first.columns or first.cells

    def text_field(self, options: Reading, usual: Iterable[str | tuple[str, ...]]) -> Field:
        return Field.of("text", options, {"text": self._remembered}, usual)

    def records(self, fields: Sequence[Field]) -> Iterator[Record]:
        """Read every source as a table with these fields."""
        for source, options in self._sources:
            yield from read_records(source, fields, options)

    def _documents_in(self, source: TextFile | Source, options: Reading) -> Iterator[Document]:
        if isinstance(source, TextFile) and not self._is_table(source):
            refuse_unused(options, ["no_header", "where"], f"{self.name} is read as plain text")
            yield Document(source)
            return
        text = self.text_field(options, USUAL_TEXT_COLUMNS)
        fields = [text, self._context] if self._context.given else [text]
        for record in read_records(source, fields, options):
            context = record.text("context") if self._context.given else ""
            yield Document(record.text("text", "\n"), record.cells, context)

    def _is_table(self, file: TextFile) -> bool:
        asked = self._options.text_column or self._context.given or self._options.delimiter
        if asked or suffix_of(file.path) in TABLE_SUFFIXES:
            return True
        known = set(map(plain_name, self._remembered))
        return bool(known) and known <= first_line_names(file)
