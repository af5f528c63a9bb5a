"""What the training loop asks of whatever it trains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from foretell.models.backbone import Backbone, Losses
from foretell.nn.batch import Sized
from foretell.runs.folder import Checkpoint

Metrics = dict[str, Any]
Example = TypeVar("Example", bound=Sized)


class Objective(nn.Module, ABC, Generic[Example]):
    """A backbone and a head, with their losses and metrics."""

    name: str
    metric: str | None = None  # the one that says most, after the loss

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, self.transformer = backbone, backbone.transformer
        self.head: nn.Module = nn.Identity()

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

    def calibrate(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> None:
        """Fit whatever is fitted on validation data, and keep it in a buffer."""
        return None

    def keep_frozen(self, examples: Sequence[Example], layers: int) -> None:
        """Run this many frozen blocks on the examples now, and not again."""
        return None

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        """The weights with the highest merit on validation data are kept."""
        return *([metrics[self.metric]] if self.metric else []), -metrics["loss"]

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.backbone, self.name, self.settings(), self.head.state_dict())
