"""The arguments of distill."""

from dataclasses import field
from typing import Literal

from foretell.options.calls import Progress
from foretell.options.group import Group, PathName, Source, option
from foretell.options.reading import Classes, Files, Numbers, Pairs
from foretell.options.training import Budget, Hardware, Saving

Size = Literal["tiny", "small", "medium"]


class Student(Group):
    agreement: float | None = option(
        "Find the quickest model that gives the teacher's answer on this share of texts.",
        above=0,
        below=1,
    )
    size: Size | None = option("tiny has no layers, small two, and medium six. By default small.")
    out: PathName | None = option("The folder for the student's run.")
    base: PathName | None = option("The encoder to cut it from. By default a MiniLM.")
    max_texts: int = option("The most unlabelled texts to use. More are sampled.", 50_000, least=1)
    seed: int = option("Decides the held-out texts, batch order and dropout.", 0, least=0)
    new_rows: bool = option(
        "With --agreement and a teacher that has no record of its rows: it learned none of these.",
        False,
    )


class Distill(Student, Budget, Pairs, Classes, Numbers, Files, Hardware, Saving, Progress):
    data: Source | None = field(default=None, kw_only=False)
    unlabelled: Source = field()
