"""Train, fine-tune and inspect Transformer language models on an ordinary computer.

The public interface is the names in `__all__`, here and in the modules of `foretell.integrations`.
Every other submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from foretell.errors import InputError
from foretell.installs import explaining_missing_packages as _explaining_missing_packages
from foretell.version import __version__ as __version__

__all__ = ["calibrate", "compare", "distill", "download", "load", "review", "serve", "suggest"]
__all__ += ["label", "train"]
__all__ += ["Model", "Chooser", "Classifier", "LanguageModel", "Regressor", "Tagger"]
__all__ += ["Attention", "Chat", "Generated", "InputError", "Score"]

if TYPE_CHECKING:
    from foretell.api.annotating import label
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
        "label": "api.annotating",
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
        try:
            with _explaining_missing_packages(f"foretell.{name}"):
                return getattr(import_module(f"foretell.{_HOMES[name]}"), name)
        except InputError as error:
            return _unavailable(name, str(error))

    def _unavailable(name, message):
        """Return what refuses only when it is used, since `help` and `import *` read every name."""

        def refuse(*arguments, **keywords):
            raise InputError(message)

        if name[0].isupper():
            return type(name, (), {"__doc__": message, "__new__": refuse, "load": refuse})
        refuse.__name__, refuse.__qualname__, refuse.__doc__ = name, name, message
        return refuse


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
