"""Where words begin and end, and which word the space between two belongs to.

Shapes: N targets, V vocabulary.
"""

import re
import unicodedata
from collections.abc import Container

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretell.inference.next_tokens import NextTokens
from foretell.tokens.tokenizer import Tokenizer

_JOINERS = "'\N{RIGHT SINGLE QUOTATION MARK}-\N{HYPHEN}.,:/&@_"  # as in can't, 3.5 and R&D


def word_spans(text: str) -> list[tuple[int, int]]:
    """Return where each run of characters between white space lies."""
    return [word.span() for word in re.finditer(r"\S+", text)] or [(0, len(text))]


def spans_apart_from_punctuation(text: str, token_starts: Container[int]) -> list[tuple[int, int]]:
    """As `word_spans`, with each run of punctuation on its own, unless that would split a token."""
    kinds = text.translate({ord(character): _kind(character) for character in set(text)})
    spans: list[tuple[int, int]] = []
    for match in re.finditer(r"a+(?:-a+)*|[-!]+", kinds):
        start, end = match.span()
        if spans and spans[-1][1] == start and start not in token_starts:
            start, _ = spans.pop()
        spans.append((start, end))
    return spans or [(0, len(text))]


def _kind(character: str) -> str:
    """Return "-" for a mark that may join two parts of a word, "!" for another, " " or "a"."""
    if unicodedata.category(character).startswith("P"):
        return "-" if character in _JOINERS else "!"
    return " " if character.isspace() else "a"


class TrailingSpace:
    """The correction of Pimentel and Meister (2024) and of Oh and Schuler (2024).

    A token such as " mat" says two things: that the last word has ended, and how the next begins.
    The first has the probability of all tokens that start with a space, or end the text, and it
    belongs to the last word. Tokens that start with other white space are a second such class.
    """

    def __init__(self, tokenizer: Tokenizer, device: torch.device) -> None:
        word = tokenizer.encode("a").tolist()  # decoders drop the space before a text's first token
        texts = tokenizer.backend.decode_batch(
            [word, *([*word, token] for token in range(len(tokenizer)))], skip_special_tokens=False
        )
        firsts = [text[len(texts[0]) :][:1] for text in texts[1:]]
        space = torch.tensor([first == " " for first in firsts], device=device)
        white = torch.tensor([first.isspace() for first in firsts], device=device)
        end = torch.zeros_like(space)
        end[[tokenizer.end, *tokenizer.other_ends]] = True
        self._classes = space | end, white & ~space & ~end, ~space

    def read(self, predicted: NextTokens, targets: Tensor) -> Tensor:
        """Return three log-probabilities for each target [N, 3].

        They are its own; its class's, or 0 if it ends no word; and its class's at a text's start.
        """
        rows = []
        for chunk, log_probs in predicted.chunks():
            own, known = targets[chunk], log_probs[:, : len(self._classes[0])]  # V may be padded
            space, other, bare = (known[:, members].logsumexp(dim=1) for members in self._classes)
            is_space, is_other, _ = (members[own] for members in self._classes)
            boundary = torch.where(is_space, space, torch.where(is_other, other, 0))
            opening = torch.where(is_space | is_other, boundary, bare)
            rows.append(torch.stack([known.gather(1, own[:, None])[:, 0], boundary, opening], 1))
        return torch.cat(rows)

    @staticmethod
    def corrected(rows: NDArray[np.float64], *, opens: bool, closes: bool) -> NDArray[np.float64]:
        """Turn what `read` gave for a text and then the end token into the text's scores [N - 1].

        A text `opens` if no context comes before it, and `closes` unless it ends in white space.
        """
        log_probs, boundaries, openings = rows.T.copy()
        if opens:
            boundaries[0] = openings[0]
        if not closes:
            boundaries[-1] = 0
        return log_probs[:-1] + np.diff(boundaries)
