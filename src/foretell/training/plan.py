"""Everything that the loop needs to know about one run, apart from the task and its data."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from foretell.options import Training
from foretell.runs import schema
from foretell.training.history import Position

_UNFREEZING_GROUPS, _UNFREEZING_INTERVAL = 3, 0.125  # of the budget, between one and the next
_LORA_LR_MULTIPLE = 8  # an adapter has far fewer weights, each of which must move further
_SETTABLE = "batch_size lr weight_decay dropout freeze lm_weight layer_decay seed".split()
_SCHEDULES: dict[str | None, dict[str, Any]] = {
    "linear": {"warmup": 0.08, "cooldown": 0.92, "floor": 0.0},
    "slanted": {"warmup": 0.1, "cooldown": 0.9, "floor": 1 / 32},  # Howard and Ruder, 2018
}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Training ends at whichever of these comes first."""

    seconds: float | None = None
    epochs: float | None = None
    steps: int | None = None

    @classmethod
    def asked(cls, options: Training) -> "Budget | None":
        budget = cls(seconds=options.seconds, epochs=options.epochs, steps=options.steps)
        return None if budget == cls() else budget

    def __str__(self) -> str:
        limits = (f"{limit:g} {unit}" for unit, limit in vars(self).items() if limit is not None)
        return ", or at most ".join(limits).replace("1 epochs", "1 epoch", self.epochs == 1)

    def spent(self, position: Position) -> float:
        """Return the share of the budget that is used, from 0 to 1."""
        pairs = zip(position, (self.steps, self.epochs, self.seconds), strict=True)
        shares = (used / limit if limit else 1 for used, limit in pairs if limit is not None)
        return min(1.0, max(shares))

    def passes_mark(self, before: Position, after: Position, marks: int) -> bool:
        """Whether the step reaches one of this many evenly spread marks, the last at the end."""
        earlier, later = (int(self.spent(each) * marks + 1e-9) for each in (before, after))
        return earlier < later


@dataclass(frozen=True, kw_only=True)
class Plan:
    budget: Budget
    batch_size: int
    optimiser: Literal["adamw", "muon", "openai_adam"]
    lr: float
    weight_decay: float
    warmup: float  # the share of the budget over which the rate rises
    cooldown: float  # and the share over which it falls
    checks: int  # validations, evenly spread, the last at the end
    floor: float = 0.0  # the share of the peak rate that it rises from and falls to
    layer_decay: float = 1.0
    unfreeze: bool = False
    head_lr_multiple: float = 1.0  # a new head has further to go than trained weights
    dropout: float = 0.0
    attention_dropout: bool = True
    ngram_dropout: float = 0.0
    freeze: int = 0
    lm_weight: float = 0.0
    clip: float = 1.0
    group_by_length: bool = False
    window: int | None = None  # tokens, where examples are cut from running text
    micro_batch_tokens: int = 2048
    bf16: bool = False
    seed: int = 0
    lora: int = 0  # the rank of the adapters, if only they and the head train

    @classmethod
    def from_stored(cls, stored: schema.Json) -> "Plan":
        budget = Budget(**schema.BUDGET.keywords(stored["budget"]))
        return cls(**schema.PLAN.keywords({**stored, "budget": budget}))

    def as_stored(self) -> schema.Json:
        return schema.PLAN.store(self) | {"budget": schema.BUDGET.store(self.budget)}

    def rate_factor(self, spent: float) -> float:
        height = min(1.0, spent / self.warmup) * min(1.0, (1 - spent) / self.cooldown)
        return self.floor + (1 - self.floor) * height

    def frozen_share(self, spent: float) -> float:
        """Return the share of the trainable blocks that gradual unfreezing has yet to reach."""
        if not self.unfreeze:
            return 0.0
        return max(0.0, 1 - int(spent / _UNFREEZING_INTERVAL) / _UNFREEZING_GROUPS)

    def with_lora(self, options: Training) -> "Plan":
        if not options.lora:
            return self
        multiple = 1 if options.lr else _LORA_LR_MULTIPLE
        head = self.head_lr_multiple / _LORA_LR_MULTIPLE
        return replace(self, lora=options.lora, lr=self.lr * multiple, head_lr_multiple=head)

    def adjusted(self, options: Training) -> "Plan":
        """Let what the user set win over the defaults."""
        given = {name: value for name in _SETTABLE if (value := getattr(options, name)) is not None}
        given |= _SCHEDULES.get(options.schedule, {})
        return replace(self, **given, unfreeze=self.unfreeze or options.unfreeze)
