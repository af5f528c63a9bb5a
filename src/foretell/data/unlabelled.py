"""Choosing the unlabelled texts that self-training reads."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator

from foretell.data.splits import Item
from foretell.errors import InputError
from foretell.files.layouts import instead_of


def new_texts(
    items: Iterable[Item],
    name: str,
    labelled: Collection[int],
    key_of: Callable[[str], int],
    most: int,
) -> list[Item]:
    """Return the distinct texts that have no label yet, or a sample of at `most` so many.

    Hashes order the texts, so the sample needs no seed, and any prefix of it is a sample too.
    """

    def keyed() -> Iterator[tuple[int, Item]]:
        seen = set(labelled)
        for item in items:
            if item.text and (key := key_of(item.text)) not in seen:
                seen.add(key)
                yield key, item

    with instead_of("--text-column", "Give its column of texts the header text."):
        sample = heapq.nsmallest(most, keyed(), key=lambda pair: pair[0])
    if not sample:
        raise InputError(f"{name} has no text that is not labelled already. Add others.")
    return [item for _, item in sample]
