"""Which of a teacher's classes its student gets texts of.

A student never learns a class without texts, and agreement on the same texts cannot show that.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from foretell.data.tag.schemes import OUTSIDE, parse_tag
from foretell.errors import InputError
from foretell.tasks.distill.objective import Lesson
from foretell.tasks.text.targets import Number, SeveralLabels

_MIN_TEXTS = 5  # of a class; the teacher's mistakes alone give a class one or two
_MAX_UNTAUGHT = 1 / 4  # of the classes


def untaught_classes(
    teacher: Any, taught: Sequence[Lesson], labelled: Sequence[Lesson]
) -> list[str]:
    """Return the classes that have no labelled row, and almost no text that the teacher labels."""
    classes = _classes(teacher)
    target = getattr(teacher, "target", None)

    def counts(lessons: Sequence[Lesson]) -> Counter[str | None]:
        found = Counter[str | None]()
        for lesson in lessons:
            if isinstance(target, SeveralLabels):
                outputs = (lesson.wanted[0] >= float(target.threshold)).nonzero()[:, 0]
            elif lesson.wanted.is_sparse:
                outputs = (lesson.wanted.to_dense() > 0.5).nonzero()[:, 1]
            else:
                outputs = lesson.wanted.argmax(dim=1)
            found.update({classes[index] for index in outputs.tolist()})
        return found

    if not classes:
        return []
    texts, rows = counts(taught), counts(labelled)
    names = dict.fromkeys(name for name in classes if name is not None)
    return [name for name in names if texts[name] < _MIN_TEXTS and not rows[name]]


def require_classes_taught(
    teacher: Any, taught: Sequence[Lesson], labelled: Sequence[Lesson], source: str
) -> None:
    untaught, classes = untaught_classes(teacher, taught, labelled), {*_classes(teacher)} - {None}
    if len(untaught) > _MAX_UNTAUGHT * len(classes):
        raise InputError(
            f"Among {len(taught):,} texts of {source}, the teacher finds fewer than {_MIN_TEXTS} "
            f"for {len(untaught):,} of its {len(classes):,} classes, such as {untaught[0][:80]!r}. "
            "The student would never learn those. Add texts of those classes, or give labelled "
            "rows of them as the data, such as those that the teacher learned from."
        )


def _classes(teacher: Any) -> list[str | None]:
    """Return the class of each output. The tags of one type of entity are one class."""
    if teacher.name != "tag":
        return [] if isinstance(teacher.target, Number) else list(teacher.target.labels)
    if not teacher.finds_entities:
        return list(teacher.labels)
    if spans := teacher.codec.decoder.spans:
        return list(spans.types)
    tags = map(parse_tag, teacher.labels)
    return [tag.type if tag and tag != OUTSIDE else None for tag in tags]
