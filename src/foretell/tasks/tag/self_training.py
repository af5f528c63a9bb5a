"""Self-training: teachers mark the entities in unlabelled texts, and a student learns them.

The student starts from the base again. The run begins with the first teacher's weights, so
validation returns to those if the pseudo-labels do harm.

A student is little better than its teachers. So one that is retrained on all rows gets its
pseudo-labels from teachers that learned all rows too. Those never reach the one that is validated.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from foretell.data.tag.levels import outermost
from foretell.data.tag.records import Tagged
from foretell.data.tag.words import Span, tags_for
from foretell.options import Training
from foretell.predict.tag_metrics import Spans
from foretell.progress import notify
from foretell.runs.learned import PSEUDO_LABELLED, fingerprint
from foretell.runs.schema import Json, PseudoLabels
from foretell.tasks import bases, fine_tuning
from foretell.tasks.spec import Start
from foretell.tasks.tag import retraining
from foretell.tasks.tag.data import Sentences
from foretell.tasks.tag.model import EncodedSequence, Tagging
from foretell.tasks.tag.teachers import Teacher, entities_in_time
from foretell.training import ranks
from foretell.training.history import History
from foretell.training.job import Job
from foretell.training.plan import Budget, Plan

_TEACHER_FRACTION = 1 / 3  # of a budget in seconds or steps
_MARKING_FRACTION = 0.1  # of a budget in seconds; the student could not learn from more
_LABELLED_FRACTION = 1 / 3  # of an epoch's sentences, at least: those are repeated up to that

Builder = Callable[[bases.Choice, Sentences, Training], Start[Tagging]]


def with_teachers(
    start: Start[Tagging], data: Sentences, options: Training, build: Builder
) -> Start[Tagging]:
    """Train the teachers, record their pseudo-labels, and plan the training of the student."""
    task, (plan,), began = start.task, start.plans, time.perf_counter()
    own_budget, budget_left = _parted(plan.budget)
    teachers = _trained_teachers(start, data, options, build, own_budget)
    data.untrained, epochs = teachers[0].untrained, teachers[0].epochs
    to_mark = plan.budget.seconds and plan.budget.seconds * _MARKING_FRACTION

    def mark() -> Spans:
        return ranks.on_leader(lambda: entities_in_time(teachers, data.unlabelled, to_mark))

    spans, last_spans = mark(), None
    if retraining.is_wanted(start, data):
        to_validate = teachers[0].weights()
        for teacher in teachers:
            teacher.train(on_held_out=True)
        last_spans = mark()
        retraining.return_to(task, to_validate)
    task.backbone.frozen = None  # it lacks the unlabelled texts
    seconds = ranks.on_leader(lambda: time.perf_counter() - began)
    pseudo_labels = PseudoLabels(spans=spans, seconds=seconds, epochs=epochs, last_spans=last_spans)
    if budget_left.seconds:  # marking the texts took some too
        budget_left = replace(budget_left, seconds=max(1e-3, (plan.budget.seconds or 0) - seconds))
    plan = replace(plan, budget=budget_left, checks=1)  # one check compares it with its teacher
    if start.base:  # a new model needs all of its epochs, and its rate suits its batch size
        examples = _examples(task, data, data.encoded_split(task).train, spans)
        sizes = [example.size for example in examples]
        plan = _student_plan(plan, task, sizes, options)
    decisions = replace(start.decisions, pseudo_labels=pseudo_labels)
    return start._replace(plans=[plan], decisions=decisions)


def with_pseudo_labels(job: Job, task: Tagging, data: Sentences) -> Job:
    """Let the stages learn from the pseudo-labels too. They enter no metric."""
    pseudo_labels, (main, *later) = job.decisions.pseudo_labels, job.stages
    assert pseudo_labels is not None
    (train, held_out), learned_without = data.encoded_split(task), task.learned
    examples, last_examples = _examples(task, data, train, pseudo_labels.spans), []
    if pseudo_labels.last_spans is not None:
        last_examples = _examples(task, data, train + held_out, pseudo_labels.last_spans)
        later = [stage._replace(draw=lambda _: last_examples) for stage in later]
    read = data.unlabelled[: len(pseudo_labels.spans)]
    marked = [fingerprint(item.text, PSEUDO_LABELLED) for item in read]
    task.learned = task.learned.with_own([*task.learned.own.tolist(), *marked])
    use: Json = {"read": len(marked), "used": len(marked), "reason": None}

    def return_to_base() -> None:
        retraining.return_to(task, data.untrained)
        data.untrained = {}

    def conclude(history: History) -> None:
        if history.best and not history.best_step:
            task.learned = learned_without
            use.update(used=0, reason="The tagger that learned from them did worse in validation.")
            labelled = train + held_out  # the last stage keeps its length, and reads only these
            last_examples[:] = labelled * round(len(last_examples) / len(labelled))

    distinct = {id(example): example for example in [*examples, *last_examples, *main.valid]}
    main = main._replace(
        draw=lambda _: examples,
        repeated=list(distinct.values()) if main.repeated else [],
        begin=return_to_base,
        conclude=conclude,
    )
    return replace(job, stages=[main, *later], facts=job.facts | {"unlabelled": use})


def _trained_teachers(
    start: Start[Tagging], data: Sentences, options: Training, build: Builder, budget: Budget
) -> list[Teacher]:
    """Return the teacher on the student's base, and any second one that does better than it."""
    first = Teacher(start, data, options, budget)
    second_base = bases.for_second_teacher(start.base, options)
    first.train(on_held_out=False)
    if not second_base:
        return [first]
    own_data = data.for_another_model()
    second = Teacher(build(second_base, own_data, options), own_data, options, budget)
    second.train(on_held_out=False)
    if ranks.on_leader(lambda: second.expected_mistakes() < first.expected_mistakes()):
        return [first, second]
    notify(f"The teacher on {second_base.base} did no better in validation, so it is left out.")
    return [first]


def _parted(budget: Budget) -> tuple[Budget, Budget]:
    """Return the budgets of the teacher and the student. They share time and steps."""
    if budget.seconds:
        return Budget(seconds=budget.seconds * _TEACHER_FRACTION), budget
    if budget.steps:
        steps = max(1, int(budget.steps * _TEACHER_FRACTION))
        return Budget(steps=steps), Budget(steps=max(1, budget.steps - steps))
    return budget, budget


def _student_plan(plan: Plan, task: Tagging, sizes: list[int], options: Training) -> Plan:
    """More sentences take larger batches and fewer epochs."""
    usual = fine_tuning.plan_for(task.backbone, sizes, options)
    budget = plan.budget if Budget.asked(options) else usual.budget
    return replace(plan, budget=budget, batch_size=usual.batch_size)


def _examples(
    task: Tagging, data: Sentences, labelled: list[EncodedSequence], found: Spans
) -> list[EncodedSequence]:
    """Return what one epoch reads."""
    # If a resumed run is given other texts, their checksum refuses it.
    marked = [
        _marked(task.codec.gold(item).split, [Span(*span) for span in spans])
        for item, spans in zip(data.unlabelled, found, strict=False)
    ]
    wanted = len(marked) * _LABELLED_FRACTION / (1 - _LABELLED_FRACTION)
    return labelled * max(1, round(wanted / len(labelled))) + task.encode_quietly(marked)


def _marked(item: Tagged, spans: list[Span]) -> Tagged:
    return replace(item, labels=tags_for(outermost(spans), item.offsets), spans=spans)
