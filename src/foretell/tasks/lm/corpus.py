"""Documents as tokens in a memory-mapped file, and the windows that cover them."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foretell.files.destinations import temporary_file
from foretell.inference.windows import Window
from foretell.progress import track
from foretell.tokens.tokenizer import Tokenizer


@dataclass(frozen=True)
class Corpus:
    tokens: NDArray[np.integer]
    spans: NDArray[np.int64]  # [passages, 2] where each lies in `tokens`, its start token included
    unknown: int  # tokens that stand for a character outside the vocabulary

    @property
    def size(self) -> int:
        """The number of tokens to predict."""
        return len(self.tokens) - len(self.spans)


def tokenise(
    passages: Iterable[Iterable[str]], tokenizer: Tokenizer, *, ends: bool, characters: int | None
) -> Corpus:
    """Write each passage, given in pieces, to a temporary file. If `ends`, add an end token."""
    dtype = np.min_scalar_type(len(tokenizer))
    stops, written, read, unknown = array("q", [0]), 0, 0, 0
    with temporary_file() as file, track("Tokenising") as update:

        def write(ids: Iterable[int]) -> int:
            return file.write(np.asarray(ids, dtype=dtype).tobytes()) // dtype.itemsize

        for passage in passages:
            written += write([tokenizer.start])
            for number, piece in enumerate(passage):
                ids = tokenizer.encode(piece, continued=number > 0)
                written += write(ids)
                unknown += tokenizer.count_unknown(ids)
                read += len(piece)
                update(read / characters if characters else 0, "")
            if ends:
                written += write([tokenizer.end])
            stops.append(written)
        file.flush()
        # The map outlives the handle. An empty file cannot be mapped.
        tokens = np.asarray(np.memmap(file, dtype=dtype, mode="r") if written else [], dtype)
    return Corpus(tokens, np.column_stack([stops[:-1], stops[1:]]), unknown)


class CorpusWindows(Sequence[Window]):
    """Disjoint windows that cover a corpus. With `random`, long passages are cut somewhere new."""

    def __init__(
        self, corpus: Corpus, size: int, random: np.random.Generator | None = None
    ) -> None:
        firsts, lasts = corpus.spans[:, 0], corpus.spans[:, 1] - 1
        shifts = np.zeros_like(firsts)
        if random is not None:
            shifts = random.integers(size, size=len(firsts)) * (lasts - firsts > size)
        counts = -((firsts - shifts - lasts) // size)  # rounded up
        numbers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        starts = (firsts - shifts).repeat(counts) + numbers * size
        self._tokens = corpus.tokens
        self._stops = np.minimum(starts + size, lasts.repeat(counts)) + 1
        self._starts = np.maximum(starts, firsts.repeat(counts))

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Window:  # type: ignore[override]
        return Window(self._tokens[self._starts[index] : self._stops[index]])
