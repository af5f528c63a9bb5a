"""Everything that the loop needs to know about one run, apart from the task and its data."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from foretell.options import Training
from foretell.runs import schema
from foretell.training.history import Position

_UNFREEZING_GROUPS, _UNFREEZING_INTERVAL = 3, 0.125  # of the budget, between one and the next
_LORA_LR_MULTIPLE = 8  # an adapter has far fewer weights, each of which must move further
_SETTABLE = "batch_size lr weight_decay dropout freeze lm_weight layer_decay seed".split()
_SHARED = "seconds", "steps"  # among the stages of a run; each stage has epochs of its own
_WARMUP, _COOLDOWN = 0.08, 0.92
_SCHEDULES: dict[str | None, dict[str, Any]] = {
    "linear": {"warmup": _WARMUP, "cooldown": _COOLDOWN, "floor": 0.0},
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

    def split(self, fraction: float, epochs: float) -> tuple["Budget", "Budget"]:
        """Split off this fraction of the budget, for at most `epochs`. Return it and the rest."""
        seconds = self.seconds and self.seconds * fraction
        part = Budget(
            seconds=seconds, epochs=epochs, steps=self.steps and int(self.steps * fraction)
        )
        left = {}
        for unit in _SHARED:
            if total := getattr(self, unit):
                left[unit] = total - getattr(part, unit)
        return part, replace(self, **left)

    def __str__(self) -> str:
        rounded = vars(self) | {"seconds": round(self.seconds or 0, 1) or self.seconds}
        limits = (f"{limit:g} {unit}" for unit, limit in rounded.items() if limit is not None)
        text = ", or at most ".join(limits)
        return text.replace("1 epochs", "1 epoch") if self.epochs == 1 else text

    def spent(self, position: Position) -> float:
        """Return the fraction of the budget that is used, from 0 to 1."""
        pairs = zip(position, (self.steps, self.epochs, self.seconds), strict=True)
        fractions = (used / limit if limit else 1 for used, limit in pairs if limit is not None)
        return min(1.0, max(fractions))

    def passes_mark(self, before: Position, after: Position, marks: int) -> bool:
        """Whether the step reaches one of this many evenly spread marks, the last at the end."""
        earlier, later = (int(self.spent(position) * marks + 1e-9) for position in (before, after))
        return earlier < later


@dataclass(frozen=True, kw_only=True)
class Plan:
    """One stage of a run. The defaults suit fine-tuning, and a recipe names what differs."""

    budget: Budget
    batch_size: int
    lr: float
    stage: Literal["lm", "main", "all rows"] = "main"
    optimiser: Literal["adamw", "muon", "openai_adam"] = "adamw"
    weight_decay: float = 0.01
    warmup: float = _WARMUP  # the fraction of the budget over which the rate rises
    cooldown: float = _COOLDOWN  # and the fraction over which it falls
    checks: int = 1  # validations, evenly spread, the last at the end
    floor: float = 0.0  # the fraction of the peak rate that it rises from and falls to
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
    micro_batch_tokens: int = 1024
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

    def frozen_fraction(self, spent: float) -> float:
        """Return the fraction of the trainable blocks that gradual unfreezing has yet to reach."""
        if not self.unfreeze:
            return 0.0
        return max(0.0, 1 - int(spent / _UNFREEZING_INTERVAL) / _UNFREEZING_GROUPS)

    def adjusted(self, options: Training) -> "Plan":
        """Let what the user set win over the recipe."""
        given = {name: value for name in _SETTABLE if (value := getattr(options, name)) is not None}
        given |= _SCHEDULES.get(options.schedule, {})
        if options.lora:
            head = self.head_lr_multiple / _LORA_LR_MULTIPLE
            adapted = {"lr": self.lr * _LORA_LR_MULTIPLE, "head_lr_multiple": head}
            given = adapted | given | {"lora": options.lora}
        return replace(self, **given, unfreeze=self.unfreeze or options.unfreeze)
