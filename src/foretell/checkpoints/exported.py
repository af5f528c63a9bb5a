"""Opening our own transformers export of a classifier, regressor or tagger.

Its config.json has the task's settings. The head, as the run had it, is in the weights file's
header. A library that trains the model further and saves it drops that, so it is never stale.
"""

from base64 import b64decode, b64encode
from pathlib import Path
from typing import cast

import safetensors.torch
from safetensors import SafetensorError
from tokenizers import normalizers

from foretell.checkpoints.folder import Checkpoint
from foretell.errors import InputError
from foretell.files.stored import intact
from foretell.models.family import OWN_SETTINGS
from foretell.models.pretrained import Published
from foretell.runs import schema
from foretell.runs.learned import Learned

_HEAD = "foretell_head"
_CARD_TITLE = b"# A model exported from Foretell"


def stored(checkpoint: Checkpoint) -> tuple[schema.Json, dict[str, str]]:
    """Return what config.json gains, and the header of the weights file."""
    own: schema.Json = {
        "format_version": schema.FORMAT_VERSION,
        "pooling": checkpoint.backbone.pooling,
    }
    own |= {"task": checkpoint.task, "task_settings": checkpoint.task_settings}
    # The head's own norm has become the model's last one.
    head = {
        name: tensor for name, tensor in checkpoint.head.items() if not name.startswith("norm.")
    }
    return {OWN_SETTINGS: own}, {_HEAD: b64encode(safetensors.torch.save(head)).decode()}


def description(published: Published) -> schema.Description | None:
    """Return the task and its settings, if this is such an export."""
    if not (own := published.own):
        return None
    if own.get("format_version", 0) > schema.FORMAT_VERSION:
        raise InputError("It was written by a newer Foretell. Upgrade to open it.")
    return cast(schema.Description, own | {"summary": None, "origin": schema.Origin()})


def has_our_card(folder: Path) -> bool:
    """Only its card tells our export of a language model from a published one."""
    card = folder / "README.md"
    return card.is_file() and _CARD_TITLE in card.read_bytes()


def load(published: Published) -> Checkpoint:
    backbone, own = published.load(for_own_head=True), published.own
    backend = backbone.tokenizer.backend
    if own["task"] != "tag":  # the export's two steps to tidy a text would also strip a separator
        backend.normalizer = normalizers.Sequence(list(backend.normalizer)[2:])
    path = published.weight_files()[0]
    with intact(path, SafetensorError, ValueError), safetensors.safe_open(path, "pt") as file:
        if not (encoded := (file.metadata() or {}).get(_HEAD)):
            raise InputError(
                "Another library has saved it since its export, so its head may have changed. "
                "Use it with transformers, or export the run again."
            )
        head = safetensors.torch.load(b64decode(encoded))
    # An export is for publishing, so it holds no fingerprints: they would confirm a guessed text.
    task, origin = own["task"], schema.Origin(exported=True)
    return Checkpoint(
        backbone, task, own["task_settings"], head, None, origin, Learned.unknown(task)
    )
