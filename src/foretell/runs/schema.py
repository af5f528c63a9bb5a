"""What a run folder's files hold.

The names here are the format, whatever the code calls them. To change one, raise the version and
add a migration. Each task names its own `task_settings`, in its `settings` and `restore`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

FORMAT_VERSION = 4

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Probed:
    """What an encoder's linear probe found."""

    by_folds: bool  # whether it was cross-validated, so that no row is held out
    class_names: bool  # whether each class's name is an example of it
    rows: int | None = None  # that it learned from, if the time did not allow all
    seconds: float = 0.0
    figures: Json = field(default_factory=dict)  # the cross-validation's metrics
    # the hold-out estimate: metrics after fine-tuning on half of the rows
    rehearsed: Json = field(default_factory=dict)
    sharpness: float = 0.0  # of its logits on the rows that it learned from
    guesses: dict[int, int] = field(default_factory=dict)  # pseudo-labels, by the text's index
    unlabelled: Json | None = None  # how many texts were read and used, or why none was
    contributions: list[Json] = field(default_factory=list)  # of the text and each feature column


@dataclass(frozen=True, kw_only=True)
class PseudoLabels:
    """What a tagger's teachers found in the unlabelled texts."""

    spans: list[list[tuple[int, int, str]]]  # of each text: a start, an end and a type
    seconds: float  # that their training and marking took
    epochs: float = 0.0  # that each made over the labelled rows
    # By teachers that learned the held-out rows too, for a stage that retrains on all rows.
    last_spans: list[list[tuple[int, int, str]]] | None = None


@dataclass(frozen=True, kw_only=True)
class Decisions:
    """What a recipe decided before the first step, apart from its plans."""

    base_reason: str | None = None  # why this base, if the user named none
    probe: Probed | None = None
    pseudo_labels: PseudoLabels | None = None
    batch_records: int | None = None  # for replies, whose plan counts groups of records
    copies_together: bool = True  # whether the split keeps the copies of a text on one side
    punctuation_counts: bool = True  # whether texts that differ only in it are different texts
    scores_picked: bool = False  # whether rows from `suggest` may be held out
    count_order: int = 0  # of the n-grams that a language model may be mixed with; 0 for none
    matches_logits: bool = False  # whether a student learns its teacher's logits too
    retrains: bool = False  # whether the stage on all rows starts from the base again


@dataclass(frozen=True)
class UpperLayers:
    """The blocks above a run's depth, which it leaves in its base."""

    source: str
    checksum: int | None


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a run was trained on and with, so that it can go on with nothing else."""

    flags: Json = field(default_factory=dict)  # those that the user gave
    checksums: dict[str, int] = field(default_factory=dict)  # of the data, and of tokenizer.json
    base: str | None = None
    base_revision: str | None = None  # its commit on the hub
    plans: list[Json] = field(default_factory=list)  # one for each stage, with every default
    decisions: Decisions = Decisions()
    upper_layers: UpperLayers | None = None
    exported: bool = False  # it was read from an export, which holds only what its task runs
    cascade: Json | None = None  # the flags and checksums of `distill --agreement`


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


class CommonSettings(TypedDict, total=False):
    """The part of `task_settings` that tasks share."""

    labels: list[str]
    columns: dict[str, list[str]] | None


class CommonSummary(TypedDict, total=False):
    valid: Json
    settings: Json
    best_step: int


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
    "rope_factor rope_original_context rope_low rope_high longest_ngram ngram_rows "
    "relative_buckets relative_reach convolution",
    rotary_base="rope_base",
)
TOKENS = Fields("start end other_ends chat")
TEMPLATE = Fields("start separator end segmented pooling")
BUDGET = Fields("seconds epochs steps")
PLAN = Fields(
    "budget batch_size optimiser lr weight_decay warmup cooldown checks floor layer_decay unfreeze "
    "head_lr_multiple dropout attention_dropout freeze lm_weight clip group_by_length window "
    "micro_batch_tokens bf16 seed lora ngram_dropout stage"
)
HISTORY = Fields(
    "position tokens losses best best_step undone final_fraction log _unlogged",
    _unlogged="unlogged",
)
