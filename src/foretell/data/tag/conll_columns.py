"""Which columns of a CoNLL file hold the tokens and the tags, by name or by what they hold."""

from collections.abc import Sequence

from foretell.changes import changed
from foretell.data.tag.schemes import OUTSIDE, parse_tag
from foretell.errors import InputError
from foretell.files.columns import Field, plain_name
from foretell.files.headers import Row
from foretell.progress import notify

UNIVERSAL_WIDTH = 10  # CoNLL-U: a number, the word, its lemma, its part of speech, and six more
_PHRASES = {"NP", "VP", "PP"}  # the chunks that CoNLL-2003 has beside its entities
_LABEL_NAMES = set("label labels tag tags entity entities nertag ner pos upos postag chunk".split())
_MOSTLY = 0.8


def find_columns(
    name: str, sample: list[Row], fields: Sequence[Field], no_header: bool
) -> tuple[int, list[int]]:
    """Return the last line before the data, or 0, and the place of each field."""
    above = 0 if no_header else _rows_above_data(sample, fields)
    line, names = sample[above - 1] if above else (0, [])
    columns = list(zip(*(cells for _, cells in sample[above:] or sample), strict=True))
    tagged = _entity_columns(columns)
    numbered = len(columns) > 2 and all(map(str.isdecimal, columns[0]))
    token = _asked_for(name, fields[0], names, len(columns))
    if token is None:
        token = int(numbered or (tagged == [0] and len(columns) > 1))
    starts = f"The data starts at {name} line {line + 1}, below a title or a header."
    if above > 1:  # so they may be tokens whose tags are faulty
        changed("rows_left_out", above - 1, starts)
    elif above:
        notify(starts)
    if len(fields) < 2:
        return line, [token]
    label = _asked_for(name, fields[1], names, len(columns))
    if label is None and numbered and len(columns) == UNIVERSAL_WIDTH:
        label = 3
    if label is None:
        others = [place for place in range(int(numbered), len(columns)) if place != token]
        candidates = [place for place in others if place in tagged] or others
        if len(candidates) > 1:
            seen = {
                place + 1: ", ".join(list(dict.fromkeys(columns[place]))[:3])
                for place in candidates
            }
            either = " or ".join(
                f"column {place} ({values[:60]})" for place, values in seen.items()
            )
            raise InputError(f"The tags of {name} could be in {either}. Set --label-column.")
        label = next(iter(candidates), None)
    if label is None or label == token:
        raise InputError(f"{name} has no labels: give each token a line, with its label.")
    return line, [token, label]


def _rows_above_data(sample: list[Row], fields: Sequence[Field]) -> int:
    """A sentence may start with the word "Text", but a header's other names are not labels."""
    names, rest = sample[0][1], [cells for _, cells in sample[1:]]
    if len(names) < 2 or names[-1] == "O":
        return 0
    tagged = _entity_columns(list(zip(*rest, strict=True)))
    # Where types have no prefix, a row above the first O may be an entity's.
    if any(parse_tag(cells[place]) not in (None, OUTSIDE) for cells in rest for place in tagged):
        is_data = (any(parse_tag(cells[place]) for place in tagged) for _, cells in sample)
        if above := next(row_number for row_number, found in enumerate(is_data) if found):
            return above
    if any(cells[-1] == names[-1] and cells != names for cells in rest):
        return 0
    named = [bool(field.find(dict.fromkeys(names))) for field in fields]
    by_name = all(named) and not all(field.by_number for field in fields)
    return int(by_name or (named[0] and plain_name(names[-1]) in _LABEL_NAMES))


def _asked_for(name: str, field: Field, names: list[str], width: int) -> int | None:
    """Return the column that the flag or the header names."""
    if names and (found := field.find(dict.fromkeys(names))):
        return names.index(found[0][0])
    if not field.given:
        return None
    if len(field.given) > 1 or field.given[0] not in map(str, range(1, width + 1)):
        raise InputError(f"{name} has {width} columns. Give {field.flag} one number from 1.")
    return int(field.given[0]) - 1


def _entity_columns(columns: Sequence[Sequence[str]]) -> list[int]:
    """Return the columns of entity tags, but chunks or nothing but O only for want of others."""
    ranks = {}
    for place, column in enumerate(columns):
        tags = list(filter(None, map(parse_tag, column)))
        types = {tag.type for tag in tags}
        if len(tags) >= _MOSTLY * len(column) and (any(types) or "O" in column):
            marks_any = any(tag.role != "O" for tag in tags)
            ranks[place] = (types.isdisjoint(_PHRASES), marks_any)
    return [place for place, rank in ranks.items() if rank == max(ranks.values())]
