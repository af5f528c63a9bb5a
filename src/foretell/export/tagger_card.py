"""The code in the card of a tagger for transformers, and the rules that it reads.

The pipeline of transformers will not do. Unless the tokenizer is WordPiece, it splits words only
at spaces, so it takes "Oslo," for a name and misses the one in "(Rome)".
"""

from importlib.resources import files
from string import Template
from typing import Any

from foretell.data.tag.entities import transitions
from foretell.data.tag.schemes import OUTSIDE, Tag, continues, parse_tag
from foretell.data.tag.words import CONLL_WORD, PATTERNS
from foretell.tasks.spec import Export
from foretell.tasks.tag.model import Tagging

RULES_FILE = "tagging.json"


def tagger_usage(model: Export) -> str:
    text = (files("foretell.export") / "templates" / "tagger_card.md").read_text("utf-8")
    return Template(text).substitute(
        rules=RULES_FILE,
        start=list(model.template.start),
        end=list(model.template.end),
        max_tokens=model.max_tokens,
    )


def rules(task: Tagging) -> dict[str, Any]:
    """Return how raw text is split, which label may follow which, and which form one entity."""
    found: dict[str, Any] = {
        "word_pattern": _word_pattern(task),
        "keeps_attached": task.codec.settings.from_spans,
    }
    if task.finds_entities:
        tags = [parse_tag(label) or Tag("I", label) for label in task.labels]
        allowed = transitions(tuple(task.labels), task.codec.settings.iob1) == 0
        found |= {
            "may_follow": allowed.astype(int).tolist(),
            "continues": [[int(continues(before, tag)) for tag in tags] for before in tags],
            "types": [None if tag == OUTSIDE else tag.type for tag in tags],
        }
    return found


def _word_pattern(task: Tagging) -> str:
    if task.codec.settings.from_spans:
        return str(PATTERNS["words"].pattern)
    return f"(?x){CONLL_WORD.pattern}" if task.finds_entities else r"\S+"
