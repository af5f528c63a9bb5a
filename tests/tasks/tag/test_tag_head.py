"""The head in which tags learn together."""

import pytest
import torch
from torch.nn import functional

from foretell.tasks.tag.head import TagHead


@pytest.mark.parametrize("form", ["{role}-{type}", "{type}_{role}"])
def test_a_step_on_one_tag_moves_only_the_tags_of_its_type_or_role(form):
    tags = [(role, kind) for kind in ("city", "I") for role in "BI"]
    labels = [form.format(role=role, type=kind * 2) for role, kind in tags] + ["O"]
    head, states = TagHead(4, labels, factored=True), torch.ones(1, 4)
    (-head(states)[0, 0]).backward()
    torch.optim.SGD([head.weight, head.shared], lr=1).step()
    own, same_type, same_role, unrelated, outside = head(states)[0].tolist()
    assert own > same_type == same_role > unrelated == outside == 0


def test_before_training_each_tag_is_as_likely_as_it_is_common():
    head = TagHead(4, ["B-city", "I-city", "O"], factored=True)
    head.start_from_counts([2] * 7 + [0] * 2)
    probabilities = functional.softmax(head(torch.randn(1, 4)), dim=1)[0]
    assert probabilities.tolist() == pytest.approx([3 / 12, 1 / 12, 8 / 12])
