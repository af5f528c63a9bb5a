"""A language model or classifier as a folder that transformers loads with no custom code."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
import torch
from tokenizers import normalizers, processors

from foretell.errors import InputError
from foretell.export.card import model_card
from foretell.models import conversion, publishing
from foretell.options import Framing
from foretell.runs.folder import Checkpoint
from foretell.tasks.classify import Classification
from foretell.tasks.loading import load_task
from foretell.tasks.text.records import LINE_BREAK

_PAD = "<|pad|>"
_NO_SUCH_HEAD = {
    "choose": "scores several options after one shared context",
    "regress": "adds the labels' mean to its output",
    "tag": "reads normalised states at the ends of words or characters",
}


def export(checkpoint: Checkpoint, folder: Path) -> None:
    if checkpoint.task not in ("lm", "classify"):
        raise InputError(
            f"Only lm and classify models can be exported: a {checkpoint.task} head "
            f"{_NO_SUCH_HEAD[checkpoint.task]}, and no head in transformers does."
        )
    publishing.check_destination(folder)
    config, tokenizer = checkpoint.transformer.config, checkpoint.tokenizer
    kind, family = publishing.family_of(config)
    weights = checkpoint.transformer.state_dict()
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())  # a copy to change
    settings: dict[str, Any] = {"bos_token_id": tokenizer.start, "eos_token_id": tokenizer.end}
    tokens: dict[str, Any] = {"model_max_length": config.context}
    task = load_task(checkpoint, None, Framing()) if checkpoint.task == "classify" else None
    head = {}

    if isinstance(task, Classification):
        # transformers reads the last token that is not padding, so no text may hold that token.
        backend.add_special_tokens([_PAD])
        size = max(config.vocab_size, backend.get_vocab_size())
        padding = (0, 0, 0, size - config.vocab_size)
        weights["embedding"] = torch.nn.functional.pad(weights["embedding"], padding)
        weights |= {f"final_norm.{name}": it for name, it in task.head.norm.state_dict().items()}
        config = replace(config, layers=task.depth, vocab_size=size, tied=True)
        head = {"score.weight": (task.head.weight / task.head.temperature).detach()}
        settings |= {
            "pad_token_id": backend.token_to_id(_PAD),
            "id2label": dict(enumerate(task.labels)),
            "label2id": {label: index for index, label in enumerate(task.labels)},
        }
        tokens |= {"pad_token": _PAD, "model_max_length": task.layout.max_tokens}
        _tidy_texts(backend)
        _frame(backend, tokenizer.start, task.layout.separator.tolist(), task.layout.cue.tolist())
    else:
        task = None
        _frame(backend, tokenizer.start, [], [])

    architecture = family.classes[0] + ("ForSequenceClassification" if task else family.classes[1])
    settings |= {"model_type": kind, "architectures": [architecture], "dtype": "float32"}
    tokens |= {
        "eos_token": backend.id_to_token(tokenizer.end),
        "tokenizer_class": "PreTrainedTokenizerFast",
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    files: dict[str, str | dict[str, Any]] = {
        "config.json": family.settings(config) | settings,
        "tokenizer.json": backend.to_str(),
        "tokenizer_config.json": tokens,
        "README.md": model_card(checkpoint, task),
    }
    publishing.write_folder(folder, conversion.revert(family, config, weights) | head, files)


def _tidy_texts(backend: tokenizers.Tokenizer) -> None:
    """Have the tokenizer do what our reader does to a text."""
    breaks = normalizers.Replace(tokenizers.Regex(f"(?i){LINE_BREAK.pattern}"), "\n")
    own = [backend.normalizer] if backend.normalizer else []
    backend.normalizer = normalizers.Sequence([breaks, normalizers.Strip(), *own])


def _frame(backend: tokenizers.Tokenizer, start: int, separator: list[int], cue: list[int]) -> None:
    """Have the tokenizer put our start token, separator and cue around the texts."""
    pieces = {"start": [start], "separator": separator, "cue": cue}
    single, pair = ["start", "$A", "cue"], ["start", "$A", "separator", "$B", "cue"]
    backend.post_processor = processors.TemplateProcessing(
        single=single,
        pair=pair,
        special_tokens=[
            {"id": name, "ids": ids, "tokens": list(map(backend.id_to_token, ids))}
            for name, ids in pieces.items()
        ],
    )
