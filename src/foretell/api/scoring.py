"""The probability that a model gives to text."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby

from foretell.api.data import check_data
from foretell.api.keywords import takes
from foretell.api.loaded import LESS_MEMORY, Loaded
from foretell.changes import recorded
from foretell.errors import InputError
from foretell.files.documents import Document
from foretell.files.output import beside, rows_saved_to
from foretell.inference.scoring import Score, Scorer
from foretell.limits import memory_remedy
from foretell.options import Reading
from foretell.options.calls import Items, ScoreFile, ScoreText
from foretell.progress import shown


class Scoring(Loaded):
    @takes(ScoreText)
    def score(self, options: ScoreText) -> Score:
        """Return the log-probability of `text` after `context`, and `by` line, word or token."""
        if not isinstance(options.text, str):
            raise InputError("score takes one string. For several texts or a file, use score_file.")
        return self._score(options)

    @takes(ScoreFile)
    def score_file(self, options: ScoreFile) -> Score:
        """As `score`, for a file, a folder or a table. Each file or row is scored on its own.

        With `context_column`, each row's text follows `context` and then the row's own context.
        """
        check_data(options, options.data)
        with shown(options.progress):
            return self._score(options)

    def _score(self, options: ScoreText | ScoreFile) -> Score:
        by = options.by or "word"
        if options.split_punctuation and by != "word":
            raise InputError(f"--split-punctuation needs --by word, not {by}. Leave one out.")
        with rows_saved_to(options.out) as add, memory_remedy(LESS_MEMORY), recorded() as changes:
            model = self._language_model()
            scorer = Scorer(
                model.transformer,
                model.backbone.tokenizer,
                context=options.context,
                window=options.window,
                stride=options.stride,
            )
            documents: Iterable[Document]
            if isinstance(options, ScoreFile):
                documents = model.documents(options.data, options.part(Reading), by == "line")
            else:
                whole = Document(options.text)
                documents = list(whole.lines()) if by == "line" else [whole]
            if options.part(Items).given():
                itemised = scorer.itemise(
                    documents,
                    by,
                    trailing_space=options.trailing_space,
                    split_punctuation=options.split_punctuation,
                )
                # Items are counted within a table's row, and straight through plain text.
                for _, group in groupby(itemised, key=lambda pair: id(pair[0].cells)):
                    placed = ((doc.cells or {}, item) for doc, items in group for item in items)
                    for index, (cells, item) in enumerate(placed):
                        add(beside(cells, item.as_columns(index)))
            else:
                scorer.add(documents)
        return replace(scorer.score, data_changes=changes.as_result()["data_changes"])
