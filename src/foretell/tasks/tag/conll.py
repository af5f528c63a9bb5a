"""CoNLL columns: a token on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

from foretell.errors import InputError
from foretell.files.columns import Field
from foretell.files.headers import Row
from foretell.files.text import TextFile
from foretell.progress import notify
from foretell.tasks.tag.conll_columns import UNIVERSAL_WIDTH, find_columns
from foretell.tasks.tag.schemes import parse_tag

_SAMPLE_LINES = 1000
_SAMPLE_ROWS = 20_000  # enough for a column of rare entities to show one
_COMMENT = re.compile(r"#\s*new(doc|par)( id\b|\s*$)|#.* = ")
_SPACE_TOKEN = re.compile(r" *\t\S|  \S")


class _Layout(NamedTuple):
    """What most of the first lines are like."""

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
    in_blocks = re.search("x +x", "".join("x" if row else " " for row in rows))
    rows = list(filter(None, rows))
    return rows if in_blocks and len(set(map(len, rows))) == 1 else []


def _cells(line: str) -> list[str]:
    """A token in a tab-separated file may hold spaces."""
    if not line.strip():
        return []
    if "\t" in line.strip():
        return [cell.strip(" ") for cell in line.rstrip("\n\t ").split("\t")]
    return re.split(r"[ \t]+", line.strip("\n\t "))


def _layout_of(file: TextFile) -> _Layout:
    data = (line for line in file.lines() if not line.startswith(("#", "-DOCSTART-")))
    lines = list(islice(data, _SAMPLE_LINES))
    rows = [_cells(line) for line in lines]
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    tabs = width > 1 and all("\t" in line for line in lines)
    return _Layout(width, tabs, {cells[-1] for cells in rows if len(cells) == width})


def _rows(file: TextFile, layout: _Layout) -> Iterator[Row]:
    """Yield the lines that hold a token, and an empty row for each break."""
    in_sentence, width = False, layout.width
    for number, line in enumerate(file.all_lines(), 1):
        cells = _cells(line)
        if not cells or cells[0].upper() == "-DOCSTART-":
            in_sentence = False
            yield number, []
            continue
        if len(cells) == width - 1 and _SPACE_TOKEN.match(line):
            if cells[-1] in layout.last_cells or parse_tag(cells[-1]):  # and not an indented word
                cells = [" ", *cells]
        odd = len(cells) != width
        unlike_data = odd or (layout.tabs and "\t" not in line) or _COMMENT.match(line)
        comment = line[0] == "#" and not in_sentence and unlike_data
        no_word = width == UNIVERSAL_WIDTH and re.fullmatch(r"\d+[-.]\d+", cells[0])
        if comment or no_word:
            continue
        if odd:
            raise InputError(
                f"{file.path} line {number} has {len(cells)} columns, where most have {width}. "
                "Give each token a line, with its label."
            )
        in_sentence = True
        yield number, cells
