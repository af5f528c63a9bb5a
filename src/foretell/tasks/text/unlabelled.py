"""What a classifier can learn from besides labelled rows: its classes' names, and plain texts."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import accumulate

from foretell.data.text.records import Text, read_texts
from foretell.data.unlabelled import new_texts
from foretell.files.columns import Columns
from foretell.files.tables import Source, name_of
from foretell.options import Reading

_MAX_TEXTS, _MAX_CHARACTERS = 8000, 600_000  # about 150,000 tokens


def as_examples(classes: Iterable[Text]) -> list[Text]:
    """A class's name is one example of it, and its description another."""
    return [
        replace(entry, parts=(part,), target=index)
        for index, entry in enumerate(classes)
        for part in filter(None, entry.parts)
    ]


def read_unlabelled_texts(
    source: Source,
    reading: Reading,
    columns: Columns,
    labelled: Collection[int],
    key_of: Callable[[str], int],
) -> list[Text]:
    """Return the texts to self-train on. Any labels in their file are never read."""
    form = Reading(encoding=reading.encoding, sheet=reading.sheet)
    rows = read_texts(source, form, labels=False, paired=False, remembered=columns)
    texts = new_texts(rows, name_of(source), labelled, key_of, _MAX_TEXTS)
    sizes = accumulate(min(len(text.text), _MAX_CHARACTERS // 300) for text in texts)
    return texts[: sum(size <= _MAX_CHARACTERS for size in sizes)]
