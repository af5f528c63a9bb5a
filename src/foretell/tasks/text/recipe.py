"""The steps that classify and regress share. All data is checked before any model loads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from foretell.checks import refuse
from foretell.files.columns import columns_to_remember
from foretell.files.tables import Source, name_of
from foretell.options import Reading, Training
from foretell.tasks import fine_tuning
from foretell.tasks.splits import Split, split_records
from foretell.tasks.text import ulmfit
from foretell.tasks.text.model import WholeText
from foretell.tasks.text.records import Text, read_texts, usable, with_targets
from foretell.training.job import Job

_NEW_HEAD_LR_MULTIPLE = 5


@dataclass(frozen=True)
class Files:
    """The user's texts, before it is known what their labels stand for."""

    name: str
    records: int
    train: list[Text]
    valid: list[Text] | None
    unlabelled: ulmfit.Unlabelled

    def split(
        self, targets: Callable[[list[Text]], Iterable[float]], seed: int, names: Sequence[str] = ()
    ) -> Split[Text]:
        """`targets` reads one file's labels. If it gives classes, these are their `names`."""
        train = with_targets(self.train, targets(self.train))
        valid = self.valid and with_targets(self.valid, targets(self.valid))
        classes = [names[int(text.target)] for text in train] if names else []
        return split_records(train, valid, seed, self.name, classes)


def read_files(train: Source, valid: Source | None, options: Training, reading: Reading) -> Files:
    everything = list(read_texts(train, reading, labels=True, split="train"))
    texts, held_out = usable(everything, reading, train), None
    if not texts[0].paired:
        refuse(options, ["pair_order"], "needs pairs of texts. Set --pair-column")
    if valid is not None:
        rows = read_texts(valid, reading, labels=True, paired=texts[0].paired, split="valid")
        held_out = usable(list(rows), reading, valid)
    unlabelled = ulmfit.read_unlabelled(options, reading)
    return Files(name_of(train), len(everything), texts, held_out, unlabelled)


def start(base: str | None, split: Split[Text], options: Training) -> fine_tuning.Start:
    return fine_tuning.start(base, [text.text for text in split.train], options, tokenizer="bpe")


def task_settings(
    files: Files, options: Training, reading: Reading, *, prompt: str, pair_order: str
) -> dict[str, Any]:
    """`prompt` and `pair_order` are the task's defaults."""
    usual_prompt = "" if options.base == "scratch" else prompt  # a new model has no use for a cue
    return {
        "prompt": usual_prompt if options.prompt is None else options.prompt,
        "paired": files.train[0].paired,
        "pair_order": options.pair_order or pair_order,
        "max_tokens": options.max_tokens or options.context,
        "long": options.long or "head-tail",
        "columns": columns_to_remember(reading),
    }


def job(
    task: WholeText,
    begun: fine_tuning.Start,
    files: Files,
    split: Split[Text],
    options: Training,
    *,
    new_head: bool = True,
) -> Job:
    multiple = _NEW_HEAD_LR_MULTIPLE if new_head else 1  # which has further to go than the rest
    begun = begun._replace(plan=replace(begun.plan, head_lr_multiple=multiple))
    alone = fine_tuning.job(task, begun, split, files.records, options)
    return ulmfit.with_lm_stage(alone, options.lm_epochs, split, files.unlabelled)
