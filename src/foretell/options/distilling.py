"""The arguments of distill."""

from dataclasses import field
from typing import Literal

from foretell.options.calls import Progress
from foretell.options.group import Group, PathName, Source, option
from foretell.options.reading import Classes, Files, Numbers, Pairs
from foretell.options.training import Budget, Hardware, Saving


class Student(Group):
    size: Literal["small", "tiny"] = option("small has two layers, and tiny has none.", "small")
    out: PathName | None = option("The folder for the student's run.")
    base: PathName | None = option("The encoder to cut it from. By default a MiniLM.")
    max_texts: int = option("The most unlabelled texts to use. More are sampled.", 50_000, least=1)
    seed: int = option("Decides the held-out texts, batch order and dropout.", 0, least=0)


class Distill(Student, Budget, Pairs, Classes, Numbers, Files, Hardware, Saving, Progress):
    data: Source | None = field(default=None, kw_only=False)
    unlabelled: Source = field()
