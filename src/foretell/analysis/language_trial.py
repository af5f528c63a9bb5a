"""What a comparison keeps of a language model."""

import time
from collections.abc import Sequence

import numpy as np

from foretell.analysis.compare import Trial
from foretell.engines.torch import size_of
from foretell.files.documents import Document
from foretell.inference.scoring import Scorer
from foretell.inference.windows import Window, score_windows
from foretell.metrics.scores import Ratio
from foretell.tasks.lm.model import LanguageModelling


def language_trial(task: LanguageModelling, documents: Sequence[Document]) -> Trial:
    """Bits per byte compare across tokenizers."""
    scorer, lines, learned = Scorer(task.transformer, task.backbone.tokenizer), [], list[bool]()
    for document in documents:
        own = list(document.lines())
        lines += own
        learned += [True] * len(own) if task.has_learned(document) else map(task.has_learned, own)
    list(score_windows(task.transformer, [(0, Window(np.zeros(2, dtype=np.int64)))]))  # a warm-up
    began = time.perf_counter()
    items = [item for _, items in scorer.itemise(lines, "line") for item in items]
    seconds = time.perf_counter() - began
    bits = np.array([item.surprisal_bits for item in items])
    ratio = Ratio("bits_per_byte", bits, np.array([len(item.text.encode()) for item in items]))
    texts, complete = [item.text for item in items], task.learned.is_complete("lm")
    return Trial(ratio, texts, learned, seconds, *size_of(task), complete=complete)
