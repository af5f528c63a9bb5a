"""The commands that have a model write."""

import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Annotated

from cyclopts import Parameter

from foretell.checks import check_number
from foretell.cli.flags import DeviceFlag, ModelName, PrecisionFlag, load_model
from foretell.cli.printing import print_text
from foretell.errors import InputError
from foretell.progress import notify

System = Annotated[str | None, Parameter(help="A system message, to come before the user's.")]
Stop = Annotated[
    list[str] | None,
    Parameter(help="End before this text. Repeat it for several.", allow_leading_hyphen=True),
]
Temperature = Annotated[
    float, Parameter(help="Below 1 is safer, above 1 wilder; 0 always takes the likeliest token.")
]
TopK = Annotated[int | None, Parameter(help="Draw only from this many of the likeliest tokens.")]
TopP = Annotated[
    float | None,
    Parameter(help="Draw only from the likeliest tokens that together have this probability."),
]
Seed = Annotated[int | None, Parameter(help="The same seed gives the same text.")]


def generate(
    model: ModelName,
    prompt: str = "",
    /,
    *,
    reply: bool = False,
    system: System = None,
    stop: Stop = None,
    samples: int = 1,
    max_tokens: int = 200,
    temperature: Temperature = 1.0,
    top_k: TopK = None,
    top_p: TopP = None,
    seed: Seed = None,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
) -> None:
    """Continue a prompt up to end-of-text, or reply to it.

    Args:
        prompt: The text to continue.
        reply: Lay the prompt out as a user's message, and print only the answer.
        samples: How many to draw, as one batch. Each starts on a new line.
        max_tokens: The most tokens in a continuation.
    """
    check_number("samples", samples, least=1)
    if system is not None and not reply:  # before any download
        raise InputError("--system needs --reply. Give both, or leave it out.")
    pieces = load_model(model, device, precision=precision).stream(
        prompt,
        reply=reply,
        system=system,
        stop=stop,
        samples=samples if samples > 1 else None,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
    )
    given = "" if reply else prompt
    if samples > 1:
        for text in pieces:
            print_text(given + text)
    else:
        print_text(given, end="")
        _print_as_drawn(pieces)


def chat(
    model: ModelName,
    /,
    *,
    system: System = None,
    stop: Stop = None,
    max_tokens: int = 500,
    temperature: Temperature = 1.0,
    top_k: TopK = None,
    top_p: TopP = None,
    seed: Seed = None,
    device: DeviceFlag = "auto",
    precision: PrecisionFlag = "fp32",
) -> None:
    """Talk with a model. Each line that is typed or piped in is a message.

    Args:
        max_tokens: The most tokens in a reply.
    """
    conversation = load_model(model, device, precision=precision).chat(
        system=system,
        stop=stop,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
    )
    typed = bool(sys.stdin and sys.stdin.isatty())
    for line in filter(str.strip, _typed_lines() if typed else _piped_lines()):
        try:
            _print_as_drawn(conversation.stream(line))
        except KeyboardInterrupt:  # at a terminal, it ends the reply and not the conversation
            if not typed:
                raise
            print_text("")
        else:
            if not conversation.ended:
                notify(f"A reply was cut off after {max_tokens:,} tokens. Raise --max-tokens.")


def _print_as_drawn(pieces: Iterator[str]) -> None:
    for piece in pieces:
        print_text(piece, end="")
    print_text("")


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
