"""The commands that fetch data and train on it."""

import os
from pathlib import Path
from typing import Any

from cyclopts import App, CycloptsError, UnknownOptionError

import foretell
from foretell.cli.flags import Json, flags
from foretell.cli.printing import print_text, print_training
from foretell.cli.short_help import HelpAll, print_full_help, showing_only
from foretell.options.calls import DataSet
from foretell.options.group import flag_of
from foretell.options.tasks import TRAIN

train = App(name="train", help="Train a model for a task: fine-tune one, or start from scratch.")

# What --help shows: these for every task, and a few more for each.
_USUAL_FLAGS = "--out --valid --base --time --epochs --lr --resume --json --help-all"
_USUAL_FLAGS_OF = {
    "classify": "--text-column --label-column --feature-column --classes --unlabelled",
    "regress": "--text-column --label-column --feature-column --pair-column",
    "tag": "--batch-size --text-column --label-column --unlabelled",
    "choose": "--batch-size --context-column --choice-column --label-column",
    "lm": "--batch-size --text-column --lines --lora",
}


def _add(task: Any, summary: str, example: str) -> None:
    @flags(TRAIN[task])
    def command(
        data: list[Path] | None = None,
        /,
        *,
        help_all: HelpAll = False,
        json: Json = False,
        **options: Any,
    ) -> None:
        if help_all:
            return print_full_help(f"foretell train {task}", command)
        name = data[0].resolve().name.partition(".")[0] if data else ""
        options.setdefault("out", Path("runs", name or task))
        model = foretell.train(task, data or (), **options)
        if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
            print_training(model.summary or {}, task, options["out"], as_json=json)

    command.__doc__ = f"""{summary}

    For example: `foretell train {task} {example}`

    Args:
        data: Files or folders. Without --out, the run goes to runs/ under the first one's name.
    """
    usual = f"{_USUAL_FLAGS} {_USUAL_FLAGS_OF[task]}".split()
    train.command(command, name=task, help_formatter=showing_only(usual))


_add("classify", "Learn labels, from a table or class folders.", "reviews.csv --out runs/reviews")
_add("regress", "Learn a number for a text or a pair of texts.", "ratings.csv --label-column stars")
_add("tag", "Learn entities or tags, from spans or CoNLL columns.", "train.conll --valid dev.conll")
_add("choose", "Learn to pick one of a question's options.", "questions.jsonl --time 10m")
_add("lm", "Learn to write or reply; from scratch, unless --base is given.", "book.txt --time 10m")


def explain_foreign_flag(error: CycloptsError) -> str | None:
    """Name the tasks that have a flag, where the parser would offer one that is spelt alike."""
    command, task = [*(error.command_chain or ()), None, None][:2]
    if isinstance(error, UnknownOptionError) and command == "train" and task in TRAIN:
        flag = (error.token.keyword or error.token.value).partition("=")[0]
        tasks = [name for name in TRAIN if flag in map(flag_of, TRAIN[name].options.values())]
        if tasks:
            return (
                f"Unknown option: {flag} applies only to {', '.join(tasks)}, not to {task}. "
                "Leave it out."
            )
    return None


def public_data(name: DataSet, /, *, out: Path | None = None) -> None:
    """Download a public data set, and print the files that it gives.

    Args:
        out: The folder for them. By default data/NAME.
    """
    for path in foretell.download(name, out=out):
        print_text(str(path))
