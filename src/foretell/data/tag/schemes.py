"""The ways to tag an entity: BIO, IOB1, BIOES, BILOU and BMES, as B-LOC, B_LOC or LOC-B."""

import re
from functools import lru_cache
from typing import NamedTuple

from foretell.data.classes import class_key

_ROLES = dict(zip("BIMELSU", "BIIEESS", strict=True))
_FORMS = (
    re.compile(r"(?P<role>[BIMELSU])(?P<type>)"),
    re.compile(r"(?P<role>[BIMELSU])[-_](?P<type>.+)", re.DOTALL),
    re.compile(r"(?P<type>.+)[-_](?P<role>[BIMELSU])", re.DOTALL),
    re.compile(r"(?P<role>[bimelsu])[-_](?P<type>.+)", re.DOTALL),
)


class Tag(NamedTuple):
    role: str  # Beginning, Inside, End, Single or Outside
    type: str


OUTSIDE = Tag("O", "")


@lru_cache(maxsize=4096)
def parse_tag(label: str) -> Tag | None:
    """Return None for a label that marks no part of an entity, such as a part of speech."""
    if class_key(label) == "o":
        return OUTSIDE
    match = next(filter(None, (form.fullmatch(label) for form in _FORMS)), None)
    return Tag(_ROLES[match["role"].upper()], match["type"]) if match else None


def is_one_tag(cell: str) -> bool:
    """Tell a type with spaces, as in B-Company Name, from a tag for each of several words."""
    first, *rest = cell.split(" ")
    tag = parse_tag(first)
    return bool(tag and tag.type) and not any(
        word == "O" or word[1:2] in ("-", "_") for word in rest
    )


def continues(before: Tag, tag: Tag) -> bool:
    return before.role in "BI" and tag.role in "IE" and before.type == tag.type
