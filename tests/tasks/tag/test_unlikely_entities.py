"""An entity's probability over all sequences of tags, and leaving out the unlikely ones."""

import itertools
import re
from collections import Counter

import numpy as np
import pytest
import torch
from conftest import tiny

from foretell.data.tag.entities import best_tags, entities
from foretell.metrics.scores import Ratio
from foretell.models.backbone import Backbone
from foretell.options import Reading
from foretell.predict.tag_marginals import entity_probabilities
from foretell.tasks.tag.balance import fit_min_probability
from foretell.tasks.tag.model import Tagging

WORDS = "red bird sat down".split()
BIO = ["B-x", "B-y", "I-x", "I-y", "O"]


@pytest.mark.parametrize(
    ("roles", "grammar"), [("BI", r"(O|B-(.)(I-\2)*)*"), ("BMES", r"(O|S-.|B-(.)(M-\2)*E-\2)*")]
)
def test_probabilities_equal_a_sum_over_every_sequence(roles, grammar):
    labels = ["O", *(f"{role}-{kind}" for role in roles for kind in "xy")]
    draw, compared = np.random.default_rng(0), 0
    for length in range(1, 5):
        paths = itertools.product(labels, repeat=length)
        valid = [path for path in paths if re.fullmatch(grammar, "".join(path))]
        for given in draw.dirichlet([0.5] * len(labels), size=(10, length)):
            weights = [given[range(length), list(map(labels.index, path))].prod() for path in valid]
            wanted = Counter()
            for path, weight in zip(valid, weights, strict=True):
                wanted.update(dict.fromkeys(entities(path), weight / sum(weights)))
            best = best_tags(labels, np.log(given))
            found = entity_probabilities(labels, given, best, iob1=False)
            assert found == pytest.approx({entity: wanted[entity] for entity in found})
            compared += len(found)
    assert compared > 40


def test_a_long_text_with_impossible_tags_keeps_its_probabilities():
    given = np.tile(
        [[0.7, 0.3, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 1, 0, 0], [0, 0, 0, 0, 1]], (3000, 1)
    )
    found = entity_probabilities(BIO, given, [0, 4, 4, 4] * 3000, iob1=False)
    assert len(found) == 3000 and max(found.values()) == pytest.approx(min(found.values()))
    assert 0 < min(found.values()) < 0.7


@pytest.mark.parametrize(
    ("f1", "count", "low", "high"),
    [
        (1, 10_000, 0.6, 0.6),
        (0.8, 60, 0.5, 0.6),
        (0.4, 60, 0.05, 0.15),
        (1, 5, 0, 0),
        (0, 60, 0, 0),
    ],
)
def test_only_a_tagger_that_is_shown_to_be_good_leaves_out_much(f1, count, low, high):
    wholes = np.full(count, 2.0)
    assert low <= fit_min_probability(Ratio("entity_f1", wholes * f1, wholes)) <= high


def validated(bpe, labels, tags, probabilities, **settings):
    """Return a tagger that has validated on these outputs, its metrics, and its answer."""
    backbone = Backbone(tiny(vocab_size=len(bpe)), bpe)
    task = Tagging(backbone, labels=labels, per="word", **settings)
    examples = task.encode_labelled([{"tokens": WORDS, "labels": tags}] * 300, Reading())
    outputs = [torch.tensor(probabilities).double().clamp(min=1e-9).log()] * len(examples)
    metrics = task.validate(examples, outputs)
    again = Tagging.restore(backbone, task.settings())
    answers = again.answers([examples[0].item], [again.balanced(outputs[0])])
    return task, metrics, answers.labels[0]


def test_an_entity_of_doubtful_type_is_left_out_once_validation_finds_the_tagger_good(bpe):
    tags, sure = ["B-x", "B-y", "O", "B-x"], np.eye(5).tolist()
    given = [sure[0], sure[1], [0.51, 0.49, 0, 0, 0], sure[0]]
    task, metrics, answer = validated(bpe, BIO, tags, given)
    assert task.min_probability > 0.51 and metrics["entity_f1"] == 1 and answer == tags


def test_the_tags_stay_in_the_models_scheme_when_an_entity_is_left_out(bpe):
    tags, sure = ["I-y", "O", "I-x", "I-y"], np.eye(5).tolist()
    given = [[0, 0, 0.55, 0, 0.45], sure[2], sure[0], sure[3]]
    task, *_ = validated(bpe, BIO, tags, [sure[3], sure[4], sure[2], sure[3]], iob1=True)
    (example,) = task.encode_labelled([{"tokens": WORDS, "labels": tags}], Reading())
    logits = torch.tensor(given).clamp(min=1e-9).log()
    assert best_tags(BIO, logits, iob1=True) == [2, 2, 0, 3]
    assert task.answers([example.item], [logits]).labels[0] == ["O", "O", "I-x", "I-y"]


def test_nothing_is_left_out_where_every_unit_is_in_an_entity(bpe):
    labels, tags = ["B-x", "B-y", "I-x"], ["B-x", "B-y", "B-y", "B-x"]
    given = [[1, 0, 0], [0, 1, 0], [0.49, 0.51, 0], [1, 0, 0]]
    task, _, answer = validated(bpe, labels, tags, given)
    assert task.min_probability == 0 and answer == tags
