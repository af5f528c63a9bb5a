"""What the training loop and the API ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn

from foretell.files.tables import Source
from foretell.nn.batch import Sized
from foretell.nn.transformer import Transformer
from foretell.options import Reading
from foretell.runs.folder import Checkpoint
from foretell.tokens.tokenizer import Tokenizer

Metrics = dict[str, Any]


Example = TypeVar("Example", bound=Sized)


class Task(nn.Module, ABC, Generic[Example]):
    name: ClassVar[str]

    def __init__(self, transformer: Transformer, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.transformer, self.tokenizer = transformer, tokenizer
        self.head: nn.Module = nn.Identity()

    @abstractmethod
    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        """Return each loss summed over the examples: "loss", and any auxiliary ones."""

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
    def evaluate(self, source: Source, reading: Reading) -> Metrics:
        """Return the metrics of a user's data."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """Return the keywords that build this task again."""

    def measure(self, examples: Sequence[Example]) -> Metrics:
        return self.metrics(examples, self.infer(examples))

    def calibrate(self, examples: Sequence[Example], outputs: Sequence[Tensor]) -> None:
        """Fit whatever is fitted on validation data, and keep it in a buffer."""
        return None

    def freeze_unread(self) -> None:
        """Stop training the weights that no loss depends on."""
        return None

    def merit(self, metrics: Metrics) -> tuple[float, ...]:
        """The weights with the highest merit on validation data are kept."""
        return (-metrics["loss"],)

    def checkpoint(self, summary: Metrics | None) -> Checkpoint:
        head = self.head.state_dict()
        return Checkpoint(
            self.transformer, self.tokenizer, self.name, self.settings(), head, summary
        )
