"""What a classifier can learn from besides labelled rows: its classes' names, and plain texts."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate

from foretell.data.text.records import Text, read_texts
from foretell.errors import InputError
from foretell.files.columns import Columns
from foretell.files.layouts import instead_of
from foretell.files.tables import Source, name_of
from foretell.options import Reading

_MOST_TEXTS, _MOST_CHARACTERS = 8000, 600_000  # about 150,000 tokens


def as_examples(classes: Iterable[Text]) -> list[Text]:
    """A class's name is one example of it, and its description another."""
    return [
        replace(it, parts=(part,), target=at)
        for at, it in enumerate(classes)
        for part in filter(None, it.parts)
    ]


def read_pool(
    source: Source,
    reading: Reading,
    columns: Columns,
    labelled: Collection[int],
    key_of: Callable[[str], int],
) -> list[Text]:
    """Return the distinct texts that have no label yet, or of a large pile a fair sample.

    Any labels in the file are never read. Hashes order the texts, so the sample needs no seed.
    """

    def new_texts() -> Iterator[tuple[int, Text]]:
        seen, form = set(labelled), Reading(encoding=reading.encoding, sheet=reading.sheet)
        for text in read_texts(source, form, labels=False, paired=False, remembered=columns):
            if text.text and (key := key_of(text.text)) not in seen:
                seen.add(key)
                yield key, text

    with instead_of("--text-column", "Give its column of texts the header text."):
        texts = [it for _, it in heapq.nsmallest(_MOST_TEXTS, new_texts(), key=lambda it: it[0])]
    if not texts:
        raise InputError(f"{name_of(source)} has no text that is not labelled already. Add others.")
    sizes = accumulate(min(len(text.text), _MOST_CHARACTERS // 300) for text in texts)
    return texts[: sum(size <= _MOST_CHARACTERS for size in sizes)]
