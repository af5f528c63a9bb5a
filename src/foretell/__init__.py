"""Train, fine-tune and inspect Transformer language models on an ordinary computer.

The public interface is the names in `__all__`, here and in the modules of `foretell.integrations`.
Every other submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from foretell.errors import InputError
from foretell.version import __version__ as __version__

__all__ = ["calibrate", "compare", "distill", "download", "load", "review", "serve", "suggest"]
__all__ += ["train"]
__all__ += ["Model", "Chooser", "Classifier", "LanguageModel", "Regressor", "Tagger"]
__all__ += ["Attention", "Chat", "Generated", "InputError", "Score"]

if TYPE_CHECKING:
    from foretell.api.calibrating import calibrate
    from foretell.api.comparing import compare
    from foretell.api.data import download
    from foretell.api.distilling import distill
    from foretell.api.labels import review, suggest
    from foretell.api.language_model import LanguageModel
    from foretell.api.model import Model
    from foretell.api.serving import serve
    from foretell.api.tasks import Chooser, Classifier, Regressor, Tagger, load
    from foretell.api.training import train
    from foretell.inference.chat import Chat
    from foretell.inference.sampling import Generated
    from foretell.inference.scoring import Score
    from foretell.reports.attention import Attention
else:
    _HOMES = {
        "calibrate": "api.calibrating",
        "compare": "api.comparing",
        "distill": "api.distilling",
        "download": "api.data",
        "load": "api.tasks",
        "review": "api.labels",
        "serve": "api.serving",
        "suggest": "api.labels",
        "train": "api.training",
        "Model": "api.model",
        "Chooser": "api.tasks",
        "Classifier": "api.tasks",
        "LanguageModel": "api.language_model",
        "Regressor": "api.tasks",
        "Tagger": "api.tasks",
        "Attention": "reports.attention",
        "Chat": "inference.chat",
        "Generated": "inference.sampling",
        "Score": "inference.scoring",
    }

    def __getattr__(name):
        # PyTorch takes seconds to import, and neither `--help` nor an ONNX export needs it.
        if name not in __all__:
            raise AttributeError(f"module 'foretell' has no attribute {name!r}")
        return getattr(import_module(f"foretell.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
