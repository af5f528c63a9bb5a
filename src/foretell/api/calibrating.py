"""A promised accuracy or precision: finding a model's threshold, and storing it in its folder."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from foretell.analysis.answers import require_known_names
from foretell.analysis.calibration import (
    CONFIDENCE,
    MIN_STEP,
    Traffic,
    calibrated,
    calibrated_precision,
    require_enough,
)
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.loaded import LESS_MEMORY
from foretell.api.model import Model
from foretell.changes import changed, leave_out, recorded
from foretell.data.classes import listed, renamed
from foretell.data.splits import checksum
from foretell.errors import InputError
from foretell.files.picked import was_picked
from foretell.limits import memory_remedy
from foretell.metrics.intervals import Values
from foretell.metrics.scores import Flags, Metrics
from foretell.options import Framing, Reading
from foretell.options.group import PathName
from foretell.options.tasks import EVALUATE, Calibrate, require_honoured
from foretell.predict.codec import Codec
from foretell.predict.detections import Detections, measure_of
from foretell.predict.gate import Gate, stored_gate
from foretell.predict.labels import ClassLabel, MultiLabel, answer_metrics
from foretell.predict.predictor import Predictor
from foretell.predict.tagging import TagCodec
from foretell.predict.text import TextCodec
from foretell.progress import shown, warn
from foretell.runs.description import is_run
from foretell.runs.learned import Fingerprints, row_fingerprint
from foretell.runs.settings import cascade_of


class _Sample(NamedTuple):
    """Labelled rows like the traffic, and the model's output for each."""

    rows: Sequence[Any]
    outputs: list[Values]
    keys: Fingerprints  # that copies share
    is_new: Flags


class _OneLabel:
    """A promise of accuracy, from a classifier that gives a text one label or none."""

    def __init__(self, label_type: ClassLabel, sample: _Sample, abstains: list[int]) -> None:
        outputs, wanted = np.array(sample.outputs), label_type.classes_of(sample.rows)
        right = label_type.likeliest(outputs) == wanted
        self._traffic = Traffic(label_type.logits(outputs), right, sample.keys, sample.is_new)
        self._wanted, self._abstains = wanted, abstains
        self.measure = measure_of(None)

    def calibrate(self, target: float) -> tuple[Gate, Metrics]:
        traffic, is_new = self._traffic, self._traffic.is_new
        gate, answered, bound = calibrated(traffic, target, self._abstains)
        return gate, {
            "score": "fitted" if gate.weights else "probability",
            **answer_metrics(gate, answered, traffic.right[is_new], self._wanted[is_new]),
            "accuracy_bound": bound,
        }

    def answers_at(self, gate: Gate) -> Flags:
        """Return whether each answer that the gate lets through is right."""
        return self._traffic.right[gate.scores(self._traffic.logits) >= gate.threshold]


class _SeveralAnswers:
    """A promise about entities, labels or tags, of which a text may have several."""

    def __init__(self, found: Detections, sample: _Sample) -> None:
        self._found, self._sample = found, sample
        self.measure = measure_of(found.kind)

    def calibrate(self, target: float) -> tuple[Gate, Metrics]:
        found, sample = self._found, self._sample
        gate, _, bound = calibrated_precision(found, sample.keys, sample.is_new, target)
        return gate, {
            "answers": found.kind,
            "score": "confidence" if found.kind == "entities" else "probability",
            **found.of_rows(sample.is_new).metrics(replace(gate, target=None)),
            "accuracy_bound" if found.kind == "tags" else "precision_bound": bound,
        }

    def answers_at(self, gate: Gate) -> Flags:
        return self._found.right[self._found.scores >= gate.threshold]


@takes(Calibrate)
def calibrate(model: PathName | Model, options: Calibrate) -> dict[str, Any]:
    """Find the lowest threshold at which a share `target` of the answers is right, and store it.

    `model` is a classifier, a tagger or the folder of one, and both get the threshold. Below it,
    `label` is None, and an entity or one of several labels is left out. `data` is labelled rows
    like the real traffic. Return what `foretell calibrate --json` prints.
    """
    check_data(options, options.data)
    model, reading = model if isinstance(model, Model) else Model(model), options.part(Reading)
    with shown(options.progress), memory_remedy(LESS_MEMORY), recorded() as changes:
        _require_finished_labeller(model)
        require_honoured(options, model.task, EVALUATE)
        predictor, rows = model._labelled(options.data, model.task, Framing(), reading)
        abstains = list[int]()
        codec = predictor.codec
        if isinstance(codec, TextCodec):
            require_known_names(codec, rows, reading)
            abstains = _abstaining_classes(codec.label_type.labels, reading)
        if not predictor.learned.knows_training_rows(model.task):
            _require_new_rows(model, rows, is_confirmed=options.new_rows)
        rows = _without_picks(rows)

        # In an order of their own, so that the file's order cannot change even the rounding.
        rows.sort(key=lambda row: ascii(row.content))
        keys = np.array([row_fingerprint(row, model.task) for row in rows])
        is_new = _new_rows(predictor, rows)
        different_texts = len(set(keys[is_new]))
        standing = stored_gate(model._task_settings)
        if standing is None:  # otherwise a refusal has to run the model, to test that gate
            require_enough(different_texts, options.target)
        promise = _promise(codec, _Sample(rows, predictor.outputs(rows), keys, is_new), abstains)
        try:
            require_enough(different_texts, options.target)
            gate, metrics = promise.calibrate(options.target)
        except InputError as refusal:
            raise InputError(f"{refusal}{_standing_promise(standing, promise)}") from None

        gate = replace(gate, none_label=reading.none_label, precision=model._precision_in_use)
        _store(model, gate, keys)
        if isinstance(promise, _SeveralAnswers):
            _warn_of_agreement(model, gate)
        elif gate.threshold <= (MIN_STEP if abstains else 0):
            _warn_of_no_threshold(gate)
        earlier = model._warn_of_earlier_folders()
    return {
        "target": options.target,
        "confidence": CONFIDENCE,
        "examples": int(is_new.sum()),
        "different_texts": different_texts,
        **metrics,
        **({"not_stored_in": earlier} if earlier else {}),
        **changes.as_result(),
    }


def _promise(
    codec: Codec[Any, Any], sample: _Sample, abstains: list[int]
) -> _OneLabel | _SeveralAnswers:
    if isinstance(codec, TagCodec):
        return _SeveralAnswers(codec.detections(sample.rows, sample.outputs), sample)
    label_type = cast(TextCodec, codec).label_type
    if isinstance(label_type, MultiLabel):
        # A promise only holds labels back, so the threshold from training is the lowest.
        least = round(float(label_type.threshold), 4)
        found = label_type.detections(np.array(sample.outputs), sample.rows, least)
        return _SeveralAnswers(found, sample)
    return _OneLabel(cast(ClassLabel, label_type), sample, abstains)


def _without_picks(rows: Sequence[Any]) -> list[Any]:
    """Rows that were picked as typical or as hard are easier or harder than the traffic."""
    picked = [row.record.where for row in rows if was_picked(row.record.cells)]
    if len(picked) == len(rows):
        raise InputError(
            "suggest or label picked all of these rows, so a promise would not hold on other "
            "texts. Give rows that were drawn at random, such as label's file that ends in -test."
        )
    leave_out(picked, "rows that suggest or label picked, since they are no sample of the traffic")
    return [row for row in rows if not was_picked(row.record.cells)]


def _new_rows(predictor: Predictor[Any, Any], rows: Sequence[Any]) -> Flags:
    """A text that the model read with no label is new: its label was never shown."""
    is_new = np.array([not predictor.has_learned(row, pseudo_labelled=False) for row in rows])
    if count := int((~is_new).sum()):
        message = f"Leaving out {count:,} rows that the model has learned, except as a last check."
        changed("rows_left_out", count, message)
    return is_new


def _store(model: Model, gate: Gate, keys: Fingerprints) -> None:
    """A run also keeps the `keys` of the rows, so that they count as seen."""
    settings = model._task_settings | {"calibration": asdict(gate)}
    if model._export:
        model._export.store_settings(settings)
        return
    from foretell.checkpoints.folder import save_settings  # which needs PyTorch

    run = model._checkpoint
    learned = run.learned.with_calibration(keys.tolist())
    if model._name:
        folder = Path(model._name).expanduser()
        save_settings(folder, replace(run, task_settings=settings, learned=learned))
    run.task_settings, run.learned = settings, learned


def _abstaining_classes(labels: Sequence[str], reading: Reading) -> list[int]:
    """Return the model's classes that mean no class. No others may share a name."""
    names = [renamed(reading, label) for label in labels]
    for name in set(names) - {reading.none_label}:
        if reading.rename and names.count(name) > 1:
            joined = [label for label in labels if renamed(reading, label) == name]
            raise InputError(
                f"--rename joins the model's classes {listed(joined)}, but its predictions tell "
                "them apart, so a promise would not hold for those. Leave that out, or give the "
                "classes one label in the training data and train again."
            )
    return [index for index, name in enumerate(names) if name == reading.none_label]


def _require_new_rows(model: Model, rows: Sequence[Any], *, is_confirmed: bool) -> None:
    """With no record of a model's rows, only the user can say that these are new."""
    checksums = {} if model._export else model._checkpoint.origin.checksums
    if checksum(rows) == checksums.get("training data"):
        raise InputError("The model was trained on these rows. Give others.")
    if not is_confirmed:
        raise InputError(
            "It is not known which rows this model has learned from, since it or its base is an "
            "older run or an export. A promise holds only on rows that it has not learned. If all "
            "of these are such rows, add --new-rows."
        )


def _standing_promise(gate: Gate | None, promise: _OneLabel | _SeveralAnswers) -> str:
    """Return what a refusal adds, where an earlier calibration is stored."""
    if gate is None or not gate.is_tested:
        return ""
    answers = promise.answers_at(gate)
    outcome = f"gives {len(answers):,} answers"
    if len(answers):
        outcome += f", of which {answers.mean():.1%} are right"
    return (
        f" Nothing was changed, so the earlier threshold for {promise.measure} of {gate.target} "
        f"still applies. On these rows it {outcome}."
    )


def _warn_of_agreement(model: Model, gate: Gate) -> None:
    agreement = cascade_of(model._task_settings).agreement
    if agreement is not None and gate.threshold:
        warn(
            f"The agreement of {agreement} with the teacher was not tested with this threshold, "
            "which changes some answers. So it is not promised where the threshold applies."
        )


def _warn_of_no_threshold(gate: Gate) -> None:
    exception = f" unless its likeliest class is {gate.none_label!r}" if gate.abstains else ""
    advice = "raise --target"
    if gate.none_label is None:
        advice += ", or add texts that are in no class and name their label in --none-label"
    warn(
        f"Every text will be answered{exception}, since these rows reach the target with no "
        f"threshold. That includes a text that is unlike any of them. To hold some back, {advice}."
    )


def _require_finished_labeller(model: Model) -> None:
    name = model._name or "This model"
    is_elsewhere = model._name and not is_run(Path(name).expanduser())
    if not model._export and (is_elsewhere or model._checkpoint.origin.exported):
        raise InputError(
            f"{name} is no run folder, so it cannot store a threshold. "
            "Give a run, or an ONNX export."
        )
    if model.task not in ("classify", "tag"):
        raise InputError(
            f"calibrate needs a classifier or a tagger, and {name} is neither. "
            "For choose, pick a --threshold from the table that eval prints."
        )
    if not model._export and model.summary is None:
        raise InputError(f"The training of {name} has not finished. Finish it with --resume.")
