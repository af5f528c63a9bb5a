"""A model for EleutherAI's lm-evaluation-harness, registered as "foretell" on import.

`python -m foretell.integrations.lm_eval` is the harness's own command, with that model added.
"""

import os
from collections.abc import Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from foretell.checkpoints.loading import load_for_use
from foretell.inference.continuations import score_continuations
from foretell.inference.sampling import Sampling, draw_tokens
from foretell.inference.windows import require_causal, window_size
from foretell.options import Device
from foretell.training.devices import pick_device

__all__ = ["ForetellLM"]


@register_model("foretell")
class ForetellLM(TemplateLM):
    """A run folder, Hugging Face folder or hub name. Requests with one context compute it once.

    `max_length` is the window, by default the model's whole context. `add_bos_token` puts the start
    token before each context: by default for a run folder, which was trained so, and not for a
    published model. Batches are bounded by tokens, so the two batch sizes are ignored.
    """

    def __init__(
        self,
        pretrained: str | os.PathLike[str],
        *,
        device: str = "auto",
        max_length: int | None = None,
        add_bos_token: bool | None = None,
        batch_size: object = None,
        max_batch_size: object = None,
    ) -> None:
        super().__init__()
        # The harness's command asks for cuda:0 unless it is told otherwise.
        name: Device = "auto" if device == "cuda:0" else device  # type: ignore[assignment]
        checkpoint = load_for_use(pretrained, pick_device(name))
        self._transformer, self._tokenizer = checkpoint.transformer, checkpoint.tokenizer
        config = self._transformer.config
        require_causal(config)
        self._window = window_size(config, max_length or config.context, "max_length")
        self._with_start = bool(checkpoint.origin) if add_bos_token is None else add_bos_token

    @property
    def eot_token_id(self) -> int:
        """The token that ends a text."""
        return self._tokenizer.end

    @property
    def prefix_token_id(self) -> int:
        """The token that stands for an empty context."""
        return self._tokenizer.start

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **_: Any
    ) -> list[int]:
        """Return the text's tokens."""
        with_start = self._with_start if add_special_tokens is None else add_special_tokens
        return [self._tokenizer.start] * with_start + self._tokenizer.encode(string).tolist()

    def _loglikelihood_tokens(
        self, requests: list[tuple[tuple[str, str], list[int], list[int]]], **_: Any
    ) -> list[tuple[float, bool]]:
        pairs = [(context or [self.prefix_token_id], rest) for _, context, rest in requests]
        return score_continuations(self._transformer, pairs, self._window)

    def loglikelihood_rolling(
        self, requests: Sequence[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        """Return each text's log-probability, in the harness's own disjoint windows."""

        def log_prob(text: str) -> float:
            tokens = self.tok_encode(text, add_special_tokens=False)
            windows = get_rolling_token_windows(tokens, self.prefix_token_id, self._window, 1)
            pairs = list(map(make_disjoint_window, windows))
            return sum(it for it, _ in score_continuations(self._transformer, pairs, self._window))

        return [log_prob(*request.args) for request in requests]

    def generate_until(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[str]:
        """Continue each context, up to the first of its stop strings."""
        return [self._generate(*request.args) for request in requests]

    def _generate(self, context: str, settings: dict[str, Any]) -> str:
        asked = normalize_gen_kwargs(settings)
        sampling = Sampling(
            max_tokens=asked["max_gen_toks"],
            temperature=asked.get("temperature", 1.0) if asked["do_sample"] else 0.0,
            top_k=asked.get("top_k") or None,
            top_p=asked.get("top_p"),
            seed=None,
        )
        room = max(self._window - sampling.max_tokens, self._window // 2)
        given = (self.tok_encode(context) or [self.prefix_token_id])[-room:]
        drawn = draw_tokens(self._transformer, self._tokenizer, [*given], sampling, self._window)
        text = ""
        for piece in self._tokenizer.decode_stream(given, drawn):
            text += piece
            if stops := [text.index(stop) for stop in asked["until"] if stop and stop in text]:
                return text[: min(stops)]
        return text


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
