"""The commands that have a model write."""

import random

from foretell.checks import check_number
from foretell.cli.flags import DeviceFlag, ModelName, load_model
from foretell.cli.printing import print_text


def generate(
    model: ModelName,
    prompt: str = "",
    /,
    *,
    samples: int = 1,
    max_tokens: int = 200,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    device: DeviceFlag = "auto",
) -> None:
    """Continue a prompt, up to end-of-text.

    Args:
        prompt: The text to continue.
        samples: How many to draw. Each starts on a new line.
        max_tokens: The most tokens in a continuation.
        temperature: Below 1 is safer, above 1 wilder; 0 always takes the likeliest token.
        top_k: Draw only from this many of the likeliest tokens.
        top_p: Draw only from the likeliest tokens that together have this probability.
        seed: The same seed gives the same text.
    """
    check_number("samples", samples, least=1)
    loaded, seeds = load_model(model, device), random.Random(seed)
    for _ in range(samples):
        pieces = loaded.stream(
            prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
        )
        print_text(prompt, end="")
        for piece in pieces:
            print_text(piece, end="")
        print_text("")
        seed = seeds.getrandbits(63)
