"""From a teacher and unlabelled text to the job that trains its student."""

import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from foretell.changes import changed
from foretell.checkpoints.folder import Checkpoint
from foretell.checkpoints.loading import StoredModel
from foretell.data.splits import Past, checksum, hold_out
from foretell.errors import InputError
from foretell.files.tables import name_of
from foretell.metrics.scores import Metrics
from foretell.options import Reading, Training
from foretell.options.distilling import Distill
from foretell.predict.predictor import Predictor
from foretell.progress import notify
from foretell.runs.learned import PSEUDO_LABELLED, Learned, fingerprint, without_punctuation
from foretell.runs.schema import Decisions, Json
from foretell.tasks import bases, spec_of
from foretell.tasks.distill import students
from foretell.tasks.distill.coverage import require_classes_taught, untaught_classes
from foretell.tasks.distill.objective import Distilling, Lesson, answer_of
from foretell.tasks.spec import restored
from foretell.tasks.text.targets import SeveralLabels
from foretell.training.history import History
from foretell.training.job import Job
from foretell.training.loop import Stage
from foretell.training.plan import Budget, Plan
from foretell.training.validation_time import sample_of_fraction

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
OTHER_LANGUAGES = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MIN_TEXTS, _MIN_PER_LABEL = 500, 20
_CHECKED_TEXTS, _CHECKED_PER_LABEL = 5000, 50  # that show whether each class has texts
_MAX_HELD_OUT, _TIMED = 500, 200  # texts


@dataclass
class Teacher:
    """It labels each text once, however many students learn from it."""

    model: Any
    name: str | None
    megabytes: float
    labelled: list[Any]  # the user's rows, which each student learns too
    _outputs: dict[str, Tensor] = field(default_factory=dict)
    _speed: float = 0.0

    def outputs(self, items: Sequence[Any]) -> list[Tensor]:
        if new := [item for item in items if item.text not in self._outputs]:
            texts = [item.text for item in new]
            self._outputs.update(zip(texts, teacher_outputs(self.model, new), strict=True))
        return [self._outputs[item.text] for item in items]

    def answers(self, items: Sequence[Any]) -> list[Any]:
        return list(map(answer_of, self.model.answers(items, self.outputs(items)).results()))

    def costs(self, items: Sequence[Any]) -> Json:
        """It is timed once, on the first of these texts."""
        self._speed = self._speed or speed(self.model.predictor(), items[:_TIMED])
        return {"name": self.name, "megabytes": self.megabytes, "texts_per_second": self._speed}


class Texts(NamedTuple):
    """One copy of each unlabelled text, and the indices of those to learn and to validate on."""

    items: list[Any]
    kept: list[int]
    held: list[int]


class Base(NamedTuple):
    choice: bases.Choice
    stored: StoredModel


def split(items: list[Any], task: str, options: Distill, stored: Checkpoint | None = None) -> Texts:
    """Hold out only texts that the student's base, or the `stored` student, has not learned."""
    keys, name = [fingerprint(item.text) for item in items], name_of(options.unlabelled)
    fraction = min(0.1, _MAX_HELD_OUT / len(items))
    kept, held = hold_out(keys, options.seed, name, Learned(), fraction=fraction)
    learned = Learned(stored.learned.own) if stored else _learned_by_base(options)
    known = {
        without_punctuation(keys[index])
        for index in held
        if any(fingerprint(items[index].text, kind) in learned for kind in (task, PSEUDO_LABELLED))
    }
    kept += [index for index in held if without_punctuation(keys[index]) in known]
    held = [index for index in held if without_punctuation(keys[index]) not in known]
    if not held:
        raise InputError(
            f"--base has learned all texts of {name} that could measure the student. "
            "Add new texts, or leave out --base."
        )
    if known:
        notify(f"Only {len(held):,} of those are new to the base, and measure the student.")
    return Texts(items, kept, held)


def prepare(source: Teacher, texts: Texts, options: Distill, stored: Checkpoint | None) -> Job:
    """Return the job for a new student, or for the `stored` one."""
    teacher, labelled, training = source.model, source.labelled, options.part(Training)
    items, kept, held = texts
    if stored:
        student, base, decisions = restored(stored), stored.origin.base, stored.origin.decisions
    else:
        student, (base, reason) = _new_student(teacher, [item.text for item in items], options)
        decisions = Decisions(base_reason=reason, matches_logits=True)
    task = Distilling(student, matches_logits=decisions.matches_logits)
    examples = student.encode(items)
    given = list(map(task.labelled, student.encode_quietly(labelled)))

    def taught(outputs: Sequence[Tensor]) -> list[Lesson]:
        return [task.taught(*pair, teacher) for pair in zip(examples, outputs, strict=False)]

    # The texts are in hash order, so the first are a fair sample, and a refusal comes early.
    first = max(_CHECKED_TEXTS, _CHECKED_PER_LABEL * len(teacher.settings().get("labels", ())))
    notify(f"The teacher labels {len(items):,} texts.")
    if not stored:
        sample = taught(source.outputs(items[:first]))
        require_classes_taught(teacher, sample, given, name_of(options.unlabelled))
    lessons, held_items = taught(source.outputs(items)), [items[index] for index in held]
    if task.matches_logits:
        pairs = zip(given, source.outputs(labelled), strict=True)
        given = [task.with_logits(*pair, teacher) for pair in pairs]
    train = [*(lessons[index] for index in kept), *given]
    valid = [
        lessons[index]._replace(answer=answer)
        for index, answer in zip(held, source.answers(held_items), strict=True)
    ]
    learned = [fingerprint(items[index].text, PSEUDO_LABELLED) for index in kept]
    learned += [fingerprint(item.text, task.name) for item in labelled]
    task.learned = (stored.learned if stored else inherited(teacher, options)).with_own(learned)

    plan = students.plan_for(student.backbone, sum(lesson.size for lesson in train))
    plan = replace(plan, budget=Budget.asked(training) or plan.budget).adjusted(training)
    plan = Plan.from_stored(stored.origin.plans[0]) if stored else plan

    costs: dict[str, Json] = {"teacher": {}, "student": {}}

    def finish(history: History) -> None:
        timed = sample_of_fraction(held_items, history.final_fraction)[:_TIMED]
        student.backbone.halve_tables()
        task.calibrate(sample_of_fraction(valid, history.final_fraction))
        costs["student"]["megabytes"] = sum(weight.nbytes for weight in student.parameters()) / 1e6
        student.transformer.float()  # as it is once loaded
        costs["student"]["texts_per_second"] = speed(student.predictor(), timed)
        costs["teacher"].update(source.costs(timed))
        student.backbone.halve_tables()

    def evaluate(fraction: float) -> Metrics:
        chosen = sample_of_fraction(valid, fraction)
        sampled = {"sampled_from": len(valid)} if len(chosen) < len(valid) else {}
        return task.measure(chosen) | sampled

    # At the end, the held-out texts calibrate the student, time it, and measure it.
    final_tokens = sum(lesson.size for lesson in [*valid, *valid[:_TIMED], *valid])
    stage = Stage(
        task, lambda _: train, valid, plan, validates_in_time=True, final_tokens=final_tokens
    )
    facts: dict[str, Any] = {
        "size": options.size,
        "examples": len(train),
        "labelled": len(labelled),
    }
    if untaught := untaught_classes(teacher, lessons, given):
        facts["untaught_classes"] = untaught
    return Job(
        stages=[stage],
        base=base,
        base_revision=stored.origin.base_revision if stored else student.backbone.revision,
        decisions=decisions,
        checksums=checksums(source, items),
        facts=facts | costs,
        sample_text=items[held[0]].text if student.backbone.depth else "",
        validated_on="held_out",
        evaluate=evaluate,
        finish=finish,
    )


def inherited(teacher: Any, options: Distill) -> Learned:
    """Return what a student has learned before its first step, through its teacher or its base."""
    records = teacher.learned.passed_on(), _learned_by_base(options).passed_on()
    return Learned(inherited=np.union1d(*(record.inherited for record in records)))


def _learned_by_base(options: Distill) -> Learned:
    is_named = options.base not in (None, "scratch")
    return StoredModel(str(options.base)).learned() if is_named else Learned()


def checksums(teacher: Teacher, items: Sequence[Any]) -> dict[str, int]:
    return {
        "unlabelled text": checksum(items),
        "training data": checksum(teacher.labelled),
        "teacher": zlib.crc32(teacher.model.head.weight.detach().cpu().numpy().tobytes()),
    }


def teacher_outputs(teacher: Any, items: Sequence[Any]) -> list[Tensor]:
    return teacher.infer(teacher.encode_quietly(items))


def unlabelled_rows(teacher: Teacher, options: Distill) -> Iterable[Any]:
    reading = options.part(Reading)
    if options.data is not None:  # --where then chooses among the labelled rows
        reading = replace(reading, where=None)
    return teacher.model.codec.read(options.unlabelled, reading)


def distinct_texts(teacher: Teacher, options: Distill, stored: Checkpoint | None) -> list[Any]:
    """Return one copy of each text that has no label, or a sample if there are too many."""
    name, most = name_of(options.unlabelled), options.max_texts
    past = Past(punctuation_counts=not stored or stored.origin.decisions.punctuation_counts)
    known, rows = {past.key(item.text) for item in teacher.labelled}, 0
    found: dict[int, Any] = {}
    for item in unlabelled_rows(teacher, options):
        rows += 1
        if item.text.strip() and (key := past.key(item.text)) not in known:
            found.setdefault(key, item)
        if len(found) > 2 * most:  # the lowest hashes are a fair sample, in any order of rows
            found = dict(sorted(found.items())[: most + 1])
    needed = max(_MIN_TEXTS, _MIN_PER_LABEL * len(teacher.model.settings().get("labels", ())))
    if most < needed:
        raise InputError(f"This student needs {needed:,} texts. Give --max-texts {needed} or more.")
    if len(found) < needed:
        which = " that have no label" if known else ""
        raise InputError(
            f"{name} has {len(found):,} different texts{which}, and "
            f"this student needs at least {needed:,}. Add {needed - len(found):,} more like those "
            f"that it will be asked about; {5 * needed:,} in all would be better."
        )
    if count := rows - min(most, len(found)):
        why = "are empty, or copies of other rows"
        why = f"are past --max-texts {most}" if len(found) > most else why
        changed("rows_left_out", count, f"Leaving out {count:,} rows of {name} that {why}.")
    return [found[key] for key in sorted(found)[:most]]


def student_base(texts: list[str], options: Distill) -> Base:
    if options.base:
        choice = bases.Choice(str(options.base))
    elif bases.is_english(texts):
        choice = bases.fetched(ENGLISH, "the texts are English")
    else:
        choice = bases.fetched(OTHER_LANGUAGES, "the texts are not all English")
    base = None if choice.base == "scratch" else bases.opened(str(choice.base), Training())
    if not (base and base.is_encoder):
        raise InputError(f"--base must be an encoder, such as {ENGLISH}. Leave it out for that.")
    return Base(choice, base)


def _new_student(teacher: Any, texts: list[str], options: Distill) -> tuple[Any, bases.Choice]:
    """It has the teacher's labels, columns and ways of reading a text."""
    choice, base = student_base(texts, options)
    backbone = students.cut(bases.loaded(base, texts, Training(), fraction=0), texts, options.size)
    window = min(teacher.codec.window, backbone.transformer.config.context)
    if teacher.name == "tag":
        own = {
            "window": window,
            "overlap": min(teacher.codec.settings.overlap, window // 4),
            "look_ahead": False,
        }
        # The teacher's is in the answers that the student learns.
        own |= {"balance": 0}
    else:
        # a threshold fits only the model that it was calibrated on
        own = {"max_tokens": window, "prompt": "", "calibration": None}
    student = spec_of(teacher.name).restore(backbone, teacher.settings() | own)
    target = getattr(teacher, "target", None)
    if isinstance(target, SeveralLabels):
        student.target.threshold.copy_(target.threshold)
    return student, choice


def speed(predictor: Predictor[Any, Any], items: Sequence[Any]) -> float:
    """Return the texts a second, from strings to labels."""
    began = time.perf_counter()
    labels = predictor.answers(predictor.codec.inputs(items)).labels
    return len(labels) / (time.perf_counter() - began)
