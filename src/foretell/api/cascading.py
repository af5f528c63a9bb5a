"""`distill --agreement`: training students, and keeping the quickest that can keep a promise.

Each student is a run of its own until the cascade is saved, so each can be resumed.
"""

import shutil
import zlib
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from foretell.analysis import agreement
from foretell.analysis.agreement import Found, Sample, Student
from foretell.analysis.calibration import CONFIDENCE
from foretell.api.model import Model
from foretell.api.tasks import class_for
from foretell.api.training import run_folder, trained
from foretell.changes import recorded
from foretell.checkpoints import folder as runs
from foretell.checkpoints.folder import Checkpoint
from foretell.data.splits import first_copies
from foretell.errors import InputError
from foretell.files.run_files import REPORT
from foretell.files.tables import name_of
from foretell.metrics.scores import MISTAKES
from foretell.options import Framing
from foretell.options.distilling import Distill
from foretell.predict.cascade import margins
from foretell.predict.predictor import ROWS_AT_ONCE, Predictor
from foretell.progress import is_shown, notify, shown, warn
from foretell.reports.run import write_report
from foretell.runs import atomic, origin
from foretell.runs.description import is_run, without_quotes
from foretell.runs.learned import Learned, fingerprint
from foretell.runs.schema import Json
from foretell.runs.settings import CascadeSettings
from foretell.tasks.distill import recipe, students
from foretell.tasks.distill.objective import answer_of, whole_agreement
from foretell.tasks.distill.recipe import Teacher, Texts
from foretell.tasks.distill.traffic import Traffic, kept_to_test, read_traffic
from foretell.training.dropped_threshold import dropped_threshold, stored_settings

_UNFINISHED = ".students"  # the folder of their runs, inside the cascade's


def cascade(model: Model, teacher: Callable[[], Teacher], flags: Json, options: Distill) -> Model:
    """`teacher` reads the `model` and any labelled rows, once the folder proves to be free."""
    with shown(options.progress), run_folder(options) as out, atomic.claimed(out):
        work = out / _UNFINISHED
        _check_destination(out, options)
        with model._unquantised() as checkpoint, recorded() as changes:
            search = _Search(teacher(), checkpoint, flags, options)
            if options.resume and is_run(out) and not work.exists():
                return _finished(out, search.origin, options)
            if options.overwrite:
                shutil.rmtree(work, ignore_errors=True)
            with shown(is_shown(), omitting=str(work)):
                found = search.run(work)
            result = search.assembled(found)
        run, replaced = result._checkpoint, stored_settings(out) if is_run(out) else {}
        run.summary = search.summary(result, found) | changes.as_result()
        if found.students:
            run.summary |= dropped_threshold(run.task, teacher=checkpoint.task_settings)
        if not run.task_settings.get("calibration") and "dropped_threshold" not in run.summary:
            run.summary |= dropped_threshold(run.task, overwritten_run=replaced)
        runs.save(out, run, result._log)
        shutil.rmtree(work, ignore_errors=True)
        if options.out is not None:
            write_report(out, run, result._log, "")
            result._name = str(options.out)
            notify(f"The run is in {out}, and its report is {out / REPORT}.")
    del run.summary["valid"]["mistakes"][MISTAKES:]
    return result


class _Search:
    def __init__(
        self, teacher: Teacher, checkpoint: Checkpoint, flags: Json, options: Distill
    ) -> None:
        assert options.agreement is not None
        self._teacher, self._checkpoint, self._options = teacher, checkpoint, options
        self._target, self._flags = options.agreement, flags
        self._trained: dict[str, Model] = {}
        rows, name = recipe.unlabelled_rows(teacher, options), name_of(options.unlabelled)
        self._traffic = traffic = read_traffic(rows, name, options.max_texts, options.seed)
        self._texts, self._sample = _split(traffic, teacher, self._target, options)
        checksums = recipe.checksums(teacher, traffic.items)
        checksums["unlabelled text"] = zlib.crc32(traffic.rows.data, checksums["unlabelled text"])
        self.origin = {"flags": flags, "checksums": checksums}

    def run(self, work: Path) -> Found:
        """Train the cheapest student first, and no other if that one will do alone."""
        teacher, options, scored = self._teacher, self._options, list[Student]()
        base = recipe.student_base([item.text for item in self._texts.items], options)
        costs = {
            size: cost
            for size, cost in students.costs(teacher.model, base.stored.config).items()
            if cost <= agreement.WORTHWHILE and options.size in (None, size)
        }
        time = f"{options.seconds / len(costs):f}s" if options.seconds and costs else None
        for size, cost in costs.items():
            own = replace(options, size=size, time=time, out=work / size, progress=False)
            own = replace(own, resume=True, overwrite=False)
            notify(f"Trying a {size} student.")
            job = partial(recipe.prepare, teacher, self._texts, own)
            student = trained(teacher.model.name, job, self._flags | {"--size": size}, own)
            self._trained[size] = student
            scored.append(Student(size, cost, *self._scores(student)))
            if agreement.is_enough(scored[-1], self._sample, self._target):
                break
        found = agreement.quickest(scored, self._sample, self._target)
        if not found.students:
            advice = "Lower --agreement, or add unlabelled text." if scored else "It is that small."
            warn(
                f"Nothing is quicker than the teacher at an agreement of {self._target}, so the "
                f"result is the teacher alone. {advice}"
            )
        return found

    def _scores(self, student: Model) -> tuple[Any, Any]:
        """Return its margin for each text, and whether its answer is the teacher's."""
        predictor, items, own, agrees = _predictor(student), self._traffic.items, [], []
        self._teacher.outputs(items)  # all at once, under one progress bar
        for start in range(0, len(items), ROWS_AT_ONCE):
            chunk = items[start : start + ROWS_AT_ONCE]
            routing = predictor.routed(predictor.codec.inputs(chunk))
            own.append(margins(predictor.codec, routing.first, routing.outputs))
            pairs = zip(routing.answers().results(), self._teacher.answers(chunk), strict=True)
            agrees += [answer_of(ours) == theirs for ours, theirs in pairs]
        return np.concatenate(own), np.array(agrees)

    def assembled(self, found: Found) -> Model:
        """Return the stages as one model, which has learned whatever any of them has."""
        models = [self._trained[student.name] for student in found.students]
        stages = [model._checkpoint for model in models]
        learned = (stages or [self._checkpoint])[0].learned  # all students learn the same texts
        if found.has_teacher:
            stages.append(deepcopy(self._checkpoint))
        *earlier, last = stages
        settings = CascadeSettings(
            margins=found.margins,
            agreement=self._target,
            passed_on=found.reached[-1] if earlier else 0.0,
            texts=len(np.unique(self._sample.keys[self._sample.tests])),
        )
        own: Json = {"cascade": origin.as_stored(msgspec.to_builtins(settings))}
        if models and "calibration" in last.task_settings:  # it fits the teacher's scores alone
            own["calibration"] = None
        run = replace(
            last,
            task_settings=last.task_settings | own,
            origin=replace(last.origin, cascade=self.origin),
            learned=learned,
            students=[
                replace(stage, summary=without_quotes(stage.summary), learned=Learned())
                for stage in earlier
            ],
        )
        result = class_for(run.task)(run, device=self._options.device)
        result._log = models[0]._log if models else []
        return result

    def summary(self, result: Model, found: Found) -> Json:
        """The metrics are the whole cascade's. Its first student gives the details of training."""
        teacher, predictor = self._teacher, _predictor(result)
        tested = np.flatnonzero(self._sample.tests)
        tested = tested[first_copies(self._sample.keys[tested].tolist())]
        items = [self._traffic.items[index] for index in tested]
        ours = predictor.answers(predictor.codec.inputs(items)).results()
        theirs = teacher.answers(items) if found.students else list(map(answer_of, ours))
        summaries = {size: model.summary or {} for size, model in self._trained.items()}
        names = [student.name for student in found.students]
        megabytes = sum(summaries[name]["student"]["megabytes"] for name in names)
        if found.has_teacher:
            megabytes += teacher.megabytes
        fractions = -np.diff([*found.reached, 0])
        return {
            "cascade": {
                "agreement": self._target,
                "confidence": CONFIDENCE,
                "stages": dict(zip([*names, "teacher"], fractions.tolist(), strict=False)),
                "passed_on": predictor.cascade.passed_on,
                "students_tried": {
                    size: own["valid"]["agreement"] for size, own in summaries.items()
                },
            },
            "examples": len(self._texts.kept) + len(teacher.labelled),
            "labelled": len(teacher.labelled),
            "steps": sum(own["steps"] for own in summaries.values()),
            "seconds": sum(own["seconds"] for own in summaries.values()),
            "teacher": teacher.costs(items),
            "student": {
                "megabytes": megabytes,
                "texts_per_second": recipe.speed(predictor, items),
            },
            "valid": whole_agreement(items, theirs, ours),
            "validation": (
                f"Measured on {len(items):,} held-out texts, which also chose what is passed on. "
                "The promise allows for that."
            ),
            "valid_of": {"weights": "saved", "rows": "held_out"},
            "settings": (summaries[names[0]] if names else self._checkpoint.summary or {})[
                "settings"
            ],
        }


def _split(
    traffic: Traffic, teacher: Teacher, target: float, options: Distill
) -> tuple[Texts, Sample]:
    """Return what the students get, and the part that each text plays in the search."""
    labelled = {fingerprint(item.text) for item in teacher.labelled}
    learned = recipe.inherited(teacher.model, options)
    if not (options.new_rows or learned.knows_training_rows(teacher.model.name)):
        raise InputError(
            "It is not known which rows the teacher or --base has learned from, since one of them "
            "comes from an older run or an export. An agreement can be tested only on other rows. "
            "If --unlabelled has none of those, add --new-rows."
        )
    has_learned = replace(teacher.model.predictor(), learned=learned).has_learned
    tests = kept_to_test(
        traffic,
        lambda item: has_learned(item) or fingerprint(item.text) in labelled,
        target,
        agreement.texts_needed(target),
        options.seed,
    )
    keys = traffic.keys.tolist()
    places = [
        index for index in first_copies(keys) if not tests[index] and keys[index] not in labelled
    ]
    texts = recipe.split([traffic.items[index] for index in places], teacher.model.name, options)
    chooses = np.isin(traffic.keys, [keys[places[index]] for index in texts.held])
    notify(f"Keeping {int(tests.sum()):,} other texts to test the agreement.")
    lengths = np.array([len(item.text) for item in traffic.items])
    return texts, Sample(traffic.rows, traffic.keys, chooses, tests, lengths)


def _predictor(model: Model) -> Predictor[Any, Any]:
    return model._predictor(model.task, Framing())


def _check_destination(out: Path, options: Distill) -> None:
    may_replace = options.overwrite or options.resume
    runs.check_destination(out, replace=may_replace)
    if any(map(is_run, (out / _UNFINISHED).glob("*"))) and not may_replace:
        raise InputError(
            f"{out} holds an unfinished cascade. Choose another --out, or --resume, or --overwrite."
        )


def _finished(out: Path, now: Json, options: Distill) -> Model:
    model = Model(out, device=options.device)
    before = model._checkpoint.origin.cascade or {"flags": {}, "checksums": {}}
    origin.refuse_to_resume(out, origin.changed_flags(before["flags"], now["flags"]))
    origin.refuse_to_resume(out, origin.changed_data(before["checksums"], now["checksums"]))
    notify(f"The run in {out} has already finished.")
    if not (out / REPORT).exists():
        write_report(out, model._checkpoint, model._log, "")
    return class_for(model.task)._like(model)
