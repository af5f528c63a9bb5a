"""Predicting replies: the loss counts their tokens alone, and a shared start is computed once.

Shapes: N tokens of replies, W width.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from foretell.changes import changed
from foretell.data.conversations import Conversation
from foretell.errors import InputError
from foretell.inference.next_tokens import NextTokens
from foretell.inference.scoring import Score
from foretell.metrics.scores import Metrics, perplexity_interval
from foretell.models.backbone import Backbone
from foretell.nn.batch import Batch, inference_tokens
from foretell.nn.vocabulary import token_loss
from foretell.progress import track
from foretell.tokens.chat import ChatTemplate, Transcript
from foretell.tokens.ragged import Ids
from foretell.tokens.tokenizer import Tokenizer
from foretell.tokens.tree import Tree, micro_batches
from foretell.training.objective import Objective

MAX_BRANCHES = 16
_LONG_ROW = 1000  # tokens in a row at which attention costs about as much as all the rest


@dataclass(frozen=True, eq=False)
class Group:
    """Conversations that start alike, as one example: that start is the trunk of a tree."""

    members: Sequence[Transcript]
    fork: int  # tokens in the trunk

    @cached_property
    def size(self) -> int:
        return self.fork + sum(len(member.tokens) - 1 - self.fork for member in self.members)

    @property
    def tree(self) -> Tree:
        """A last token is only predicted, and never read."""
        trunk = self.members[0].tokens[: self.fork]
        if len(self.members) == 1:
            return Tree(trunk)
        return Tree(trunk, tuple(member.tokens[self.fork : -1] for member in self.members))

    @property
    def targets(self) -> Ids:
        return np.concatenate([member.tokens[member.in_reply] for member in self.members])

    @property
    def rows(self) -> Ids:
        """For each target, the token of the tree that predicts it."""
        rows, skipped = [], 0  # the tokens of earlier branches
        for member in self.members:
            own = np.flatnonzero(member.in_reply) - 1
            rows.append(own + skipped * (own >= self.fork))
            skipped += len(member.tokens) - 1 - self.fork
        return np.concatenate(rows)


def grouped(transcripts: Sequence[Transcript], most: int = MAX_BRANCHES) -> list[Group]:
    """Sort by prompt, and cut into the runs of at most `most` that cost least to compute.

    A longer run reads its trunk for more conversations, but attention grows with its square.
    """

    def prompt(transcript: Transcript) -> bytes:
        return transcript.tokens[: transcript.in_reply.argmax()].tobytes()

    ordered = sorted(transcripts, key=prompt)
    inputs = [transcript.tokens[:-1] for transcript in ordered]
    shared = [
        0,
        *(_common_prefix_length(*pair) for pair in pairwise(inputs)),
    ]  # with the one before
    best = [(0.0, 0, 0)]  # for the first so many: their cost, and the last run's start and fork
    for stop in range(1, len(ordered) + 1):
        fork, total, options = len(inputs[stop - 1]), 0, []
        for start in range(stop - 1, max(0, stop - most) - 1, -1):
            total += len(inputs[start])
            size = total - fork * (stop - start - 1)
            options.append((best[start][0] + size * (1 + size / _LONG_ROW), start, fork))
            fork = min(fork, shared[start])
            if not fork:
                break
        best.append(min(options))
    groups, stop = [], len(ordered)
    while stop:
        _, start, fork = best[stop]
        groups.append(Group(ordered[start:stop], fork))
        stop = start
    return groups[::-1]


def _common_prefix_length(first: Ids, second: Ids) -> int:
    same = first[: len(second)] == second[: len(first)]
    return int(np.append(same, False).argmin())


def transcripts_of(
    conversations: Sequence[Conversation], tokenizer: Tokenizer
) -> list[tuple[str, Transcript]]:
    """Return the transcripts, each with its conversation's place."""
    template, found = ChatTemplate(tokenizer), []
    with track("Tokenising") as update:
        for number, (where, messages, replies) in enumerate(conversations, 1):
            try:
                for transcript in template.transcripts(messages, replies):
                    found.append((where, transcript))
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            update(number / len(conversations), "")
    return found


def window_for(
    conversations: Sequence[Conversation], tokenizer: Tokenizer, least: int, most: int
) -> int:
    """Return the window that holds every conversation, as far as `most` allows."""
    found = transcripts_of(conversations, tokenizer)
    longest = max((len(transcript.tokens) for _, transcript in found), default=0)
    return min(max(least, longest - 1), most)  # a last token is never read


class Replying(Objective[Group]):
    name = "lm"

    def __init__(self, backbone: Backbone, window: int) -> None:
        super().__init__(replace(backbone, depth=0, with_lm_loss=True))
        self.window = window

    def settings(self) -> dict[str, Any]:
        return {"reply_window": self.window}

    def encode(self, conversations: Sequence[Conversation]) -> list[Transcript]:
        """Lay the conversations out. None is cut, so one that is too long is an error."""
        tokenizer, limit = self.backbone.tokenizer, self.transformer.config.context
        found = transcripts_of(conversations, tokenizer)
        sizes = [(len(transcript.tokens) - 1, where) for where, transcript in found]
        if long := [(size, where) for size, where in sizes if size > self.window]:
            needed, where = max(long)
            remedy = "Shorten them, or use a model with a longer context (a new one's is --context)"
            raise InputError(
                f"{len(long):,} conversations do not fit in the context of {self.window:,} tokens. "
                f"The longest, {where}, needs {needed:,}. "
                f"{f'Set --context {needed}' if needed <= limit else remedy}."
            )
        unknown = [tokenizer.count_unknown(transcript.tokens) for _, transcript in found]
        if count := sum(unknown):
            first, _ = found[np.flatnonzero(unknown)[0]]
            message = f"{count:,} characters are not in the vocabulary, from {first} on."
            changed("unknown_characters", count, f"{message} They are read as unknown.")
        return [transcript for _, transcript in found]

    def forward(self, examples: Sequence[Group]) -> dict[str, Tensor]:
        batch, places, targets = self._packed(examples)
        # A trunk's last token predicts the first of every branch.
        rows, repeats = places.unique(return_inverse=True)
        hidden = self.transformer(batch, rows=rows).index_select(0, repeats)
        weights = hidden.new_ones(len(targets))
        return {"loss": token_loss(hidden, self.transformer.output_matrix, targets, weights)}

    def totals(self, examples: Sequence[Group]) -> dict[str, float]:
        return {"loss": sum(len(group.targets) for group in examples)}

    def infer(self, examples: Sequence[Group]) -> list[Tensor]:
        """Return the log-probability of each group's replies."""
        return [log_probs.sum() for log_probs in self._log_probs(examples)]

    @torch.no_grad()
    def _log_probs(self, examples: Sequence[Group]) -> list[Tensor]:
        """Return the log-probability of each target, by group."""
        transformer = self.transformer.eval()
        found: dict[int, Tensor] = {}
        with track("Scoring") as update:
            for indices in micro_batches(examples, inference_tokens(transformer.device)):
                groups = [examples[index] for index in indices]
                batch, rows, targets = self._packed(groups)
                log_probs = NextTokens.after(transformer, batch, rows).log_probs(targets).cpu()
                parts = log_probs.double().split([len(group.targets) for group in groups])
                found |= dict(zip(indices, parts, strict=True))
                update(len(found) / len(examples), "")
        return [found[index] for index in range(len(examples))]

    def metrics(self, examples: Sequence[Group], outputs: Sequence[Tensor]) -> Metrics:
        return {"loss": -math.fsum(map(float, outputs)) / self.totals(examples)["loss"]}

    def evaluate(self, groups: Sequence[Group]) -> Metrics:
        targets = np.concatenate([group.targets for group in groups])
        members = [member for group in groups for member in group.members]
        tokens = np.array([member.in_reply.sum() for member in members])
        by_member = torch.cat(self._log_probs(groups)).split(tokens.tolist())
        log_probs = np.array([float(part.sum()) for part in by_member])
        score = Score(
            log_prob=math.fsum(log_probs),
            tokens=len(targets),
            unknown_tokens=self.backbone.tokenizer.count_unknown(targets),
            window=self.window,
            stride=self.window,
        )
        names = "log_prob", "tokens", "loss", "perplexity", "unknown_tokens", "window"
        metrics = {name: getattr(score, name) for name in names}
        metrics["perplexity_interval"] = perplexity_interval(log_probs, tokens)
        return {"examples": sum(member.counts for member in members), **metrics}

    def _packed(self, groups: Sequence[Group]) -> tuple[Batch, Tensor, Tensor]:
        """Return the batch, its rows [N] that predict the replies, and their tokens [N]."""
        batch = self.backbone.pack([group.tree for group in groups])
        places = [group.rows + offset for group, offset in zip(groups, batch.offsets, strict=True)]
        rows, targets = np.concatenate(places), np.concatenate([group.targets for group in groups])
        return batch, batch.tokens.new_tensor(rows), batch.tokens.new_tensor(targets)
