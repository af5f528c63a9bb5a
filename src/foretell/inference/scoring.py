"""The log-probability of text: in total, or by line, word or token."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from foretell.changes import changed
from foretell.checks import check_number
from foretell.errors import InputError
from foretell.files.documents import Document
from foretell.inference.next_tokens import NextTokens
from foretell.inference.windows import Window, require_causal, score_windows, slide, window_size
from foretell.inference.words import TrailingSpace, spans_apart_from_punctuation, word_spans
from foretell.nn.transformer import Transformer
from foretell.options import Unit
from foretell.progress import notify, track
from foretell.tokens.ragged import Ids
from foretell.tokens.tokenizer import Tokenizer

# Neighbouring windows are correlated. So the units of a confidence interval are documents or, if
# there are few, long stretches of text.
_ENOUGH_DOCUMENTS, _STRETCHES, _PASSAGES = 10, 30, 256


@dataclass(frozen=True)
class Item:
    """A line, word or token, and its natural log-probability given what came before."""

    text: str
    log_prob: float

    @property
    def surprisal_bits(self) -> float:
        """The negative log-probability, in bits."""
        return -self.log_prob / math.log(2)

    def as_columns(self, index: int) -> dict[str, Any]:
        """Return its row in the file that `out` names."""
        scores = {"log_prob": self.log_prob, "surprisal_bits": self.surprisal_bits}
        return {"item_index": index, "item_text": self.text, **scores}


@dataclass(kw_only=True)
class Score:
    """How probable a text is, and how that was computed.

    Attributes:
        log_prob: The natural log-probability, summed over the tokens.
        tokens: How many were scored.
        bytes: The text's length in UTF-8.
        unknown_tokens: How many of the tokens stand for a character outside the vocabulary.
        window: The most tokens that the model read at once.
        stride: The tokens from the start of one window to the start of the next.
        space: With `by`, whether a word is scored with its "leading" or its "trailing" space.
        punctuation: By word, whether it is "attached" to words or "apart" from them.
        items: With `by`, each line, word or token: its `text`, `log_prob` and `surprisal_bits`.
        data_changes: What was done to the data, as a count for each kind.
    """

    log_prob: float = 0.0
    tokens: int = 0
    bytes: int = 0
    unknown_tokens: int = 0
    window: int
    stride: int
    space: Literal["leading", "trailing"] | None = None
    punctuation: Literal["attached", "apart"] | None = None
    items: list[Item] | None = None
    data_changes: dict[str, int] = field(default_factory=dict)

    @property
    def loss(self) -> float:
        """Nats per token; NaN for an empty text, as are the next two."""
        return -self.log_prob / self.tokens if self.tokens else math.nan

    @property
    def perplexity(self) -> float:
        """The exponential of the loss. It compares only between models with one tokenizer."""
        return math.inf if self.loss > 700 else math.exp(self.loss)

    @property
    def bits_per_byte(self) -> float:
        """Bits for each byte of the text in UTF-8, which compares across tokenizers."""
        return -self.log_prob / math.log(2) / self.bytes if self.bytes else math.nan

    def as_dict(self) -> dict[str, Any]:
        """Return what `foretell score --json` prints."""
        names = "log_prob", "tokens", "loss", "perplexity", "bits_per_byte", "unknown_tokens"
        summary = {name: getattr(self, name) for name in (*names, "window", "stride")}
        optional = "space", "punctuation", "data_changes"
        summary |= {name: value for name in optional if (value := getattr(self, name))}
        if self.items is not None:
            summary["items"] = [
                {"text": item.text, "log_prob": item.log_prob} for item in self.items
            ]
        return summary


class Scorer:
    """Adds up one `score` over documents, each read after `context` and then its own."""

    def __init__(
        self,
        transformer: Transformer,
        tokenizer: Tokenizer,
        *,
        context: str = "",
        window: int | None = None,
        stride: int | None = None,
    ) -> None:
        require_causal(transformer.config)
        check_number("context", window, least=1, whole=True)
        check_number("stride", stride, least=1, whole=True)
        size = window_size(transformer.config, window)
        if stride is not None and stride > size:
            raise InputError(f"--stride {stride} would skip tokens: the window is {size}.")
        self.score = Score(window=size, stride=stride or max(1, size // 2))
        self.documents = self._characters = self._characters_read = 0
        self.passages = np.zeros((_PASSAGES, 3))  # log-probability, tokens and bytes, from `add`
        self.transformer_log_prob = 0.0  # what a mix's Transformer alone gives to the same tokens
        self._transformer, self._tokenizer, self._context = transformer.eval(), tokenizer, context

    def add(self, documents: Iterable[Document], *, ends: bool = False) -> None:
        """Score in a stream, holding nothing per token. If `ends`, each end token counts too."""
        for (number, window), log_probs in self._log_probs(documents, ends=ends):
            total = float(log_probs.sum())
            self.score.log_prob += total
            ids = window.tokens[1 + window.skip :].tolist()
            size = len(self._tokenizer.backend.decode(ids, skip_special_tokens=True).encode())
            if self.documents < _ENOUGH_DOCUMENTS:
                number = int(_STRETCHES * self.passages[:, 2].sum() / self._characters)
            self.passages[number % _PASSAGES] += total, len(ids), size

    def itemise(
        self,
        documents: Iterable[Document],
        by: Unit,
        *,
        trailing_space: bool = False,
        split_punctuation: bool = False,
    ) -> list[tuple[Document, list[Item]]]:
        """Score the documents, and return the items of each."""
        documents, score = list(documents), self.score
        # A token that marks the end of its word holds the trailing space already.
        marks_ends = bool(getattr(self._tokenizer.backend.model, "end_of_word_suffix", None))
        score.space = "trailing" if trailing_space or marks_ends else "leading"
        if by == "word":
            score.punctuation = "apart" if split_punctuation else "attached"
        correction = None
        if trailing_space and not marks_ends:
            correction = TrailingSpace(self._tokenizer, self._transformer.device)
        found: list[list[NDArray[np.float64]]] = [[] for _ in documents]
        for (number, _), log_probs in self._log_probs(documents, correction=correction):
            found[number].append(log_probs)
        itemised = []
        for document, parts in zip(documents, found, strict=True):
            text, log_probs = "".join(document.pieces()), np.concatenate(parts or [np.empty(0)])
            if correction and parts:
                opens = not (self._context or document.context)
                log_probs = correction.corrected(
                    log_probs, opens=opens, closes=not text[-1].isspace()
                )
            score.log_prob += float(log_probs.sum())
            itemised.append((document, self._items(document, text, log_probs, by)))
        score.items = [item for _, items in itemised for item in items]
        return itemised

    def _log_probs(
        self,
        documents: Iterable[Document],
        *,
        ends: bool = False,
        correction: TrailingSpace | None = None,
    ) -> Iterator[tuple[tuple[int, Window], NDArray[np.float64]]]:
        # A first pass costs little beside the model, and finds a bad file before the long work.
        lengths = [sum(map(len, document.pieces())) for document in documents]
        self.documents += len(lengths)
        self._characters, score, done = sum(lengths), self.score, 0
        windows = (
            ((number, window), window)
            for number, document in enumerate(documents)
            for window in self._windows(document, ends, peek=correction is not None)
        )
        read = correction.read if correction else self._read
        with track("Scoring") as update:
            for place, log_probs in score_windows(self._transformer, windows, read):
                done += len(log_probs)
                fraction = self._characters_read / self._characters
                update(fraction * done / max(done, score.tokens), "")
                yield place, log_probs
        if score.unknown_tokens:
            changed(
                "unknown_characters",
                score.unknown_tokens,
                f"{score.unknown_tokens:,} characters are not in the model's vocabulary. "
                "Each is scored as the unknown token, which overstates its probability.",
            )

    def _read(self, predicted: NextTokens, targets: Tensor) -> Tensor:
        if predicted.counts:
            alone = predicted.transformer_log_probs(targets)
            self.transformer_log_prob += float(alone.cpu().double().sum())
        return predicted.log_probs(targets)

    def _windows(self, document: Document, ends: bool, *, peek: bool) -> Iterator[Window]:
        tokenizer, pieces = self._tokenizer, document.pieces()
        first = next(pieces, "")
        if not first:
            return iter(())
        last = document.context[-1:]
        if (last.isalnum() or last in tuple(".,;:!?")) and first[0].isalnum():
            notify("Nothing is put between a context and its text. A new word needs its own space.")
        given, encoded = tokenizer.encode_after(self._context + document.context, first)

        def chunks() -> Iterator[Ids]:
            yield np.append(tokenizer.start, given)
            yield self._counted(first, encoded.ids)
            for piece in pieces:
                yield self._counted(piece, tokenizer.encode(piece, continued=True))
            if ends:  # the end token stands for the line break
                yield self._counted("\n", np.array([tokenizer.end]))
            elif peek:  # one token more, to get the distribution after the text
                yield np.array([tokenizer.end])

        return slide(chunks(), self.score.window, self.score.stride, skip=len(given))

    def _counted(self, text: str, ids: Ids) -> Ids:
        self._characters_read += len(text)
        self.score.tokens += len(ids)
        self.score.bytes += len(text.encode())
        self.score.unknown_tokens += self._tokenizer.count_unknown(ids)
        return ids

    def _items(
        self, document: Document, text: str, log_probs: NDArray[np.float64], by: Unit
    ) -> list[Item]:
        if by == "line" or not len(log_probs):
            return [Item(text, float(log_probs.sum()))] if text else []
        starts = self._token_starts(document)
        if by == "token":
            cuts = [0, *starts[1:], len(text)]
            texts, sums = [text[a:b] for a, b in zip(cuts, cuts[1:], strict=False)], log_probs
        else:  # a token counts towards the first word that ends after its start
            apart = self.score.punctuation == "apart"
            words = spans_apart_from_punctuation(text, set(starts)) if apart else word_spans(text)
            owners = np.searchsorted([end for _, end in words[:-1]], starts, side="right")
            texts = [text[start:end] for start, end in words]
            sums = np.bincount(owners, log_probs, len(words)).astype(float)
        return [Item(*item) for item in zip(texts, sums.tolist(), strict=True)]

    def _token_starts(self, document: Document) -> list[int]:
        starts: list[int] = []
        offset = 0
        for piece in document.pieces():
            before = self._tokenizer.lead_in(piece) if offset else self._context + document.context
            starts += (self._tokenizer.encode_after(before, piece)[1].spans[:, 0] + offset).tolist()
            offset += len(piece)
        return starts
