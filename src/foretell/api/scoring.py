"""The probability that a model gives to text."""

from dataclasses import fields
from itertools import groupby
from typing import Any

from foretell.api.loaded import LESS_MEMORY, Loaded, PathName
from foretell.checks import check_choice, options_from, refuse_unused
from foretell.errors import InputError
from foretell.files.documents import Document, Documents
from foretell.files.output import beside, rows_saved_to
from foretell.files.tables import Source
from foretell.files.unused import FORMAT_OPTIONS, warn_of_format_options
from foretell.inference.scoring import Score, Scorer
from foretell.nn.memory import memory_remedy
from foretell.options import Reading, Unit
from foretell.progress import shown

_FOR_SCORING = "text_column", "context_column", *FORMAT_OPTIONS


class Scoring(Loaded):
    def score(
        self,
        text: str,
        context: str = "",
        *,
        by: Unit | None = None,
        window: int | None = None,
        stride: int | None = None,
        out: PathName | None = None,
        trailing_space: bool = False,
        split_punctuation: bool = False,
    ) -> Score:
        """Return the log-probability of `text` after `context`, and `by` line, word or token.

        Long text is read in windows of `window` tokens that start `stride` apart. `out` names a
        new .csv, .tsv, .jsonl or .json file for the items. With `trailing_space`, a word is scored
        with the space after it and not the one before. With `split_punctuation`, punctuation is
        an item of its own. Each of these three implies `by="word"` unless `by` is given.
        """
        if not isinstance(text, str):
            raise InputError("score takes one string. For several texts or a file, use score_file.")
        documents = list(Document(text).lines()) if by == "line" else [Document(text)]
        scorer = Scorer(*self._decoder(), context=context, window=window, stride=stride)
        return _score(scorer, documents, by, out, trailing_space, split_punctuation)

    def score_file(
        self,
        data: Source,
        context: str = "",
        *,
        by: Unit | None = None,
        window: int | None = None,
        stride: int | None = None,
        out: PathName | None = None,
        trailing_space: bool = False,
        split_punctuation: bool = False,
        progress: bool = False,
        **reading: Any,
    ) -> Score:
        """As `score`, for a file, a folder or a table. Each file or row is scored on its own.

        With `context_column`, each row's text follows `context` and then the row's own context.
        """
        options = options_from(Reading, reading)
        with shown(progress):
            others = (field.name for field in fields(Reading) if field.name not in _FOR_SCORING)
            refuse_unused(options, others, "score reads only a text and its context")
            warn_of_format_options(options, data)
            documents = self._language_model().documents(data, options, by == "line")
            scorer = Scorer(*self._decoder(), context=context, window=window, stride=stride)
            return _score(scorer, documents, by, out, trailing_space, split_punctuation)


@memory_remedy(LESS_MEMORY)
def _score(
    scorer: Scorer,
    documents: Documents | list[Document],
    by: Unit | None,
    out: PathName | None,
    trailing_space: bool,
    split_punctuation: bool,
) -> Score:
    if by is None and out is None and not (trailing_space or split_punctuation):
        scorer.add(documents)
        return scorer.score
    check_choice("--by", by or "word", Unit)
    if split_punctuation and by not in (None, "word"):
        raise InputError(f"--split-punctuation needs --by word, not {by}. Leave one of them out.")
    with rows_saved_to(out) as add_row:
        itemised = scorer.itemise(
            documents,
            by or "word",
            trailing_space=trailing_space,
            split_punctuation=split_punctuation,
        )
        # Items are counted within a table's row, and straight through plain text.
        for _, group in groupby(itemised, key=lambda pair: id(pair[0].cells)):
            placed = ((document.cells or {}, item) for document, items in group for item in items)
            for index, (cells, item) in enumerate(placed):
                add_row(beside(cells, item.as_columns(index)))
    return scorer.score
