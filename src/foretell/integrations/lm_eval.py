"""A model for EleutherAI's lm-evaluation-harness, registered as "foretell" on import.

`python -m foretell.integrations.lm_eval` is the harness's own command, with that model added.
"""

import os
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from tqdm import tqdm

from foretell.api.language_model import LanguageModel
from foretell.errors import InputError
from foretell.inference.continuations import score_continuations
from foretell.inference.sampling import Sampling, draw_tokens
from foretell.inference.windows import window_size
from foretell.options import Device
from foretell.progress import printable

__all__ = ["ForetellLM"]

_Answer = TypeVar("_Answer")

_REQUESTS_AT_ONCE = 256  # between one update of the bar and the cache, and the next


@register_model("foretell")
class ForetellLM(TemplateLM):
    """A run folder, Hugging Face folder or hub name. Requests with one context compute it once.

    `max_length` is the window, by default the model's whole context. `add_bos_token` puts the start
    token before each context: by default for a run folder, which was trained so, and not for a
    published model. The harness's command always passes the two batch sizes, which change no
    answer: batches are bounded by tokens. The model computes in fp32.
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
        dtype: str = "float32",
    ) -> None:
        super().__init__()
        if str(dtype).removeprefix("torch.") != "float32":
            raise InputError(f"dtype={dtype} cannot be honoured: only float32 is. Leave it out.")
        # The harness's command asks for cuda:0 unless it is told otherwise.
        name: Device = "auto" if device == "cuda:0" else device  # type: ignore[assignment]
        model = LanguageModel(pretrained, device=name)
        backbone, self._device = model._language_model().backbone, model._device
        self._transformer, self._tokenizer = backbone.transformer, backbone.tokenizer
        config, is_run = self._transformer.config, model._stored.description is not None
        self._window = window_size(config, max_length or config.context, "max_length")
        self._with_start = is_run if add_bos_token is None else add_bos_token

    @property
    def eot_token_id(self) -> int:
        """The token that ends a text."""
        return self._tokenizer.end

    @property
    def prefix_token_id(self) -> int:
        """The token that stands for an empty context."""
        return self._tokenizer.start

    def tok_encode(
        self, string: str, add_special_tokens: bool | None = None, **_: object
    ) -> list[int]:
        """Return the text's tokens."""
        with_start = self._with_start if add_special_tokens is None else add_special_tokens
        tokens: list[int] = self._tokenizer.encode(string).tolist()
        return [self._tokenizer.start, *tokens] if with_start else tokens

    def loglikelihood_rolling(
        self, requests: Sequence[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        """Return each text's log-probability, in the harness's own disjoint windows."""
        return self._each("loglikelihood_rolling", self._log_prob, requests, disable_tqdm)

    def generate_until(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[str]:
        """Continue each context, up to the first of its stop strings."""
        return self._each("generate_until", self._generate, requests, disable_tqdm)

    def _loglikelihood_tokens(
        self,
        requests: list[tuple[tuple[str, str], list[int], list[int]]],
        disable_tqdm: bool = False,
        **_: object,
    ) -> list[tuple[float, bool]]:
        pairs = [(context or [self.prefix_token_id], rest) for _, context, rest in requests]
        order = sorted(
            range(len(pairs)), key=lambda index: pairs[index][0]
        )  # like contexts together
        answers: dict[int, tuple[float, bool]] = {}
        with tqdm(desc="loglikelihood", total=len(pairs), disable=disable_tqdm) as bar:
            for start in range(0, len(order), _REQUESTS_AT_ONCE):
                chunk = order[start : start + _REQUESTS_AT_ONCE]
                scores = score_continuations(
                    self._transformer, [pairs[index] for index in chunk], self._window
                )
                for index, score in zip(chunk, scores, strict=True):
                    answers[index] = score
                    self.cache_hook.add_partial("loglikelihood", requests[index][0], score)
                bar.update(len(chunk))
        return [answers[index] for index in range(len(pairs))]

    def _each(
        self, kind: str, answer: Callable[..., _Answer], requests: Sequence[Instance], quiet: bool
    ) -> list[_Answer]:
        answers = []
        for request in tqdm(requests, desc=kind, disable=quiet):
            answers.append(answer(*request.args))
            self.cache_hook.add_partial(kind, request.args, answers[-1])
        return answers

    def _log_prob(self, text: str) -> float:
        tokens = self.tok_encode(text, add_special_tokens=False)
        windows = get_rolling_token_windows(tokens, self.prefix_token_id, self._window, 1)
        pairs = list(map(make_disjoint_window, windows))
        scores = score_continuations(self._transformer, pairs, self._window)
        return sum(log_prob for log_prob, _ in scores)

    def _generate(self, context: str, settings: dict[str, Any]) -> str:
        asked = normalize_gen_kwargs(settings)
        sampling = Sampling(
            max_tokens=asked["max_gen_toks"],
            temperature=asked.get("temperature", 1.0) if asked["do_sample"] else 0.0,
            top_k=asked.get("top_k") or None,
            top_p=asked.get("top_p"),
            seed=random.getrandbits(32),  # which follows the harness's own seed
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

    try:
        cli_evaluate()
    except InputError as error:
        print(f"foretell: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
