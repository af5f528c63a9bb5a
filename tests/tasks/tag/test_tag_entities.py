"""Entities from raw text to raw text, with a trained model."""

import csv
import json
import random

import numpy as np
import pytest
import tokenizers
import torch
from conftest import COLOURS, WORDS, records_for, stopped_at, tiny, write_jsonl
from safetensors.torch import load_file

import foretell
from foretell.data.tag.entities import Scheme, entities
from foretell.data.tag.words import split_words
from foretell.models.backbone import Backbone
from foretell.options import Framing, Reading
from foretell.predict.tagging import _window_bounds
from foretell.tasks import bases
from foretell.tasks.spec import restored
from foretell.tasks.tag.model import Tagging
from foretell.tokens.template import Template
from foretell.tokens.tokenizer import Tokenizer

SCHEMES = {
    "BIO": "B-x I-x I-x B-x O B-y",
    "IOB1": "I-x I-x I-x B-x O I-y",
    "BIOES": "B-x I-x E-x S-x O S-y",
    "BILOU": "x-B x-I x-L x-U O y-U",
    "BMES": "B_X M_X E_X S_X O S_Y",
}


def sentences(count, seed=0):
    """Yield words and tags. A colour and its bird are an entity."""
    draw, plain = random.Random(seed), [word for word in WORDS if word != "bird"]
    for _ in range(count):
        before, after = (draw.choices(plain, k=draw.randint(1, most)) for most in (12, 6))
        after = [","] * draw.randint(0, 1) + after
        tags = ["O"] * len(before) + ["B-pet", "I-pet"] + ["O"] * len(after)
        yield [*before, draw.choice(COLOURS), "bird", *after], tags


def as_spans(words, tags):
    """A spaced comma is another token, which a random base knows only if training has it."""
    text, colour = " ".join(words), words[tags.index("B-pet")]
    text = text.replace(" ,", ",") if len(words) % 3 else text
    start = text.index(f"{colour} bird")
    span = {"start": start, "end": start + len(colour) + 5, "label": "pet"}
    return {"text": text, "spans": [span]}


def as_tokens(words, tags):
    return {"tokens": words, "labels": tags}


@pytest.fixture(scope="module")
def runs(encoders, tmp_path_factory):
    folders = {layout: tmp_path_factory.mktemp("run") for layout in (as_spans, as_tokens)}
    options = {"base": encoders["roberta"].folder, "steps": 100, "lr": 5e-3, "context": 16}
    for layout, out in folders.items():
        foretell.train(
            "tag", [layout(*sentence) for sentence in sentences(400)], out=out, **options
        )
    return folders


def test_a_stopped_run_with_frozen_layers_resumes_to_the_same_weights(
    encoders, tmp_path, monkeypatch
):
    records = [as_spans(*sentence) for sentence in sentences(30)]
    options = {"base": encoders["deberta-v2"].folder, "steps": 10, "freeze": 1}

    with stopped_at(monkeypatch, step=4):
        foretell.train("tag", records, out=tmp_path / "parted", **options)
    foretell.train("tag", records, out=tmp_path / "parted", resume=True, **options)
    foretell.train("tag", records, out=tmp_path / "whole", **options)
    parted, whole = (
        load_file(tmp_path / name / "model.safetensors") for name in ("parted", "whole")
    )
    assert whole["head.shared"].any()
    torch.testing.assert_close(parted, whole, atol=1e-6, rtol=0)


def found(prediction):
    return [
        (entity["start"], entity["end"], entity["text"], entity["label"])
        for entity in prediction["entities"]
    ]


@pytest.mark.parametrize("layout", [as_spans, as_tokens])
def test_entities_have_offsets_and_leave_the_comma(runs, layout, tmp_path):
    model, texts = foretell.load(runs[layout]), ["the  red bird, then it slept", ""]
    first, empty = model.predict(texts, out=tmp_path / "a.csv")
    assert found(first) == [(5, 13, "red bird", "pet")]
    assert 0.5 < first["entities"][0]["confidence"] <= 1
    assert first["tokens"][2] == ("bird" if layout is as_spans else "bird,")
    assert first["labels"] == ["O", "B-pet", "I-pet"] + ["O"] * (len(first["tokens"]) - 3)
    assert empty == {"tokens": [], "labels": [], "entities": []}
    row = next(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert json.loads(row["predicted_entities"]) == first["entities"]


@pytest.mark.parametrize("layout", [as_spans, as_tokens])
def test_no_entity_of_a_long_document_is_cut(runs, layout):
    records = [as_spans(*sentence) for sentence in sentences(60, seed=1)]
    (prediction,) = foretell.load(runs[layout]).predict([" ".join(row["text"] for row in records)])
    wanted = [row["text"][row["spans"][0]["start"] : row["spans"][0]["end"]] for row in records]
    assert [entity["text"] for entity in prediction["entities"]] == wanted


def test_windows_tag_every_unit_once_with_context_on_both_sides():
    draw = random.Random(0)
    for _ in range(100):
        sizes, tagged = draw.choices([1, 2, 3, draw.choice([1, 40])], k=draw.randint(1, 99)), []
        for held, own in _window_bounds(sizes, 40, 8):
            assert sum(sizes[held]) <= 40
            tagged += range(len(sizes))[held][own]
            if max(sizes) <= 3:
                assert held.start == 0 or sum(sizes[held][: own.start]) >= 6
                assert held.stop == len(sizes) or sum(sizes[held][own.stop :]) >= 8
        assert tagged == list(range(len(sizes)))


@pytest.mark.parametrize("layout", [as_spans, as_tokens])
def test_any_layout_or_scheme_gets_the_same_scores(runs, layout):
    model, held_out = foretell.load(runs[layout]), list(sentences(10, seed=2))
    bilou = [(words, [tag.replace("I-", "L-") for tag in tags]) for words, tags in held_out]
    for data, form in (held_out, as_spans), (held_out, as_tokens), (bilou, as_tokens):
        scores = model.evaluate([form(*sentence) for sentence in data])["entity_types"]
        assert scores == {"pet": {"precision": 1, "recall": 1, "f1": 1, "support": 10}}


@pytest.mark.parametrize("own", SCHEMES)
def test_tags_are_written_in_the_models_scheme(own):
    scheme = Scheme(SCHEMES[own].split(), iob1=own == "IOB1")
    for other in SCHEMES.values():
        assert scheme.retagged(other.split()) == SCHEMES[own].split()
    assert scheme.retagged(["B-new", "NOUN"]) == ["B-new", "NOUN"]


def test_mistakes_are_exact_to_the_character_and_marked(runs, command, tmp_path):
    spans = [[4, 10, "pet"], [18, 21, "rug"]]
    data = write_jsonl(tmp_path / "a.jsonl", [{"text": "the red bird on a mat", "spans": spans}])
    result = command("eval", runs[as_spans], data, "--json")
    assert result.json["entity_f1"] == 0 and "no 'rug' span" in result.err
    (mistake,) = result.json["mistakes"]
    assert mistake["label"] == "the [red bi](pet)rd on a [mat](rug)"
    assert mistake["predicted_spans"] == [{"start": 4, "end": 12, "label": "pet"}]
    shown = command("eval", runs[as_spans], data).out
    assert "predicted  the [red bird](pet) on a mat" in shown and "\nrug " in shown
    assert command("predict", runs[as_spans], data).out == "[red bird](pet) 4:12\n"
    assert command("predict", runs[as_tokens], data).out == "the [red bird](pet) on a mat\n"


def test_an_untrained_head_gives_only_well_formed_tags(bpe):
    backbone = Backbone(tiny(vocab_size=len(bpe)), bpe)
    task = Tagging(backbone, labels=["B-x", "I-x", "O"], per="word")
    task.head.bias.data[1] = 5
    ((_, answers),) = task.predictor().predict(["a cat sat"], Reading())
    assert answers.labels[0] == ["B-x", "I-x", "I-x"]
    assert list(entities(answers.labels[0])) == [(0, 3, "x")]


def test_no_space_is_invented_before_punctuation():
    pieces = ["<s>", "▁", ",", "(", ")", "▁a", "▁,", "▁(", "▁Smith", "Smith", "▁Jo", "Jo"]
    backend = tokenizers.Tokenizer(
        tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0)
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backbone = Backbone(tiny(), Tokenizer(backend, start=0, end=0), Template([], []))
    task = Tagging(backbone, labels=["B-x", "O"], per="word", from_spans=True)
    (example,) = task.encode(task.codec.read(["Smith, (Jo)"], Reading()))
    assert np.take(pieces, example.trees[0].trunk).tolist() == ["▁Smith", ",", "▁(", "Jo", ")"]


def test_raw_text_is_split_as_conll_files_are():
    text = "(O'Neil's) @jo_b, U.S. Smith,Jones 1,000. :) http://a.b/c. 北京"
    words = "( O'Neil 's ) @jo_b , U.S. Smith , Jones 1,000 . :) http://a.b/c . 北 京".split()
    assert [text[start:end] for start, end in split_words(text, as_conll=True)] == words


def test_words_start_from_an_encoder_unless_attention_is_causal(
    encoders, published, monkeypatch, tmp_path
):
    monkeypatch.setattr(bases, "_ENGLISH_WORDS", encoders["roberta"].folder)
    monkeypatch.setattr(bases, "DECODER", published["llama"].folder)
    monkeypatch.setattr(bases, "is_english", lambda texts: True)

    def train(**options):
        data = records_for("tag", 9)
        return foretell.train("tag", data, out=tmp_path, steps=1, overwrite=True, **options)

    model = train()
    assert model.summary["settings"]["base"] == encoders["roberta"].folder
    assert model.summary["choices"]["base_reason"] == "the texts are English"
    with pytest.raises(foretell.InputError, match="801 tokens, and this model reads at most 196"):
        model.attention("the cat " * 400)
    assert len(model.attention(" ".join(["the cat"] * 98)).tokens) == 198
    assert train(attention="causal").summary["settings"]["base"] == published["llama"].folder
    with pytest.raises(foretell.InputError, match="`layers` is fixed by the base"):
        train(layers=2)


def test_as_many_mistakes_are_listed_as_are_asked_for(bpe):
    task = Tagging(Backbone(tiny(vocab_size=len(bpe)), bpe), labels=["O", "B-x"], per="word")
    examples = task.encode_labelled([as_tokens(["a", "cat"], ["O", "B-x"])] * 30, Reading())
    outputs = task.infer(examples)
    assert len(task.metrics(examples, outputs)["mistakes"]) == 20
    assert len(task.metrics(examples, outputs, 100)["mistakes"]) == 30


def test_a_timid_tagger_is_balanced_by_validation_and_stays_so(runs):
    model = foretell.load(runs[as_tokens])
    rows = [as_tokens(*sentence) for sentence in sentences(40, seed=3)]
    task = model._labelling("tag", Framing())
    examples = task.encode_labelled(rows, Reading())
    task.balance.zero_()
    while (timid := task.measure(examples))["entity_recall"] > 0.5:
        task.head.bias.data[task.labels.index("O")] += 0.25
    balanced = task.validate(examples, task.infer(examples))
    assert balanced["entity_f1"] > timid["entity_f1"] + 0.1 and task.balance > 0
    assert balanced["loss"] == pytest.approx(timid["loss"])
    again = restored(task.checkpoint()).measure(examples)
    assert again["entity_f1"] == balanced["entity_f1"]
    assert again["reliability"] == balanced["reliability"] != timid["reliability"]
