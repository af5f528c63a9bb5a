"""A promised accuracy: finding a classifier's threshold, and storing it in its folder."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from foretell.analysis.answers import require_known_names
from foretell.analysis.calibration import (
    CONFIDENCE,
    LEAST_STEP,
    Traffic,
    calibrated,
    require_enough,
)
from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.loaded import LESS_MEMORY
from foretell.api.model import Model
from foretell.changes import changed, leave_out, recorded
from foretell.data.classes import listed, renamed
from foretell.data.splits import checksum
from foretell.data.text.records import Text
from foretell.errors import InputError
from foretell.files.picked import was_picked
from foretell.limits import memory_remedy
from foretell.metrics.scores import Flags
from foretell.options import Framing, Reading
from foretell.options.group import PathName
from foretell.options.tasks import Calibrate
from foretell.predict.gate import Gate
from foretell.predict.labels import ClassLabel, answer_metrics
from foretell.predict.predictor import Predictor
from foretell.predict.text import Parts, TextCodec
from foretell.progress import shown, warn
from foretell.runs.description import is_run
from foretell.runs.learned import Fingerprints, fingerprint


@takes(Calibrate)
def calibrate(model: PathName | Model, options: Calibrate) -> dict[str, Any]:
    """Find the lowest threshold at which a share `target` of the answers is right, and store it.

    `model` is a classifier or its folder, and both get the threshold. Below it, `label` is None.
    `data` is labelled rows like the real traffic. Return what `foretell calibrate --json` prints.
    """
    check_data(options, options.data)
    model, reading = model if isinstance(model, Model) else Model(model), options.part(Reading)
    with shown(options.progress), memory_remedy(LESS_MEMORY), recorded() as changes:
        _require_finished_classifier(model)
        predictor, rows = model._labelled(options.data, "classify", Framing(), reading)
        codec = cast(TextCodec, predictor.codec)
        target = cast(ClassLabel, codec.label_type)
        require_known_names(codec, rows, reading)
        abstains = _abstaining_classes(target.labels, reading)
        if not predictor.learned.knows_training_rows("classify"):
            _require_word(model, rows, has_word=options.new_rows)
        rows = _without_picks(rows)

        # In an order of their own, so that the file's order cannot change even the rounding.
        rows.sort(key=lambda row: (row.parts, row.target))
        keys = np.array([fingerprint(row.text, "classify") for row in rows])
        is_new = _new_rows(predictor, rows)
        different_texts = len(set(keys[is_new]))
        if target.gate is None:  # otherwise a refusal has to run the model, to test that gate
            require_enough(different_texts, options.target)
        outputs, wanted = np.array(predictor.outputs(rows)), target.classes_of(rows)
        traffic = Traffic(target.logits(outputs), target.likeliest(outputs) == wanted, keys, is_new)
        try:
            require_enough(different_texts, options.target)
            gate, answered, bound = calibrated(traffic, options.target, abstains)
        except InputError as refusal:
            raise InputError(f"{refusal}{_standing_promise(target.gate, traffic)}") from None

        gate = replace(gate, none_label=reading.none_label)
        _store(model, gate, keys)
        if gate.threshold <= (LEAST_STEP if abstains else 0):
            _warn_of_no_threshold(gate)
        earlier = model._warn_of_earlier_folders()
    wanted = wanted[is_new]
    return {
        "target": options.target,
        "confidence": CONFIDENCE,
        "score": "fitted" if gate.weights else "probability",
        "examples": len(wanted),
        "different_texts": different_texts,
        **answer_metrics(gate, answered, traffic.right[is_new], wanted),
        "accuracy_bound": bound,
        **({"not_stored_in": earlier} if earlier else {}),
        **changes.as_result(),
    }


def _without_picks(rows: Sequence[Text]) -> list[Text]:
    """Rows that were picked as typical or as hard are easier or harder than the traffic."""
    picked = [row.record.where for row in rows if was_picked(row.record.cells)]
    if len(picked) == len(rows):
        raise InputError(
            "suggest or label picked all of these rows, so a promise would not hold on other "
            "texts. Give rows that were drawn at random, such as label's file that ends in -test."
        )
    leave_out(picked, "rows that suggest or label picked, since they are no sample of the traffic")
    return [row for row in rows if not was_picked(row.record.cells)]


def _new_rows(predictor: Predictor[Text, Parts], rows: Sequence[Text]) -> Flags:
    """A text that the model read with no label is new: its label was never shown."""
    is_new = np.array([not predictor.has_learned(row, guessed=False) for row in rows])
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
    for name in set(names) - {reading.none_label} if reading.rename else ():
        if names.count(name) > 1:
            joined = [label for label in labels if renamed(reading, label) == name]
            raise InputError(
                f"--rename joins the model's classes {listed(joined)}, but its predictions tell "
                "them apart, so a promise would not hold for those. Leave that out, or give the "
                "classes one label in the training data and train again."
            )
    return [at for at, name in enumerate(names) if name == reading.none_label]


def _require_word(model: Model, rows: Sequence[Text], *, has_word: bool) -> None:
    """With no record of a model's rows, only the user can say that these are new."""
    checksums = {} if model._export else model._checkpoint.origin.checksums
    if checksum(rows) == checksums.get("training data"):
        raise InputError("The model was trained on these rows. Give others.")
    if not has_word:
        raise InputError(
            "It is not known which rows this model has learned from, since it or its base is an "
            "older run or an export. A promise holds only on rows that it has not learned. If all "
            "of these are such rows, add --new-rows."
        )


def _standing_promise(gate: Gate | None, traffic: Traffic) -> str:
    """Return what a refusal adds, where an earlier calibration is stored."""
    if gate is None:
        return ""
    answers = traffic.right[gate.scores(traffic.logits) >= gate.threshold]
    outcome = f"gives {len(answers):,} answers"
    if len(answers):
        outcome += f", of which {answers.mean():.1%} are right"
    return (
        f" Nothing was changed, so the earlier threshold for an accuracy of {gate.target} still "
        f"applies. On these {len(traffic.right):,} rows it {outcome}."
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


def _require_finished_classifier(model: Model) -> None:
    name = model._name or "This model"
    is_elsewhere = model._name and not is_run(Path(name).expanduser())
    if not model._export and (is_elsewhere or model._checkpoint.origin.exported):
        raise InputError(
            f"{name} is no run folder, so it cannot store a threshold. "
            "Give a run, or an ONNX export."
        )
    if model.task != "classify" or model._task_settings.get("multi_label"):
        raise InputError(
            f"calibrate needs a classifier that gives each text one label, and {name} is not one. "
            "For several labels, choose or tag, pick a --threshold from the table that eval prints."
        )
    if not model._export and model.summary is None:
        raise InputError(f"The training of {name} has not finished. Finish it with --resume.")
