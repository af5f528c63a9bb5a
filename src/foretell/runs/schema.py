"""What a run folder's files hold, and how earlier formats become this one.

The names here are the format, whatever the code calls them. To change one, raise the version and
add a migration. Each task names its own `task_settings`, in its `settings` and `restore`.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

FORMAT_VERSION = 2

Json = dict[str, Any]


class Origin(TypedDict, total=False):
    """What a run was trained on and with, so that it can go on with nothing else."""

    flags: Json  # those that the user gave
    checksums: dict[str, int]  # of the data, and of tokenizer.json
    base: str | None
    plans: list[Json]  # one for each stage, with every default filled in
    choices: Json  # what else was decided before the first step
    upper_layers: str  # the model that holds the blocks above `depth`, if this run leaves them out


class Description(TypedDict):
    """foretell.json"""

    format_version: int
    task: str
    task_settings: Json
    transformer: Json
    tokens: Json
    template: Json | None  # an encoder's
    family: str | None
    depth: int
    summary: Json | None  # None until training has finished
    origin: Origin


class Fields:
    """The stored names of an object's attributes. Those that are `renamed` differ in the code."""

    def __init__(self, names: str, **renamed: str) -> None:
        self.attributes = {name: renamed.get(name, name) for name in names.split()}

    def store(self, value: object) -> Json:
        return {name: getattr(value, attribute) for name, attribute in self.attributes.items()}

    def keywords(self, stored: Mapping[str, Any]) -> Json:
        """A field that an earlier version lacks is left to its default."""
        return {self.attributes[name]: value for name, value in stored.items()}


TRANSFORMER = Fields(
    "vocab_size context layers width heads kv_heads mlp_width activation positions norm norm_place "
    "norm_epsilon rotary_base bias tied mix_previous causal embedding_norm segments "
    "distance_buckets local_reach global_every local_rope_base own_head_dim qkv_bias qk_norm "
    "rope_factor rope_original_context rope_low rope_high longest_ngram ngram_rows",
    rotary_base="rope_base",
)
TOKENS = Fields("start end other_ends chat")
TEMPLATE = Fields("start separator end segmented")
BUDGET = Fields("seconds epochs steps")
PLAN = Fields(
    "budget batch_size optimiser lr weight_decay warmup cooldown checks floor layer_decay unfreeze "
    "head_lr_multiple dropout attention_dropout freeze lm_weight clip group_by_length window "
    "micro_batch_tokens bf16 seed lora ngram_dropout"
)
HISTORY = Fields("position tokens losses best best_step log _unlogged", _unlogged="unlogged")


def migrated(description: Json) -> Json:
    """Return a description of any released version as this version would have written it."""
    for version in range(description["format_version"], FORMAT_VERSION):
        description = _MIGRATIONS[version](description)
    return description


def weight_name(stored: str) -> str:
    return {"head.temperature": "head.target.temperature"}.get(stored, stored)  # from version 1


def _from_version_1(old: Json) -> Json:
    settings, origin = dict(old["task_settings"]), dict(old.get("origin", {}))
    depth = settings.pop("depth", None) or old["transformer"]["layers"]
    if defaults := origin.pop("defaults", None):
        origin |= _origin_from_version_1(old, defaults)
    added = {"template": None, "family": None, "depth": depth}
    return old | added | {"task_settings": settings, "origin": origin}


def _origin_from_version_1(old: Json, defaults: Json) -> Json:
    """It stored only the last stage's plan. The rest follows from the rules that it had."""
    flags, context = old["origin"]["flags"], old["transformer"]["context"]
    by_default = old["task"] != "lm" and old["task_settings"].get("per") != "character"
    base = flags.get("--base", "HuggingFaceTB/SmolLM2-135M" if by_default else "scratch")
    plan = {name: defaults[name] for name in PLAN.attributes if name in defaults}
    plan["micro_batch_tokens"] = 1024 if base != "scratch" else 4096
    if flags.get("--recipe") == "gpt1":
        plan["micro_batch_tokens"] = 3072
    if old["task"] == "lm":
        plan["window"] = context if base == "scratch" else flags.get("--context", min(context, 256))
    plans = [plan]
    implied = flags.get("--recipe") == "ulmfit" or "unlabelled text" in old["origin"]["checksums"]
    if epochs := flags.get("--lm-epochs", float(implied)):
        seconds = plan["budget"]["seconds"]
        budget = plan["budget"] | {"epochs": epochs, "seconds": seconds and seconds / 2}
        first = {"budget": budget, "unfreeze": False, "checks": 1, "window": min(context, 256)}
        plans.insert(0, plan | first)
    return {"base": None if base == "scratch" else base, "plans": plans}


_MIGRATIONS: dict[int, Callable[[Json], Json]] = {1: _from_version_1}
