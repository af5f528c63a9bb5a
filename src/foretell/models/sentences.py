"""What a sentence-transformers folder says of how its encoder reads a text."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from foretell.files.stored import intact, read_json
from foretell.models.hub import ModelFiles

_FOLLOWED_MODULES = "Transformer", "Pooling", "Normalize"


@dataclass(frozen=True)
class SentenceSettings:
    lower_case: bool = False
    prompt: str = ""  # before every text
    pooling: str = "mean"  # or "cls", "max" and so on; several are joined by "+"
    pools_prompt: bool = True
    max_tokens: int | None = None
    dimensions: int | None = None  # the first so many are kept
    modules: tuple[str, ...] = ()  # their classes, in order

    def not_followed(self, poolings: Collection[str]) -> list[str]:
        """Name the parts that its vectors depend on, other than the encoder and these poolings."""
        parts = [f"a {kind} module" for kind in self.modules if kind not in _FOLLOWED_MODULES]
        return parts if self.pooling in poolings else [*parts, f"{self.pooling} pooling"]


def modules(files: ModelFiles) -> dict[str, str]:
    """Return each module's class, and what the names of its files start with."""
    if not (path := files.find("modules.json")):
        return {"Transformer": "0_Transformer/"} if files.find("0_Transformer") else {}
    with intact(path, KeyError, TypeError, AttributeError):
        listed = {
            module["type"].rpartition(".")[2]: Path(module["path"]) for module in read_json(path)
        }
    return {kind: "".join(f"{part}/" for part in place.parts) for kind, place in listed.items()}


def read_sentence_settings(root: ModelFiles, transformer: ModelFiles) -> SentenceSettings:
    max_length = transformer.settings("tokenizer_config.json").get("model_max_length")
    if not (places := modules(root)):
        return SentenceSettings(max_tokens=max_length)
    transformer.require_checked("sentence_bert_config.json")
    root.require_checked("config_sentence_transformers.json")
    if "Pooling" in places:
        root.require_checked(places["Pooling"] + "config.json")
    own = transformer.settings("sentence_bert_config.json")
    whole = root.settings("config_sentence_transformers.json")
    pooling = root.settings(places["Pooling"] + "config.json") if "Pooling" in places else {}
    # Older files have a flag for each mode.
    flags = [key for key, is_on in pooling.items() if key.startswith("pooling_mode_") and is_on]
    modes = pooling.get("pooling_mode") or flags or "mean"
    modes = modes if isinstance(modes, str) else "+".join(modes)
    return SentenceSettings(
        lower_case=bool(own.get("do_lower_case")),
        prompt=(whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "",
        pooling=re.sub("pooling_mode_|_tokens?", "", modes),
        pools_prompt=pooling.get("include_prompt", True),
        max_tokens=own.get("max_seq_length") or max_length,
        dimensions=whole.get("truncate_dim"),
        modules=tuple(places),
    )
