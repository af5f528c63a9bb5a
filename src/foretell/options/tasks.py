"""What each task honours in train, evaluate and predict. An `Any…` class has every task's."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, get_args

from foretell.checks import check_choice
from foretell.errors import InputError
from foretell.options import reading as read
from foretell.options import training as train
from foretell.options.calls import Data, Loading, OutputFile, Progress, Windows
from foretell.options.group import Group, PathName, Source, choices_of, flag_of, option

Task = Literal["lm", "choose", "classify", "regress", "tag"]
TITLES = {
    "lm": "A language model",
    "choose": "A multiple-choice model",
    "classify": "A classifier",
    "regress": "A regression model",
    "tag": "A tagger",
}
WITH_CLASSES = "classify", "tag"  # so a dataset's numbered classes stand for their names


class Run(Data):
    data: Source = field(default=(), kw_only=False)  # none is needed with --classes
    out: PathName | None = option("The folder for the run.")
    valid: Source | None = option("The validation data. Without it, some of the data is held out.")


class ZeroShot(Group):
    task: Task | None = option("With choose or classify, a language model answers zero-shot.")


class Evaluate(Data, ZeroShot):
    group_by: str | None = option("Also give the metrics for each value of this column.")
    report: PathName | None = option("A new .html file for a page with pictures and the mistakes.")


class Threshold(Group):
    threshold: float | None = option(
        "Give no label that is less probable. It sets aside what calibrate stored.", least=0, most=1
    )


class TopK(Group):
    top_k: int | None = option("Give the probabilities of only so many likeliest classes.", least=1)


class Explain(Group):
    explain: bool = option("Say how much each word moved the prediction.", False)


# fmt: off
class Start(Run, train.Base, train.Budget): ...
class Rest(train.Engine, read.Files): ...
class TextTuning(train.Head, train.Direction, train.Ulmfit, Rest): ...
class TrainLm(Start, train.Lines, read.Text, Rest): ...
class TrainChoose(Start, read.Questions, read.Answers, train.Head, train.Gpt1, Rest): ...
class TrainClassify(Start, train.Balance, read.Pairs, read.Classes, read.Features,
                    train.Framing, TextTuning): ...
class TrainRegress(Start, read.Pairs, read.Numbers, read.Features, train.Prompting, TextTuning): ...
class TrainTag(Start, read.Text, read.MissingLabels, train.Head, train.Direction,
               train.Pieces, train.Unlabelled, Rest): ...
class AnyTrain(Run, train.Training, read.Layout, read.Features): ...

class EvaluateLm(Evaluate, Windows, read.Text, read.Files): ...
class EvaluateChoose(Evaluate, read.Questions, read.Answers, read.Files): ...
class ClassRows(read.Pairs, read.Classes, read.Decimals, read.Matching, read.Files): ...
class EvaluateClassify(Evaluate, Threshold, ClassRows, train.Framing): ...
class EvaluateRegress(Evaluate, read.Pairs, read.Numbers, train.Prompting, read.Files): ...
class EvaluateTag(Evaluate, Threshold, read.Text, read.MissingLabels, read.Files): ...
class AnyEvaluate(Evaluate, Threshold, read.Scoring, train.Framing, Windows): ...
class Compare(ZeroShot, read.Scoring, train.Framing, Loading, Progress):
    report: PathName | None = option("A new .html file for a page on what got better and worse.")

class Predict(Data, OutputFile, ZeroShot): ...
class PredictChoose(Predict, Threshold, read.Questions, read.Files): ...
class PredictClassify(Predict, Threshold, TopK, Explain, read.Pairs, train.Framing,
                      read.Decimals, read.Files): ...
class PredictRegress(Predict, Explain, read.Pairs, train.Prompting, read.Decimals, read.Files): ...
class PredictTag(Predict, Threshold, read.Text, read.Files): ...
class AnyPredict(PredictClassify, read.Questions): ...

class ArrayChoose(Data, Threshold, read.Questions, read.Files): ...
class ArrayClassify(Data, Threshold, read.Pairs, train.Framing, read.Decimals, read.Files): ...
class ArrayRegress(Data, read.Pairs, train.Prompting, read.Decimals, read.Files): ...
class ArrayTag(Data, Threshold, read.Text, read.Files): ...
class AnyArray(ArrayClassify, ZeroShot, read.Questions): ...

ByTask = Mapping[str, type[Group]]
TRAIN: ByTask = {"lm": TrainLm, "choose": TrainChoose, "classify": TrainClassify,
                 "regress": TrainRegress, "tag": TrainTag}
EVALUATE: ByTask = {"lm": EvaluateLm, "choose": EvaluateChoose, "classify": EvaluateClassify,
                    "regress": EvaluateRegress, "tag": EvaluateTag}
PREDICT: ByTask = {"choose": PredictChoose, "classify": PredictClassify,
                   "regress": PredictRegress, "tag": PredictTag}
# fmt: on


class Calibrate(Data, ClassRows):
    target: float = option("The accuracy, or the precision, to promise.", 0.95, above=0, below=1)
    new_rows: bool = option(
        "Your word that the model has not learned from these rows, where it keeps no record.", False
    )


def require_honoured(options: Group, task: str, kinds: ByTask) -> None:
    """Refuse an option, or a value of one, that only other tasks have."""
    check_choice("The task", task, Task)
    for name, value in options.given().items():
        having = {
            other: kind.options[name] for other, kind in kinds.items() if name in kind.options
        }
        choices = {other: get_args(choices_of(field)) for other, field in having.items()}
        takers = [other for other in having if not choices[other] or value in choices[other]]
        if having and task not in takers:
            given = flag_of(options.options[name]) + (f" {value}" if task in having else "")
            raise InputError(
                f"{given} applies only to {', '.join(takers)}, not to {task}. Leave it out."
            )
