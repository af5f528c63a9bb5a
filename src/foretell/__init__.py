"""Train, fine-tune and inspect Transformer language models on an ordinary computer.

The public interface is the names in `__all__`, here and in the modules of `foretell.integrations`.
Every other submodule is private and may change.
"""
# ruff: noqa: F405

from importlib import import_module
from typing import TYPE_CHECKING

from foretell.errors import InputError

__all__ = ["calibrate", "compare", "distill", "download", "load", "review", "serve", "suggest"]
__all__ += ["train"]
__all__ += ["Model", "Chooser", "Classifier", "LanguageModel", "Regressor", "Tagger"]
__all__ += ["Attention", "Chat", "Generated", "InputError", "Score"]
__version__ = "0.2.0"

if TYPE_CHECKING:
    from foretell.api import *  # noqa: F403
    from foretell.server import serve
else:

    def __getattr__(name):
        # PyTorch takes seconds to import, and `foretell --help` does not need it.
        if name not in __all__:
            raise AttributeError(f"module 'foretell' has no attribute {name!r}")
        home = "foretell.server" if name == "serve" else "foretell.api"
        return getattr(import_module(home), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
