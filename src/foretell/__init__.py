"""Train, fine-tune and inspect Transformer language models on an ordinary computer.

The public interface is the names in `__all__`, here and in `foretell.integrations.fastai` and
`foretell.integrations.lm_eval`. Every other submodule is private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foretell.errors import InputError

if TYPE_CHECKING:
    from foretell.api import Attention, Model, Score, compare, load, review, suggest, train
    from foretell.server import serve

__all__ = [
    "Attention",
    "InputError",
    "Model",
    "Score",
    "compare",
    "load",
    "review",
    "serve",
    "suggest",
    "train",
]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # PyTorch takes seconds to import, and `foretell --help` does not need it.
    if name in __all__:
        return getattr(
            import_module("foretell.server" if name == "serve" else "foretell.api"), name
        )
    raise AttributeError(f"module 'foretell' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
