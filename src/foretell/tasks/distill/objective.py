"""What a student is trained on and judged by: its teacher's answers.

Shapes: U answers for one record (one for a text, or one for each word or span), C outputs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foretell.metrics.scores import ALL_MISTAKES, Metrics, Ratio, correlations, with_interval
from foretell.models.backbone import Losses
from foretell.predict.codec import quoted
from foretell.predict.tag_mistakes import worst_mistakes
from foretell.tasks.tag.model import Tagging
from foretell.tasks.temperature import fit_temperature
from foretell.tasks.text.model import TextModel
from foretell.tasks.text.targets import Number, OneClass, SeveralLabels
from foretell.training.objective import Objective

_NEGLIGIBLE = 1e-3  # almost every span is less likely, and is stored as no entity
_AGREEMENT = {  # by the first of these that a prediction has
    "value": "the Pearson correlation of their numbers",
    "entities": "the F1 of its entities against the teacher's",
    "tokens": "the share of words that get the same tag",
    "labels": "the micro F1 of its labels against the teacher's",
    "label": "the share of texts that get the same label",
}


class Lesson(NamedTuple):
    example: Any  # as the student encodes it
    wanted: Tensor  # [U, C] probabilities, sparse for spans, or a number in standard deviations
    answer: Any = None  # the teacher's prediction, if this text is held out
    logits: Tensor | None = None  # [C] the teacher's, less their mean, if the student matches them

    @property
    def size(self) -> int:
        return int(self.example.size)


class Distilling(Objective[Lesson]):
    """Trains the student's own weights, and is saved as the student's own task."""

    metric = "agreement"

    def __init__(self, student: TextModel | Tagging, *, matches_logits: bool) -> None:
        super().__init__(student.backbone)
        self.name, self.head = student.name, student.head
        self.student: Any = student
        self._target: Any = getattr(student, "target", None)  # a tagger has none
        self._spans = student.codec.decoder.spans if isinstance(student, Tagging) else None
        self.matches_logits = matches_logits and isinstance(self._target, OneClass)

    def labelled(self, example: Any) -> Lesson:
        if self._target:
            return Lesson(example, self._target.as_vectors([example.item]))
        if self._spans:
            marked = self._spans.targets(example.spans, len(example.targets))
            return Lesson(example, torch.from_numpy(marked).float().to_sparse())
        return Lesson(example, torch.eye(len(self.student.labels))[example.targets])

    def taught(self, example: Any, output: Tensor, teacher: Any) -> Lesson:
        """A teacher's calibrated probabilities say more than its label (Hinton et al., 2015)."""
        logits = _centred(output, teacher) if self.matches_logits else None
        if self._spans:
            likely = self._spans.logits(output, functional.logsigmoid).sigmoid().float()
            return Lesson(example, likely.where(likely > _NEGLIGIBLE, 0).to_sparse())
        if not self._target:
            output = output.softmax(dim=1)
        elif not isinstance(self._target, Number):
            output = torch.from_numpy(teacher.target.scores(output.numpy()))
        return Lesson(example, torch.atleast_2d(output).float(), logits=logits)

    def with_logits(self, labelled: Lesson, output: Tensor, teacher: Any) -> Lesson:
        """Give a labelled row the teacher's logits, or unlabelled texts would outweigh it."""
        agrees = output.argmax() == labelled.wanted.argmax()
        return labelled._replace(logits=_centred(output, teacher)) if agrees else labelled

    def forward(self, lessons: Sequence[Lesson]) -> Losses:
        outputs, _ = self.student.outputs([lesson.example for lesson in lessons])
        stacked, wanted = self._stacked(outputs, lessons)
        return {"loss": self._loss(stacked, wanted) + _logit_error(stacked, lessons)}

    def _loss(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        if self._target:
            return self._target.loss(outputs, wanted)
        if self._spans:
            return functional.binary_cross_entropy_with_logits(outputs, wanted, reduction="sum")
        return functional.cross_entropy(outputs, wanted, reduction="sum")

    def _stacked(
        self, outputs: Sequence[Tensor], lessons: Sequence[Lesson]
    ) -> tuple[Tensor, Tensor]:
        if self._spans:
            outputs = [self._spans.logits(text.float(), functional.logsigmoid) for text in outputs]
        stacked = torch.vstack(list(outputs))
        return stacked, torch.cat([lesson.wanted.to_dense() for lesson in lessons]).to(stacked)

    def totals(self, lessons: Sequence[Lesson]) -> dict[str, float]:
        if self._target:
            return {"loss": len(lessons)}
        return {"loss": sum(len(lesson.example.split.units) for lesson in lessons)}

    def infer(self, lessons: Sequence[Lesson]) -> list[Tensor]:
        return self.student.infer([lesson.example for lesson in lessons])

    def metrics(self, lessons: Sequence[Lesson], outputs: Sequence[Tensor]) -> Metrics:
        loss = float(self._loss(*self._stacked(outputs, lessons))) / self.totals(lessons)["loss"]
        items = [lesson.example.item for lesson in lessons]
        results = self.student.answers(items, outputs).results()
        ours, theirs = list(map(answer_of, results)), [lesson.answer for lesson in lessons]
        if isinstance(self._target, Number):
            found = correlations(np.array(theirs), np.array(ours))
            metrics = {
                "agreement": found["pearson"],
                "agreement_interval": found["pearson_interval"],
            }
        else:  # an F1, which for one label is the share of texts that get the same
            pairs = list(zip(ours, theirs, strict=True))
            parts, wholes = np.array([[2 * len(a & b), len(a) + len(b)] for a, b in pairs]).T
            metrics = with_interval(Ratio("agreement", parts, wholes))
            metrics["disagreements"] = sum(a != b for a, b in pairs)
        meaning = next(meaning for key, meaning in _AGREEMENT.items() if key in results[0])
        mistakes = _disagreements(items, theirs, ours, results[0])
        metrics |= {"agreement_is": meaning, "mistakes": mistakes}
        return {"examples": len(lessons), "loss": loss, **metrics}

    def selection_score(self, metrics: Metrics) -> tuple[float, ...]:
        return (-metrics["loss"],)

    @torch.no_grad()
    def calibrate(self, lessons: Sequence[Lesson]) -> None:
        """Fit a temperature, so that the student's confidence matches the teacher's."""
        if self._spans:  # a span's logit is no multiple of the head's weights
            return
        outputs, wanted = self._stacked(self.infer(lessons), lessons)
        if isinstance(self._target, SeveralLabels):  # each is a no or a yes
            outputs = functional.pad(outputs.view(-1, 1), (1, 0))
            wanted = torch.stack([1 - wanted.flatten(), wanted.flatten()], dim=1)
        temperature = 1 if isinstance(self._target, Number) else fit_temperature(outputs, wanted)
        for weight in self.head.parameters():
            weight.div_(temperature)

    def settings(self) -> dict[str, Any]:
        return self.student.settings()


def answer_of(result: dict[str, Any]) -> Any:
    """Return a prediction's number, or the set of all that it asserts."""
    if "value" in result:
        return result["value"]
    if "entities" in result:
        return {(entity["start"], entity["end"], entity["label"]) for entity in result["entities"]}
    if "tokens" in result:
        return set(enumerate(result["labels"]))
    probabilities = result["probabilities"]  # below a threshold, there is no `label`
    return set(result.get("labels", [max(probabilities, key=probabilities.get)]))


def whole_agreement(items: list[Any], theirs: list[Any], results: list[dict[str, Any]]) -> Metrics:
    """Return the share of texts whose result is the teacher's answer in every part."""
    ours = list(map(answer_of, results))
    same = np.array([a == b for a, b in zip(ours, theirs, strict=True)])
    return {
        "examples": len(items),
        **with_interval(Ratio("agreement", same, np.ones(len(same)))),
        "disagreements": int((~same).sum()),
        "agreement_is": "the share of texts that get the teacher's whole answer",
        "mistakes": _disagreements(items, theirs, ours, results[0]),
    }


def _disagreements(
    items: list[Any], theirs: list[Any], ours: list[Any], example_result: dict[str, Any]
) -> list[dict[str, Any]]:
    """List them as mistakes, with the teacher's answer as the label. The largest come first."""
    if "entities" in example_result:
        return worst_mistakes(items, [*map(sorted, theirs)], [*map(sorted, ours)], ALL_MISTAKES)
    rows: list[Any] = list(zip(items, theirs, ours, strict=True))
    if "tokens" in example_result:  # only the words whose tags differ are marked
        wanted = [
            [(*item.offsets[index], tag) for index, tag in sorted(a - b)] for item, a, b in rows
        ]
        found = [
            [(*item.offsets[index], tag) for index, tag in sorted(b - a)] for item, a, b in rows
        ]
        return worst_mistakes(items, wanted, found, ALL_MISTAKES)
    if "value" in example_result:
        rows.sort(key=lambda row: -abs(row[1] - row[2]))
    else:
        rows.sort(key=lambda row: -len(row[1] ^ row[2]))
        rows = [(item, *(", ".join(sorted(side)) for side in sides)) for item, *sides in rows]
    return [
        quoted(item.record, *item.parts) | {"label": teachers, "predicted": students}
        for item, teachers, students in rows
        if teachers != students
    ]


def _centred(output: Tensor, teacher: Any) -> Tensor:
    return (output - output.mean()).float() / float(teacher.target.temperature)


def _logit_error(outputs: Tensor, lessons: Sequence[Lesson]) -> Tensor | float:
    """Logits also say how the teacher ranks the classes whose probabilities are all near 0."""
    wanted = {
        index: lesson.logits for index, lesson in enumerate(lessons) if lesson.logits is not None
    }
    if not wanted:
        return 0.0
    own = outputs[list(wanted)]  # [texts, C]
    errors = own - own.mean(dim=1, keepdim=True) - torch.stack(list(wanted.values())).to(own)
    return errors.square().mean(dim=1).sum()
