"""The arguments of the calls that have no task to choose."""

from collections.abc import Sequence
from dataclasses import field
from typing import Literal

from foretell.options.group import Group, PathName, Source, option
from foretell.options.reading import Classes, Context, Files, Pairs, Text
from foretell.options.training import Base, DeviceOptions

Unit = Literal["line", "word", "token"]
Format = Literal["transformers", "onnx", "gguf"]
ExportPrecision = Literal["fp32", "int8"]
Precision = Literal["auto", "fp32", "bf16", "int8"]
DataSet = Literal["text8", "wikitext-2", "wikitext-103", "imdb", "shakespeare"]


class Progress(Group):
    progress: bool = option("Show notices and a bar on stderr.", False)


class Data(Progress):
    data: Source = field(kw_only=False)


class OutputFile(Group):
    out: PathName | None = option("A new .csv, .tsv, .jsonl or .json file for the results.")


class Loading(DeviceOptions, heading="Hardware"):
    precision: Precision = option("bf16 and int8 are quicker and less exact.", "fp32")
    threads: int | None = option("The most threads to compute on. By default, one a core.", least=1)


class Windows(Group, heading="Long text"):
    window: int | None = option(
        "Tokens in a window. By default the model's context, up to 1,024.", flag="--context"
    )
    stride: int | None = option("Tokens between the starts of windows. By default half a window.")


class Items(OutputFile):
    by: Unit | None = option("Also score each of these. By default words, if items are needed.")
    trailing_space: bool = option(
        "Score a word with the space after it, and not the one before (Pimentel and Meister "
        "2024; Oh and Schuler 2024).",
        False,
    )
    split_punctuation: bool = option("Score punctuation apart from the words it touches.", False)


class ScoreText(Items, Windows):
    text: str = field(kw_only=False)
    context: str = field(default="", kw_only=False)


class ScoreFile(Items, Windows, Text, Context, Files, Data):
    context: str = field(default="", kw_only=False)


class SamplingOptions(Group):
    system: str | None = option("A system message, to come before the user's.")
    stop: Sequence[str] | None = option("End before this text. There may be several.")
    max_tokens: int = option("The most tokens in a reply.", 500)
    temperature: float = option("Below 1 is safer, above 1 wilder; 0 takes the likeliest.", 1.0)
    top_k: int | None = option("Draw only from this many of the likeliest tokens.")
    top_p: float | None = option("Draw from the likeliest tokens that add up to this probability.")
    seed: int | None = option("The same seed gives the same text.")


class Generate(SamplingOptions):
    prompt: str = field(default="", kw_only=False)
    max_tokens: int = option("The most tokens to write.", 200)
    reply: bool = option("Lay the prompt out as a user's message, and give only the answer.", False)
    samples: int | None = option("How many to draw, as one batch.", least=1)


class GenerateOne(Generate):
    samples: None = None


class GenerateSeveral(Generate):
    samples: int = field()


class Review(Base, OutputFile, Pairs, Classes, Files, DeviceOptions, Progress):
    task: Literal["classify", "tag"] | None = option("What the labels are, if not found rightly.")


class Suggest(OutputFile, Pairs, Files, DeviceOptions, Progress):
    unlabelled: Source = field(kw_only=False)
    count: int = option("How many rows to pick.", 50, least=1)


class Label(Text, Files, DeviceOptions, Progress):
    out: PathName = option(
        "The .csv, .tsv, .jsonl or .json file for the labels. Rows that are drawn at random go "
        "beside it, with -test in the name.",
        "labels.csv",
    )
    classes: Source | None = option("A file of classes, or of types of entity, to start with.")
    task: Literal["classify", "tag"] = option("Give texts classes, or mark entities.", "classify")
    base: PathName | None = option("The encoder. By default, the one that train would choose.")
    port: int = option("The port, or 0 for any that is free.", 8000, least=0, most=65_535)
    seed: int = option("Another seed draws other random rows.", 0, least=0)
