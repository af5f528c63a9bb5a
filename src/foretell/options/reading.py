"""How to read a data file: its format, the columns of its inputs, and those of its labels."""

import codecs
import re
from collections.abc import Mapping, Sequence
from typing import Literal

from foretell.errors import InputError
from foretell.options.group import Group, option

COLUMNS = "Columns"


class Where(Group, heading=COLUMNS):
    where: Sequence[str] | Mapping[str, object] | None = option(
        "Read only the rows with COLUMN=VALUE, or with COLUMN!=VALUE. There may be several."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [self.where] if isinstance(self.where, str) else self.where or ()
        if isinstance(given, Mapping):
            given = [f"{name}={value}" for name in given for value in _values(given[name])]
        for condition in given:
            if not isinstance(condition, str) or not re.match("[^=]*[^=!]!?=", condition):
                raise InputError(f"--where takes COLUMN=VALUE, not {condition!r}.")
        object.__setattr__(self, "where", tuple(given) or None)


def _values(given: object) -> list[object]:
    values = list(given) if isinstance(given, list | tuple | set) else [given]
    if not values:
        raise InputError("--where has a column with no values. Give it one or more.")
    return sorted(("" if value is None else value for value in values), key=str)


class Files(Where, heading="File format"):
    no_header: bool = option("The table's first row is data; give columns by number.", False)
    delimiter: str | None = option('The character between cells, or "tab".')
    encoding: str | None = option("The code page of files that are not Unicode, such as cp1252.")
    sheet: str | None = option("The workbook's sheet, by name or number from 1.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError('--delimiter takes one character, such as ";", or the word tab.')
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is unknown. Try utf-8.") from None

    @property
    def separator(self) -> str | None:
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter


class Text(Group, heading=COLUMNS):
    text_column: Sequence[str] = option(
        "The text's column, by name, number from 1, or dotted JSON path. Repeat it to join.", ()
    )


class Pairs(Text, heading=COLUMNS):
    pair_column: str | None = option("The column of the second text of a pair, or '' for none.")


class Context(Group, heading=COLUMNS):
    context_column: Sequence[str] = option("The column of what precedes a text or an option.", ())


class Questions(Context, heading=COLUMNS):
    choice_column: Sequence[str] = option("An option's column; repeat it. Or one with a list.", ())


class Labels(Group, heading=COLUMNS):
    label_column: Sequence[str] = option("The right answer's column, or several 0/1 columns.", ())


class Answers(Labels, heading=COLUMNS):
    label_base: Literal[0, 1] | None = option("Whether labels count the options from 0 or from 1.")
    label_kind: Literal["index", "letter", "text"] | None = option("How a label names its answer.")


class MissingLabels(Labels, heading=COLUMNS):
    skip_unlabelled: bool = option("Leave out the rows that have no label.", False)


class Decimals(Group, heading=COLUMNS):
    decimal: Literal["point", "comma"] | None = option("The numbers' decimal mark, if in doubt.")


class Numbers(MissingLabels, Decimals): ...


class Features(Decimals, heading=COLUMNS):
    feature_column: Sequence[str] = option(
        "A column of numbers or categories to learn from, beside the text. Repeat it. "
        "NAME:number or NAME:category says which it holds.",
        (),
    )
    weight_column: str | None = option("The column that says how much each row counts.")


class LabelSets(MissingLabels, heading=COLUMNS):
    multi_label: bool = option("A text may have several labels, or none.", False)
    label_separator: str | None = option("What stands between several labels in one cell.")


class Classes(LabelSets, heading=COLUMNS):
    label_kind: Literal["text"] | None = option("Make a class of each label, just as it is.")


class Matching(Group, heading=COLUMNS):
    none_label: str | None = option("The label of rows in no class. To answer one is a mistake.")
    rename: Sequence[str] | Mapping[str, str] | None = option(
        "OLD=NEW renames a class, in the data and the model alike. There may be several."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rename is not None and not isinstance(self.rename, Mapping):
            given = [self.rename] if isinstance(self.rename, str) else self.rename
            names = {old: new for old, _, new in (rule.partition("=") for rule in given)}
            if not all([*names, *names.values()]) or len(names) < len(set(given)):
                raise InputError(f"--rename takes OLD=NEW, once for each OLD, not {list(given)}.")
            object.__setattr__(self, "rename", names)


class Layout(Pairs, Questions, Answers, Numbers, LabelSets, Files):
    """All that may be said about any labelled file."""


class Scoring(Layout, Matching):
    """All that evaluation may be told about a file. A model knows its own feature columns."""


class Reading(Scoring, Features):
    """All that any task may be told about a file."""

    left_out: Sequence[str] = ()  # no option: the places of rows that a resumed run never had
