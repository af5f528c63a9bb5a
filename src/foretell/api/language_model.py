"""The class of a language model, which unlike those of the other tasks always needs PyTorch."""

from foretell.api.generating import Generating
from foretell.api.model import Model
from foretell.api.scoring import Scoring


class LanguageModel(Scoring, Generating, Model):
    """Scores text and writes it. With `task`, it classifies or chooses zero-shot.

    `LanguageModel.load` also opens a run that was trained for another task on a decoder.
    """

    _TASK = "lm"
