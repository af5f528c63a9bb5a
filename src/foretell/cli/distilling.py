"""The command that makes a run smaller and quicker."""

import os
from pathlib import Path
from typing import Any

import foretell
from foretell.cli.flags import Json, flags
from foretell.cli.printing import print_training
from foretell.options.distilling import Distill


@flags(Distill)
def distill(run: str, /, *data: Path, unlabelled: Path, json: Json = False, **options: Any) -> None:
    """Train a small, quick student to answer as a run does.

    For example: `foretell distill runs/intents train.csv --unlabelled texts.txt --out runs/small`

    Args:
        run: The teacher: the folder of a classifier, regressor or tagger.
        data: Any labelled files, such as those that the teacher was trained on.
        unlabelled: Texts for the teacher to label. Any labels in this file are ignored.
    """
    kind = "cascade" if "agreement" in options else options.get("size", "small")
    name = f"{Path(run).resolve().name}-{kind}"
    options.setdefault("out", Path("runs", name))
    labelled = list(data) if len(data) > 1 else next(iter(data), None)
    model = foretell.distill(run, labelled, unlabelled=unlabelled, **options)
    if os.environ.get("RANK", "0") == "0":
        print_training(model.summary or {}, model.task, options["out"], as_json=json)
