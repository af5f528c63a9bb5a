"""CoNLL columns: a token on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from foretell.errors import InputError
from foretell.files.columns import Field
from foretell.files.headers import Row
from foretell.files.text import TextFile
from foretell.progress import notify

_SAMPLE_LINES = 1000
_UNIVERSAL_WIDTH = 10  # CoNLL-U: a number, the word, its lemma, its part of speech, and six more
_COMMENT = re.compile(r"#\s*(new(doc|par)|.* = )")


def conll_rows(file: TextFile, fields: Sequence[Field]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each sentence's `tokens`, and its `labels` if there is a second field."""
    width = _commonest_width(file)
    sample = [row for row in islice(_rows(file, width), _SAMPLE_LINES) if row[1]]
    if not sample:
        return
    header_line, places = _find_columns(file, sample, fields)
    columns = dict(zip(["tokens", "labels"], places, strict=False))
    chosen = " and ".join(f"{name} in column {at + 1}" for name, at in columns.items())
    notify(f"Reading {file.path} as CoNLL, with {chosen}.")
    rows = (row for row in _rows(file, width) if row[0] > header_line)
    for blank, group in groupby(rows, key=lambda row: not row[1]):
        if not blank:
            lines, cells = zip(*group, strict=True)
            sentence = {name: [row[at] for row in cells] for name, at in columns.items()}
            yield f"{file.path} line {lines[0]}", sentence


def blocks_of_columns(file: TextFile) -> list[list[str]]:
    """Return the first rows if they have one width and stand in blocks, and otherwise none."""
    lines = islice(file.all_lines(), _SAMPLE_LINES)
    rows = [_cells(line) for line in lines if not line.startswith(("#", "-DOCSTART-"))]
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


def _commonest_width(file: TextFile) -> int:
    lines = (line for line in file.lines() if not line.startswith(("#", "-DOCSTART-")))
    widths = Counter(len(_cells(line)) for line in islice(lines, _SAMPLE_LINES))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _rows(file: TextFile, width: int) -> Iterator[Row]:
    """Yield the lines that hold a token, and an empty row for each break."""
    in_sentence = False
    for number, line in enumerate(file.all_lines(), 1):
        cells = _cells(line)
        if not cells or cells[0] == "-DOCSTART-":
            in_sentence = False
            yield number, []
            continue
        odd = len(cells) != width
        comment = line[0] == "#" and not in_sentence and (odd or _COMMENT.match(line))
        no_word = width == _UNIVERSAL_WIDTH and re.fullmatch(r"\d+[-.]\d+", cells[0])
        if comment or no_word:
            continue
        if odd:
            raise InputError(
                f"{file.path} line {number} has {len(cells)} columns, where most have {width}. "
                "Give each token a line, with its label."
            )
        in_sentence = True
        yield number, cells


def _find_columns(
    file: TextFile, sample: list[Row], fields: Sequence[Field]
) -> tuple[int, list[int]]:
    """Return the header's line, or 0, and each field's column: named, or else by its place."""
    line, names = sample[0]
    width, found = len(names), [field.find(dict.fromkeys(names)) for field in fields]
    # A sentence may start with the word "Text", but a header's other names are not labels.
    labels_recur = any(cells[-1] == names[-1] for _, cells in sample[1:]) or names[-1] == "O"
    if all(found) and not all(it.by_number for it in fields) and width > 1 and not labels_recur:
        places = [names.index(addresses[0][0]) for addresses in found]
    else:
        line, numbered = 0, width > 2 and all(cells[0].isdecimal() for _, cells in sample)
        usual = [int(numbered), 3 if numbered and width == _UNIVERSAL_WIDTH else width - 1]
        places = [_numbered(file, *pair, width) for pair in zip(fields, usual, strict=False)]
    if len(set(places)) < len(places):
        raise InputError(f"{file.path} has no labels: give each token a line, with its label.")
    return line, places


def _numbered(file: TextFile, field: Field, usual: int, width: int) -> int:
    if not field.given:
        return usual
    if field.given[1:] or field.given[0] not in map(str, range(1, width + 1)):
        raise InputError(f"{file.path} has {width} columns. Give {field.flag} one number from 1.")
    return int(field.given[0]) - 1
