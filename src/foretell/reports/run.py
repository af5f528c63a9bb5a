"""The page that a training run leaves in its folder."""

from dataclasses import asdict
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

from foretell.files.run_files import REPORT
from foretell.inference.sampling import Sampling, continuation
from foretell.reports.attention import attention_of
from foretell.reports.curves import Entry, charts
from foretell.reports.maps import Maps
from foretell.reports.pages import render
from foretell.runs import atomic
from foretell.runs.folder import Checkpoint
from foretell.tasks import spec_of
from foretell.tasks.tag.mistakes import pieces

Row = dict[str, Any]
Confusion = dict[str, dict[str, int]]  # true label, predicted label, count

_MOST_ROWS = 30  # of a table
_SPECIMEN_TOKENS = 32


def write_report(folder: Path, checkpoint: Checkpoint, log: list[Entry], specimen: str) -> None:
    """Write the report, or replace it. It shows attention over the start of `specimen`."""
    summary, transformer = dict(checkpoint.summary or {}), checkpoint.backbone.transformer
    valid, settings = summary.pop("valid", {}), summary.pop("settings", {})
    choices, validation = summary.pop("choices", {}), summary.pop("validation", None)
    weights = sum(weight.numel() for weight in transformer.parameters())
    page = render(
        "report.html",
        name=folder.resolve().name,
        title=spec_of(checkpoint.task).title,
        valid=valid,
        validation=validation,
        entity_types=_classes(valid.get("entity_types", {})),
        pieces=pieces,
        most_rows=_MOST_ROWS,
        charts=charts(log, summary.get("best_step")),
        classes=_classes(valid.get("classes", {})),
        matrix=_matrix(valid.get("classes", {}), valid.get("confusion", {})),
        confusions=_confusions(valid.get("confusion", {})),
        samples=_samples(checkpoint, weights) if checkpoint.task == "lm" else [],
        maps=_specimen_maps(checkpoint, specimen),
        settings={
            "Run": summary,
            "Choices": choices,
            "Training": settings,
            "Model": {"weights": weights, **asdict(transformer.config)},
            "Task": {"depth": checkpoint.backbone.depth, **checkpoint.task_settings},
        },
    )
    with atomic.replacing(folder, [REPORT]) as aside:
        (aside / REPORT).write_text(page, encoding="utf-8")


def _classes(classes: dict[str, Row]) -> list[Row]:
    """Return a row for each class. If the page cannot list them all, the largest come first."""
    rows = [{"label": label, **scores} for label, scores in classes.items()]
    return rows if len(rows) <= _MOST_ROWS else sorted(rows, key=lambda row: -row["support"])


def _matrix(classes: dict[str, Row], confusion: Confusion) -> dict[str, list[int]]:
    """Return each true label's count for every predicted one, unless that is too many to read."""
    labels = dict.fromkeys(chain(classes, confusion, *confusion.values()))
    if not confusion or len(labels) > _MOST_ROWS:
        return {}
    return {true: [confusion.get(true, {}).get(it, 0) for it in labels] for true in labels}


def _confusions(confusion: Confusion) -> list[Row]:
    """Return each way of being wrong, the commonest first."""
    wrong = [
        {"label": label, "predicted": predicted, "count": count}
        for label, row in confusion.items()
        for predicted, count in row.items()
        if predicted != label
    ]
    return sorted(wrong, key=itemgetter("count"), reverse=True)


def _samples(checkpoint: Checkpoint, weights: int) -> list[str]:
    """Draw with the seeds 0 and 1. A larger model draws fewer tokens, to keep this quick."""
    length = max(16, min(150, 10**9 // weights))
    parts = checkpoint.backbone.transformer, checkpoint.backbone.tokenizer
    ways = (
        Sampling(max_tokens=length, temperature=1.0, top_k=None, top_p=None, seed=seed)
        for seed in range(2)
    )
    return ["".join(continuation(*parts, "", sampling)) for sampling in ways]


def _specimen_maps(checkpoint: Checkpoint, specimen: str) -> Maps | None:
    backbone = checkpoint.backbone
    first = min(_SPECIMEN_TOKENS, backbone.template.room(backbone.transformer.config.context))
    opening = specimen[: 100 * first]
    if not opening.strip() or len(backbone.tokenizer.encode(opening)) == 0:
        return None
    attention = attention_of(backbone, opening, first=first)
    return Maps.select(attention.weights, attention.tokens)
