"""Writing a Transformer as a Hugging Face folder, in the family whose mechanisms it has."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from foretell.errors import InputError
from foretell.files.destinations import writing
from foretell.models.families import FAMILIES, Family
from foretell.models.files import Weights, write_weights
from foretell.nn.config import Config
from foretell.runs import atomic

_MECHANISMS = {
    "causal": "bidirectional attention",
    "mix_previous": "a learned mix of the previous token in each sublayer",
    "activation": "a {activation} MLP",
    "positions": "{positions} positions",
    "norm": "{norm} norm",
}


def family_of(config: Config) -> tuple[str, Family]:
    """Return the family whose settings give this configuration back."""

    def differences(family: Family) -> list[str]:
        theirs = asdict(family.config(family.settings(config)))
        return [name for name, value in asdict(config).items() if theirs[name] != value]

    kind = min(FAMILIES, key=lambda kind: len(differences(FAMILIES[kind])))
    if names := differences(FAMILIES[kind]):
        lacking = (_MECHANISMS.get(name, name).format(**asdict(config)) for name in names)
        raise InputError(
            f"This model cannot be exported: the nearest in transformers, {kind}, lacks "
            f"{' and '.join(lacking)}. From scratch, a causal model with --preset llama exports."
        )
    return kind, FAMILIES[kind]


def check_destination(folder: Path) -> None:
    with writing(folder):
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Choose a new folder.")


def write_folder(folder: Path, weights: Weights, files: dict[str, str | dict[str, Any]]) -> None:
    """Write the weights, and these texts or JSON objects."""
    with atomic.claimed(folder), atomic.replacing(folder, []) as aside:
        for name, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
            (aside / name).write_text(text, encoding="utf-8")
        write_weights(aside / "model.safetensors", weights)
