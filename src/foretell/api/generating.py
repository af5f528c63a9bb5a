"""The text that a model writes."""

from collections.abc import Iterator

from foretell.api.loaded import Loaded
from foretell.checks import warn_unused
from foretell.inference.sampling import Sampling, continuation


class Generating(Loaded):
    def generate(
        self,
        prompt: str = "",
        *,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> str:
        """Return the prompt and its continuation, up to end-of-text. Temperature 0 is greedy."""
        pieces = self.stream(
            prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
        )
        return prompt + "".join(pieces)

    def stream(
        self,
        prompt: str = "",
        *,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """As `generate`, but yield the continuation alone, piece by piece as it is drawn."""
        sampling = Sampling(
            max_tokens=max_tokens, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
        )
        if temperature == 0:
            warn_unused(sampling, ["top_k", "top_p"], "--temperature 0 takes the likeliest token")
        return continuation(*self._decoder(), prompt, sampling)
