"""CoNLL columns: a token on each line, and a blank line after each sentence."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, groupby, islice
from statistics import multimode
from typing import Any

from foretell.data.tag.conll_columns import UNIVERSAL_WIDTH, find_columns
from foretell.data.tag.schemes import is_one_tag, parse_tag
from foretell.errors import InputError
from foretell.files.columns import Field
from foretell.files.headers import Row, filled
from foretell.files.text import TextFile
from foretell.progress import notify

_SAMPLE_LINES = 1000
_MAX_TITLE_LINES = 3
_SAMPLE_ROWS = 20_000  # enough for a column of rare entities to show one
_COMMENT = re.compile(r"#\s*new(doc|par)( id\b|\s*$)|#.* = ")
_SPACE_TOKEN = re.compile(r" *\t\S|  \S")


def conll_rows(
    file: TextFile, fields: Sequence[Field], *, no_header: bool = False
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each sentence's `tokens`, and its `labels` if there is a second field."""
    rows = _rows(file)
    top = list(islice(rows, _SAMPLE_ROWS))
    if not (sample := [row for row in top if row[1]]):
        return
    header_line, places = find_columns(str(file.path), sample, fields, no_header)
    header = next((cells for line, cells in sample if line == header_line), None)
    columns = dict(zip(["tokens", "labels"], places, strict=False))
    chosen = " and ".join(f"{name} in column {place + 1}" for name, place in columns.items())
    notify(f"Reading {file.path} as CoNLL, with {chosen}.")
    # Files joined end to end repeat their header.
    below = (row for row in chain(top, rows) if row[0] > header_line)
    for is_break, group in groupby(below, key=lambda row: row[1] in ([], header)):
        if not is_break:
            lines, cells = zip(*group, strict=True)
            sentence = {name: [row[place] for row in cells] for name, place in columns.items()}
            yield f"{file.path} line {lines[0]}", sentence


def blocks_of_columns(file: TextFile) -> list[list[str]]:
    """Return the first rows if they have one width and stand in blocks, and otherwise none."""
    lines = islice(file.all_lines(), _SAMPLE_LINES)
    rows = [_cells(line) for line in lines if not line.startswith(("#", "-DOCSTART-", " \t"))]
    last = next(filter(None, reversed(rows)), [""])
    if len(last) > 1 and parse_tag(last[-1]):  # so lines of another width at the top are a title
        rows = list(dropwhile(lambda row: len(row) != len(last), rows))
        alike = [row for row in rows if len(row) in (0, len(last))]
        rows = alike if 4 * len(alike) >= 3 * len(rows) else rows  # reading names the faulty lines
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
    """Return the delimiter if a spreadsheet wrote the lines, with CSV's quotes."""
    if lines and all(re.fullmatch(r'".*"\t".*"', line) for line in lines):
        return "\t"
    for delimiter in ";,":
        rows = list(filter(None, (_cells(line, delimiter) for line in lines)))
        tagged = sum(len(cells) > 1 and any(map(parse_tag, cells[1:])) for cells in rows)
        if 2 * tagged > len(rows) and not any("\t" in line for line in lines):
            return delimiter
    return None


def _title_lines(file: TextFile, delimiter: str | None, width: int, last_cells: set[str]) -> int:
    """Count the first lines, if a blank one follows them and none is like a token's."""
    for count, line in enumerate(islice(file.all_lines(), _MAX_TITLE_LINES + 1)):
        if not (cells := _cells(line, delimiter)):
            if count:
                notify(f"Passing over the title at the top of {file.path}.")
            return count
        if len(cells) == width or line[0] in "#-" or cells[-1] in last_cells:
            break
        if is_one_tag(" ".join(cells[width - 1 :])):
            break
    return 0


def _rows(file: TextFile) -> Iterator[Row]:
    """Yield the lines that hold a token, and an empty row for each break."""
    # Most of the first lines show what a token's line is like.
    data = (line for line in file.lines() if not line.startswith(("#", "-DOCSTART-")))
    lines = list(islice(data, _SAMPLE_LINES))
    delimiter = _csv_delimiter(lines)
    sample = list(filter(None, (_cells(line, delimiter) for line in lines)))
    width = max(multimode(map(len, sample)), default=0)
    tabs = width > 1 and all("\t" in line for line in lines)
    last_cells = {cells[-1] for cells in sample if len(cells) == width}

    in_sentence, title = False, _title_lines(file, delimiter, width, last_cells)
    for number, line in enumerate(file.all_lines(), 1):
        cells = _cells(line, delimiter)
        if number <= title or not cells or cells[0].upper() == "-DOCSTART-":
            in_sentence = False
            yield number, []
            continue
        if len(cells) == width - 1 and _SPACE_TOKEN.match(line):
            if cells[-1] in last_cells or parse_tag(cells[-1]):  # and not an indented word
                cells = [" ", *cells]
        if width > 1 and len(cells) > width and "\t" not in line and not delimiter:
            label = " ".join(cells[width - 1 :])
            if is_one_tag(label) and cells[width - 1] not in last_cells:
                cells[width - 1 :] = [label]
        odd = len(cells) != width
        unlike_data = odd or (tabs and "\t" not in line) or _COMMENT.match(line)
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
