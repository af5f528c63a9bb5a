"""How deep to read an encoder for these tags.

The top of a masked language model serves to guess words, so its tags are clearer lower down.
That of a model which has learned to tag is the best place. A probe tells the two apart.
"""

from collections.abc import Collection, Sequence

import torch
from torch.nn import functional

from foretell.data.splits import sample_of
from foretell.tasks.ridge import least_error
from foretell.tasks.tag.model import EncodedSequence, Tagging

_ENOUGH_TOKENS = 4000


def best_depth(task: Tagging, examples: Sequence[EncodedSequence], depths: Collection[int]) -> int:
    """Return the one of these depths at which a probe on a sample of the words errs least."""
    windows = []  # a sample of whole documents could be far too long
    for example in sample_of(examples, _ENOUGH_TOKENS):
        targets = example.targets[: len(example.rows[0])]
        windows.append(
            example._replace(trees=example.trees[:1], rows=example.rows[:1], targets=targets)
        )
    tags = torch.tensor([tag for window in windows for tag in window.targets])
    wanted, errors = functional.one_hot(tags, len(task.labels)), {}
    task.keep_frozen(windows, min(depths))
    for depth in sorted(depths):
        task.backbone.depth = depth
        read = dict(task.head_inputs(windows))
        states = torch.cat([read[index] for index in range(len(windows))]).cpu()  # [words, width]
        errors[depth] = least_error(states, wanted, len(states)).error
    task.backbone.frozen = None
    return min(errors, key=errors.__getitem__)
