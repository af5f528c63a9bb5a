"""What the training loop asks of whatever it trains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from foretell.checkpoints.folder import Checkpoint
from foretell.metrics.scores import Metrics
from foretell.models.backbone import Backbone, Losses
from foretell.runs.learned import Learned
from foretell.tokens.tree import Sized

Example = TypeVar("Example", bound=Sized)

_FEW_ROWS = 100


class Objective(nn.Module, ABC, Generic[Example]):
    """A backbone and a head, with their losses and metrics."""

    name: str
    metric: str | None = None  # the headline metric, shown beside the loss

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.transformer = backbone, backbone.transformer
        self.head: nn.Module = nn.Identity()
        self.learned = Learned()

    @abstractmethod
    def forward(self, examples: Sequence[Example]) -> Losses:
        """Return each loss summed over the examples: "loss", and any auxiliary one."""

    @abstractmethod
    def totals(self, examples: Sequence[Example]) -> dict[str, float]:
        """Return what each summed loss is divided by to give its mean."""

    @abstractmethod
    def infer(self, examples: Sequence[Example]) -> list[Tensor]:
        """Return the model's output for each example, in order, on the CPU."""

    @abstractmethod
    def metrics(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> Metrics:
        """Return the metrics of these outputs, "loss" among them."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return what the run folder must hold, apart from weights, to restore this."""

    def measure(self, examples: Sequence[Example]) -> Metrics:
        return self.metrics(examples, self.infer(examples))

    def validate(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> Metrics:
        """Fit whatever is fitted on validation data, keep it in a buffer, and then measure."""
        return self.metrics(examples, outputs)

    def keep_frozen(self, examples: Sequence[Example], layers: int) -> None:
        """Run this many frozen blocks on the examples now, and not again."""
        return None

    def selection_score(self, metrics: Metrics) -> tuple[float, ...]:
        """Return the key by which validations are compared. Higher is better."""
        if self.metric:
            return metrics[self.metric], -metrics["loss"]
        return (-metrics["loss"],)

    def replaces(self, later: Metrics, best: Metrics, *, trained: bool) -> bool:
        """Whether to keep the later weights, given how they and the best so far validated.

        On few rows the best of several epochs is mostly luck, and its score would be optimistic. So
        there the later weights are kept, unless they fall below the interval of the best.
        """
        if trained and later.get("examples", _FEW_ROWS) < _FEW_ROWS:
            if interval := best.get(f"{self.metric}_interval"):
                return (later[str(self.metric)] or 0) >= interval[0]
        return self.selection_score(later) >= self.selection_score(best)

    def checkpoint(self) -> Checkpoint:
        head = self.head.state_dict()
        return Checkpoint(self.backbone, self.name, self.settings(), head, learned=self.learned)
