"""The commands that have a model write."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

import foretell
from foretell.cli.flags import Json, ModelName, flags, named
from foretell.cli.printing import print_json, print_text
from foretell.errors import InputError
from foretell.options.calls import Generate, Loading, SamplingOptions
from foretell.progress import notify


@flags(Generate, Loading)
def generate(model: ModelName, prompt: str = "", /, *, json: Json = False, **options: Any) -> None:
    """Continue a prompt up to end-of-text, or reply to it.

    Args:
        prompt: The text to continue.
    """
    loaded = named(foretell.LanguageModel, model, options)
    if not json:
        _print_as_drawn(loaded.stream(prompt, **options), "" if options.get("reply") else prompt)
        return
    texts = loaded.generate(prompt, **options)
    if isinstance(texts, list):
        print_json([{"text": text, "cut": text.cut} for text in texts])
    else:
        print_json({"text": texts, "cut": texts.cut})


@flags(SamplingOptions, Loading)
def chat(model: ModelName, /, **options: Any) -> None:
    """Talk with a model. Each line that is typed or piped in is a message."""
    conversation = named(foretell.LanguageModel, model, options).chat(**options)
    typed = bool(sys.stdin and sys.stdin.isatty())
    for line in filter(str.strip, _typed_lines() if typed else _piped_lines()):
        try:
            _print_as_drawn(conversation.stream(line))
        except KeyboardInterrupt:  # at a terminal, it ends the reply and not the conversation
            if not typed:
                raise
            print_text("")
        except InputError as error:  # nor does a message that is too long end it
            if not typed:
                raise
            notify(str(error))


def _print_as_drawn(pieces: Iterator[str], prompt: str = "") -> None:
    """Each sample follows the prompt, and ends its line."""
    lead = prompt
    for piece in pieces:
        is_last = isinstance(piece, foretell.Generated)
        print_text(lead + piece, end="\n" if is_last else "")
        lead = prompt if is_last else ""


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import_module("readline")  # which gives `input` its editing keys and history
    notify("Type a message. Ctrl-C stops a reply, and Ctrl-D ends the conversation.")
    with suppress(EOFError):
        while True:
            yield input("> " if sys.stdout.isatty() else "")
    print(file=sys.stderr)


def _piped_lines() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    try:
        yield from (line.rstrip("\r\n") for line in sys.stdin or ())
    except UnicodeDecodeError:
        raise InputError("The piped text is not UTF-8. Convert it first.") from None
