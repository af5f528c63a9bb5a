"""The assignment's language models. Foretell builds and trains the neural one."""

import math
import tempfile

import numpy as np  # the course's driver gets `np` by star-importing this file
import torch
from utils import Indexer

import foretell
from foretell.inference.windows import read_windows, slide
from foretell.nn.transformer import Transformer as Network
from foretell.progress import shown
from foretell.runs.loading import load_backbone
from foretell.tokens.tokenizer import Tokenizer

TRAINING_TIME = "50s"


class LanguageModel:
    """Natural log-probabilities of characters, after a context of any length."""

    def get_next_char_log_probs(self, context: str) -> np.ndarray:
        """Return one for each character that could come next, in the indexer's order."""
        raise NotImplementedError

    def get_log_prob_sequence(self, next_chars: str, context: str) -> float:
        """Return that of all of `next_chars`, each following the ones before."""
        raise NotImplementedError


class UniformLanguageModel(LanguageModel):
    def __init__(self, voc_size: int) -> None:
        self.voc_size = voc_size

    def get_next_char_log_probs(self, context: str) -> np.ndarray:
        return np.full(self.voc_size, -math.log(self.voc_size))

    def get_log_prob_sequence(self, next_chars: str, context: str) -> float:
        return -math.log(self.voc_size) * len(next_chars)


class NeuralLanguageModel(LanguageModel):
    """A Foretell network, whose softmax is over the indexer's characters and nothing else."""

    def __init__(self, network: Network, tokenizer: Tokenizer, vocab_index: Indexer) -> None:
        self.network, self.tokenizer, self.vocab_index = network.eval(), tokenizer, vocab_index
        alphabet = "".join(vocab_index.get_object(index) for index in range(len(vocab_index)))
        # A letter that training never saw gets the unknown token's row: unlikely, but possible.
        self.output_matrix = network.output_matrix.detach()[tokenizer.encode(alphabet)]

    def get_next_char_log_probs(self, context: str) -> np.ndarray:
        return self._distributions(" ", context)[0]  # no character affects its own distribution

    def get_log_prob_sequence(self, next_chars: str, context: str) -> float:
        indices = [self.vocab_index.index_of(character) for character in next_chars]
        if -1 in indices:
            raise ValueError(f"{next_chars[indices.index(-1)]!r} is not in the vocabulary.")
        if not next_chars:
            return 0.0
        if not context:  # the first character decides whether the rest need a start token
            first = float(self.get_next_char_log_probs("")[indices[0]])
            return first + self.get_log_prob_sequence(next_chars[1:], next_chars[0])
        return float(self._distributions(next_chars, context)[range(len(indices)), indices].sum())

    @torch.no_grad()
    def _distributions(self, text: str, context: str) -> np.ndarray:
        """Return the log-probabilities [len(text), 27] that come before each character of text."""
        context = context.removeprefix(" ")  # the course's driver supplies the start token itself
        tokens = self.tokenizer.encode(" " + context + text)
        # A character's window depends on its index alone, so both methods read the same one.
        size = self.network.config.context
        windows = slide([tokens], size, stride=size // 2, skip=len(context))
        hidden = torch.cat([read_windows(self.network, [window])[0] for window in windows])
        return (hidden @ self.output_matrix.T).double().log_softmax(dim=-1).numpy()


def train_lm(
    args: object, train_text: str, dev_text: str, vocab_index: Indexer
) -> NeuralLanguageModel:
    """Train for `args.time` if there is one. `dev_text` is not used.

    Foretell chooses the weights on a share of `train_text` that it holds out.
    """
    budget = getattr(args, "time", TRAINING_TIME)
    # The folder is about to be deleted, so no notice may point to it.
    with tempfile.TemporaryDirectory() as folder, shown(omitting=folder):
        foretell.train("lm", [train_text], out=folder, time=budget)
        run = load_backbone(folder)
    return NeuralLanguageModel(run.transformer, run.tokenizer, vocab_index)
