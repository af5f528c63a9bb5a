"""The class of model for each task. Each shows only the keywords that its task honours."""
# mypy: disable-error-code="assignment, type-abstract"

import inspect
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from foretell.api import calibrating
from foretell.api.keywords import narrowed
from foretell.api.model import Model
from foretell.options import Device, Precision, tasks
from foretell.options.calls import Loading
from foretell.options.group import PathName
from foretell.options.wording import in_python
from foretell.predict.results import ChoiceResult, LabelResult, TagResult, ValueResult
from foretell.progress import shown

P = ParamSpec("P")
Result = TypeVar("Result")


def _giving(
    result: type[Result], kind: Callable[P, object]
) -> Callable[[Callable[..., object]], Callable[Concatenate[Model, P], Result]]:
    """As `narrowed`, for a method whose result also depends on the task."""

    def decorate(method: Callable[..., object]) -> Any:
        typed: Any = narrowed(kind)(method)
        typed.__signature__ = inspect.signature(typed).replace(return_annotation=result)
        typed.__annotations__["return"] = result
        return typed

    return decorate


class Classifier(Model):
    """Gives a text, or a pair of texts, one label or several."""

    _TASK = "classify"
    calibrate = calibrating.calibrate
    evaluate = narrowed(tasks.EvaluateClassify)(Model.evaluate)
    predict = _giving(list[LabelResult], tasks.PredictClassify)(Model.predict)
    predict_each = _giving(Iterator[LabelResult], tasks.PredictClassify)(Model.predict_each)
    predict_labels = narrowed(tasks.ArrayClassify)(Model.predict_labels)
    predict_proba = narrowed(tasks.ArrayClassify)(Model.predict_proba)


class Regressor(Model):
    """Gives a text, or a pair of texts, a number."""

    _TASK = "regress"
    evaluate = narrowed(tasks.EvaluateRegress)(Model.evaluate)
    predict = _giving(list[ValueResult], tasks.PredictRegress)(Model.predict)
    predict_each = _giving(Iterator[ValueResult], tasks.PredictRegress)(Model.predict_each)
    predict_labels = narrowed(tasks.ArrayRegress)(Model.predict_labels)


class Tagger(Model):
    """Finds entities, or labels each word or character."""

    _TASK = "tag"
    calibrate = calibrating.calibrate
    evaluate = narrowed(tasks.EvaluateTag)(Model.evaluate)
    predict = _giving(list[TagResult], tasks.PredictTag)(Model.predict)
    predict_each = _giving(Iterator[TagResult], tasks.PredictTag)(Model.predict_each)
    predict_labels = narrowed(tasks.ArrayTag)(Model.predict_labels)


class Chooser(Model):
    """Picks one of a question's options."""

    _TASK = "choose"
    evaluate = narrowed(tasks.EvaluateChoose)(Model.evaluate)
    predict = _giving(list[ChoiceResult], tasks.PredictChoose)(Model.predict)
    predict_each = _giving(Iterator[ChoiceResult], tasks.PredictChoose)(Model.predict_each)
    predict_labels = narrowed(tasks.ArrayChoose)(Model.predict_labels)
    predict_proba = narrowed(tasks.ArrayChoose)(Model.predict_proba)


def class_for(task: str) -> type[Model]:
    if task == "lm":
        from foretell.api.language_model import LanguageModel

        return LanguageModel
    return {kind._TASK: kind for kind in (Chooser, Classifier, Regressor, Tagger)}.get(task, Model)


def load(
    model: PathName,
    *,
    device: Device = "auto",
    precision: Precision = "fp32",
    threads: int | None = None,
    progress: bool = False,
) -> Model:
    """Open a run, an export, a Hugging Face folder or a hub name, as the class for its task.

    "bf16" and "int8" are quicker and less exact. "auto" is bf16 where the processor is quick at it.
    To tell a type checker the class, use its own `load`, such as `LanguageModel.load`.
    """
    with in_python(Loading, model), shown(progress):
        named = Model(model, device=device, precision=precision, threads=threads)
        has_task = named.task != "lm" or named._is_decoder  # a published encoder has none
        loaded = (class_for(named.task) if has_task else Model)._like(named)
        loaded._read()
    return loaded
