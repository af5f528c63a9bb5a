"""The Python interface: `train`, `load`, and the class of model that they return for each task."""

from foretell.api.calibrating import calibrate
from foretell.api.comparing import compare
from foretell.api.data import download
from foretell.api.distilling import distill
from foretell.api.labels import review, suggest
from foretell.api.model import Model
from foretell.api.tasks import Chooser, Classifier, LanguageModel, Regressor, Tagger, load
from foretell.api.training import train
from foretell.inference.chat import Chat
from foretell.inference.sampling import Generated
from foretell.inference.scoring import Score
from foretell.reports.attention import Attention

__all__ = ["calibrate", "compare", "distill", "download", "load", "review", "suggest", "train"]
__all__ += ["Model", "Chooser", "Classifier", "LanguageModel", "Regressor", "Tagger"]
__all__ += ["Attention", "Chat", "Generated", "Score"]
