"""CoNLL columns: a token on each line, and a blank line after each sentence."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, groupby, islice
from typing import Any, NamedTuple

from foretell.data.tag.conll_columns import UNIVERSAL_WIDTH, find_columns
from foretell.data.tag.schemes import is_one_tag, parse_tag
from foretell.errors import InputError
from foretell.files.columns import Field
from foretell.files.headers import Row, filled
from foretell.files.text import TextFile
from foretell.progress import notify

_SAMPLE_LINES = 1000
_MOST_TITLE_LINES = 3
_SAMPLE_ROWS = 20_000  # enough for a column of rare entities to show one
_COMMENT = re.compile(r"#\s*new(doc|par)( id\b|\s*$)|#.* = ")
_SPACE_TOKEN = re.compile(r" *\t\S|  \S")


class _Layout(NamedTuple):
    """What most of the first lines are like."""

    delimiter: str | None  # if a spreadsheet wrote it, with CSV's quotes
    width: int
    tabs: bool
    last_cells: set[str]


def conll_rows(
    file: TextFile, fields: Sequence[Field], *, no_header: bool = False
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each sentence's `tokens`, and its `labels` if there is a second field."""
    layout = _layout_of(file)
    sample = [row for row in islice(_rows(file, layout), _SAMPLE_ROWS) if row[1]]
    if not sample:
        return
    header_line, places = find_columns(str(file.path), sample, fields, no_header)
    header = next((cells for line, cells in sample if line == header_line), None)
    columns = dict(zip(["tokens", "labels"], places, strict=False))
    chosen = " and ".join(f"{name} in column {at + 1}" for name, at in columns.items())
    notify(f"Reading {file.path} as CoNLL, with {chosen}.")
    # Files joined end to end repeat their header.
    below = (row for row in _rows(file, layout) if row[0] > header_line)
    rows = ((line, [] if cells == header else cells) for line, cells in below)
    for blank, group in groupby(rows, key=lambda row: not row[1]):
        if not blank:
            lines, cells = zip(*group, strict=True)
            sentence = {name: [row[at] for row in cells] for name, at in columns.items()}
            yield f"{file.path} line {lines[0]}", sentence


def blocks_of_columns(file: TextFile) -> list[list[str]]:
    """Return the first rows if they have one width and stand in blocks, and otherwise none."""
    lines = islice(file.all_lines(), _SAMPLE_LINES)
    rows = [_cells(it) for it in lines if not it.startswith(("#", "-DOCSTART-", " \t"))]
    last = next(filter(None, reversed(rows)), [""])
    if last[1:] and parse_tag(last[-1]):  # so lines of another width at the top are a title
        rows = list(dropwhile(lambda row: len(row) != len(last), rows))
    in_blocks = re.search("x +x", "".join("x" if row else " " for row in rows))
    rows = list(filter(None, rows))
    return rows if in_blocks and len(set(map(len, rows))) == 1 else []


def _cells(line: str, delimiter: str | None = None) -> list[str]:
    """A token in a tab-separated file may hold spaces."""
    if not line.strip():
        return []
    if delimiter and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line.rstrip("\n")], delimiter=delimiter))
        return [cell.strip(" ") or cell for cell in cells] if filled(cells) else []
    if "\t" in line.strip():
        return [cell.strip(" ") for cell in line.rstrip("\n\t ").split("\t")]
    # Label Studio writes "Acme -X- _ B-Company Name".
    return re.split(r"[ \t]+", line.strip("\n\t "), maxsplit=3 if " -X- _ " in line else 0)


def _csv_delimiter(lines: list[str]) -> str | None:
    if lines and all(re.fullmatch(r'".*"\t".*"', line) for line in lines):
        return "\t"
    for delimiter in ";,":
        rows = list(filter(None, (_cells(line, delimiter) for line in lines)))
        tagged = sum(len(cells) > 1 and any(map(parse_tag, cells[1:])) for cells in rows)
        if 2 * tagged > len(rows) and not any("\t" in line for line in lines):
            return delimiter
    return None


def _layout_of(file: TextFile) -> _Layout:
    data = (line for line in file.lines() if not line.startswith(("#", "-DOCSTART-")))
    lines = list(islice(data, _SAMPLE_LINES))
    delimiter = _csv_delimiter(lines)
    rows = list(filter(None, (_cells(line, delimiter) for line in lines)))
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    tabs = width > 1 and all("\t" in line for line in lines)
    return _Layout(delimiter, width, tabs, {cells[-1] for cells in rows if len(cells) == width})


def _title_lines(file: TextFile, layout: _Layout) -> int:
    """Count the first lines, if a blank one follows them and none is like a token's."""
    for count, line in enumerate(islice(file.all_lines(), _MOST_TITLE_LINES + 1)):
        if not (cells := _cells(line, layout.delimiter)):
            if count:
                notify(f"Passing over the title at the top of {file.path}.")
            return count
        if len(cells) == layout.width or line[0] in "#-" or cells[-1] in layout.last_cells:
            break
        if is_one_tag(" ".join(cells[layout.width - 1 :])):
            break
    return 0


def _rows(file: TextFile, layout: _Layout) -> Iterator[Row]:
    """Yield the lines that hold a token, and an empty row for each break."""
    in_sentence, width, title = False, layout.width, _title_lines(file, layout)
    for number, line in enumerate(file.all_lines(), 1):
        cells = _cells(line, layout.delimiter)
        if number <= title or not cells or cells[0].upper() == "-DOCSTART-":
            in_sentence = False
            yield number, []
            continue
        if len(cells) == width - 1 and _SPACE_TOKEN.match(line):
            if cells[-1] in layout.last_cells or parse_tag(cells[-1]):  # and not an indented word
                cells = [" ", *cells]
        if width > 1 and cells[width:] and "\t" not in line and not layout.delimiter:
            label = " ".join(cells[width - 1 :])
            if is_one_tag(label) and cells[width - 1] not in layout.last_cells:
                cells[width - 1 :] = [label]
        odd = len(cells) != width
        unlike_data = odd or (layout.tabs and "\t" not in line) or _COMMENT.match(line)
        comment = line[0] == "#" and not in_sentence and unlike_data
        no_word = width == UNIVERSAL_WIDTH and re.fullmatch(r"\d+[-.]\d+", cells[0])
        if comment or no_word:
            continue
        if odd:
            raise InputError(
                f"{file.path} line {number} has {len(cells)} columns, where most have {width}. "
                "Give each token a line, with its label. If either holds a space, put tabs between."
            )
        in_sentence = True
        yield number, cells
