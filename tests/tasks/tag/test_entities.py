"""Tagging schemes, entity scores and well-formed tags."""

import itertools
import random
import re

import numpy as np
import pytest
from conftest import INPUTS
from seqeval.metrics import classification_report

from foretell.data.tag.entities import (
    best_tags,
    entities,
    is_bio,
    is_iob1,
    span_metrics,
    span_types,
)
from foretell.data.tag.records import read_sequences
from foretell.options import Reading

SCHEMES = {
    "BIO": "BIIBOB",
    "IOB1": "IIIBOI",
    "BIOES": "BIESOS",
    "BILOU": "BILUOU",
    "BMES": "BMESOS",
}


@pytest.mark.parametrize("form", ["{}-LOC", "{}_LOC", "LOC-{}"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_gives_the_same_entities(scheme, form):
    tags = [role if role == "O" else form.format(role) for role in SCHEMES[scheme]]
    assert is_bio(sorted(set(tags)))
    assert is_iob1([tags]) == (scheme == "IOB1")
    assert list(entities(tags)) == [(0, 3, "LOC"), (3, 4, "LOC"), (5, 6, "LOC")]


def test_a_bmes_file_has_entities_and_other_labels_have_none():
    found = list(read_sequences(INPUTS / "bmes.conll", Reading(), labels=True))
    assert is_bio([label for each in found for label in each.labels])
    assert list(entities(found[2].labels)) == [(2, 5, "LOC")]
    assert not any(map(is_bio, (["NOUN", "O"], ["0", "1"], ["B", "E"], ["M", "O"])))


@pytest.mark.parametrize("roles", ["BI", "BIES"])
def test_scores_equal_seqevals(roles):
    draw = random.Random(0)
    labels = ["O", *(f"{role}-{kind}" for role in roles for kind in ("x", "y-z"))]
    for _ in range(20):
        wanted = [draw.choices(range(len(labels)), k=draw.randint(1, 9)) for _ in range(9)]
        predicted = [
            [draw.choice([index, index, draw.randrange(5)]) for index in row] for row in wanted
        ]
        named = [[[labels[index] for index in row] for row in rows] for rows in (wanted, predicted)]
        spans = [[list(entities(row)) for row in rows] for rows in named]
        report = classification_report(*named, output_dict=True, zero_division=0)
        ours = span_types(*spans)
        assert ours.keys() == {name for name in report if not name.endswith("avg")}
        for name, scores in (ours | {"micro avg": span_metrics(*spans)}).items():
            assert list(scores.values()) == pytest.approx([*report[name].values()][: len(scores)])


@pytest.mark.parametrize(
    ("roles", "iob1", "grammar"),
    [
        ("BI", False, r"(O|B-(.)(I-\2)*)*"),
        ("BI", True, r"(O|I-(.)([BI]-\2)*)*"),
        ("BMES", False, r"(O|S-.|B-(.)(M-\2)*E-\2)*"),
    ],
)
def test_the_best_tags_match_a_search_of_every_sequence(roles, iob1, grammar):
    labels, draw = (
        ["O", *(f"{role}-{kind}" for role in roles for kind in "xy")],
        np.random.default_rng(0),
    )
    assert best_tags(labels, np.empty((0, len(labels)))) == []
    for length in range(1, 5):
        paths = itertools.product(range(len(labels)), repeat=length)
        valid = np.array(
            [
                path
                for path in paths
                if re.fullmatch(grammar, "".join(labels[index] for index in path))
            ]
        )
        for scores in draw.normal(size=(20, length, len(labels))):
            best = valid[scores[range(length), valid].sum(axis=1).argmax()]
            assert best_tags(labels, scores, iob1=iob1) == best.tolist()
