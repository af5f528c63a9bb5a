"""The class of model for each task. Each shows only the keywords that its task honours."""
# mypy: disable-error-code="assignment"

from foretell.api import calibrating
from foretell.api.generating import Generating
from foretell.api.keywords import narrowed
from foretell.api.model import Model
from foretell.api.scoring import Scoring
from foretell.options import Device, Precision, tasks
from foretell.options.group import PathName


class Classifier(Model):
    """Gives a text, or a pair of texts, one label or several."""

    _TASK = "classify"
    calibrate = calibrating.calibrate
    evaluate = narrowed(tasks.EvaluateClassify)(Model.evaluate)
    predict = narrowed(tasks.PredictClassify)(Model.predict)
    predict_each = narrowed(tasks.PredictClassify)(Model.predict_each)


class Regressor(Model):
    """Gives a text, or a pair of texts, a number."""

    _TASK = "regress"
    evaluate = narrowed(tasks.EvaluateRegress)(Model.evaluate)
    predict = narrowed(tasks.PredictRegress)(Model.predict)
    predict_each = narrowed(tasks.PredictRegress)(Model.predict_each)


class Tagger(Model):
    """Finds entities, or labels each word or character."""

    _TASK = "tag"
    evaluate = narrowed(tasks.EvaluateTag)(Model.evaluate)
    predict = narrowed(tasks.PredictTag)(Model.predict)
    predict_each = narrowed(tasks.PredictTag)(Model.predict_each)


class Chooser(Model):
    """Picks one of a question's options."""

    _TASK = "choose"
    evaluate = narrowed(tasks.EvaluateChoose)(Model.evaluate)
    predict = narrowed(tasks.PredictChoose)(Model.predict)
    predict_each = narrowed(tasks.PredictChoose)(Model.predict_each)


class LanguageModel(Scoring, Generating, Model):
    """Scores text and writes it. With `task`, it classifies or chooses zero-shot.

    `LanguageModel.load` also opens a run that was trained for another task on a decoder.
    """

    _TASK = "lm"


CLASSES = {it._TASK: it for it in (LanguageModel, Chooser, Classifier, Regressor, Tagger)}


def load(
    model: PathName,
    *,
    device: Device = "auto",
    precision: Precision = "fp32",
    progress: bool = False,
) -> Model:
    """Open a run folder, a Hugging Face folder or a hub name, as the class for its task.

    "bf16" and "int8" are quicker and less exact. "auto" is bf16 where the processor is quick at it.
    To tell a type checker the class, use its own `load`, such as `LanguageModel.load`.
    """
    loaded = Model.load(model, device=device, precision=precision, progress=progress)
    if loaded.task != "lm" or loaded._is_decoder:  # a published encoder has no task
        loaded.__class__ = CLASSES.get(loaded.task, Model)
    return loaded
