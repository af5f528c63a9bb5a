"""What to install, where a call needs a package that is missing.

`foretell` and `foretell-runtime` are the same files with different dependencies. So what works
depends only on which packages can be imported, and the distribution's name only words the advice.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from foretell.errors import InputError

_RUNTIME = "foretell-runtime"
# What `foretell` depends on, and `foretell-runtime` does not.
LEFT_OUT = "torch", "huggingface_hub", "langdetect", "matplotlib", "pooch", "psutil", "safetensors"


def has_pytorch() -> bool:
    return find_spec("torch") is not None


def needs_full_install(subject: str = "This", module: str = "torch") -> str:
    """Return a message that says what the `subject` lacks, and how to get it."""
    package = "PyTorch" if module == "torch" else module
    if not _is_runtime():
        return f"{subject} needs {package}, which is missing. In Foretell's source, pip install ."
    # Both own the same files, so removing one of them later would break the other.
    return (
        f"{subject} needs {package}, which {_RUNTIME} leaves out. For all of Foretell, run "
        f"`pip uninstall {_RUNTIME}`, and then `pip install .` in its source."
    )


def needs_extra(subject: str, extra: str) -> str:
    source = _RUNTIME if _is_runtime() else "."
    return f'{subject} needs the {extra} extra: pip install "{source}[{extra}]"'


@contextmanager
def explaining_missing_packages(subject: str = "This") -> Iterator[None]:
    """Turn a failure to import what `foretell-runtime` leaves out into an `InputError`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (module := (error.name or "").partition(".")[0]) not in LEFT_OUT:
            raise
        # Whichever import failed first, PyTorch is the one that users know.
        raise InputError(
            needs_full_install(subject, module if has_pytorch() else "torch")
        ) from None


def _is_runtime() -> bool:
    from importlib.metadata import distributions  # which is slow to import

    return any(True for _ in distributions(name=_RUNTIME))
