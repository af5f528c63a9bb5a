"""The page that a training run leaves in its folder."""

from dataclasses import asdict
from pathlib import Path

from foretell.checkpoints.folder import Checkpoint
from foretell.files.run_files import REPORT
from foretell.inference.sampling import Sampling, continuation
from foretell.options.tasks import TITLES
from foretell.reports.attention import attention_in
from foretell.reports.curves import Entry, charts
from foretell.reports.maps import Maps
from foretell.reports.pages import render
from foretell.reports.purpose import purpose
from foretell.reports.results import results
from foretell.runs import atomic

_SAMPLE_TOKENS = 32


def write_report(folder: Path, checkpoint: Checkpoint, log: list[Entry], sample_text: str) -> None:
    """Write the report, or replace it. It shows attention over the start of `sample_text`."""
    summary, transformer = dict(checkpoint.summary or {}), checkpoint.backbone.transformer
    valid, settings = summary.pop("valid", {}), summary.pop("settings", {})
    choices, validation = summary.pop("choices", {}), summary.pop("validation", None)
    valid_of, changes = summary.pop("valid_of", {}), summary.pop("data_changes", {})
    contributions = summary.pop("contributions", [])
    weights = sum(weight.numel() for weight in transformer.parameters())
    does = purpose(checkpoint.task, checkpoint.task_settings)
    page = render(
        "report.html",
        name=folder.resolve().name,
        title=TITLES[checkpoint.task],
        purpose=does,
        stored_calibration=checkpoint.task_settings.get("calibration"),
        **results(valid | {"data_changes": changes}, valid_of.get("weights")),
        run=summary,
        contributions=contributions,
        validation=validation,
        valid_rows=valid_of.get("rows"),
        charts=charts(log, summary.get("best_step")),
        samples=_samples(checkpoint, weights) if does.kind == "lm" else [],
        maps=_sample_maps(checkpoint, sample_text),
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


def _samples(checkpoint: Checkpoint, weights: int) -> list[str]:
    """Draw with the seeds 0 and 1. A larger model draws fewer tokens, to keep this quick."""
    length = max(16, min(150, 10**9 // weights))
    parts = checkpoint.backbone.transformer, checkpoint.backbone.tokenizer
    ways = (
        Sampling(max_tokens=length, temperature=1.0, top_k=None, top_p=None, seed=seed)
        for seed in range(2)
    )
    return ["".join(continuation(*parts, "", sampling)) for sampling in ways]


def _sample_maps(checkpoint: Checkpoint, sample_text: str) -> Maps | None:
    backbone = checkpoint.backbone
    first = min(_SAMPLE_TOKENS, backbone.template.room(backbone.transformer.config.context))
    texts = sample_text.split("\n", 1) if checkpoint.task_settings.get("paired") else [sample_text]
    texts = [text[: 100 * first] for text in texts]
    if not all(text.strip() and len(backbone.tokenizer.encode(text)) for text in texts):
        return None
    attention = attention_in(checkpoint, *texts, first=first)
    return Maps.select(attention.weights, attention.tokens)
