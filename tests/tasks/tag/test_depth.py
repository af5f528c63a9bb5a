"""The depth at which a tagger reads an encoder."""

import pytest
import torch
import transformers
from conftest import COLOURS, WORDS, records_for

import foretell
from foretell.runs.description import read_description


def deep_encoder(publish_encoder, family, *, lossy_top, **changes):
    """Its blocks change little, unless the top one is to forget all but one channel."""
    folder, reference = publish_encoder(family, num_hidden_layers=12, **changes)
    with torch.no_grad():
        for name, weight in reference.named_parameters():
            if ".layer" in name and "norm" in name.lower():
                weight.fill_(name.endswith("weight"))
            elif ".layer" in name:
                weight.mul_(0.2)
            if lossy_top and name.endswith(("11.output.LayerNorm.weight", "final_norm.weight")):
                weight[1:] = 0
    reference.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_top_that_hides_the_tags_is_left_out_of_the_model_and_its_export(
    publish_encoder, tmp_path, family
):
    base = deep_encoder(publish_encoder, family, lossy_top=True)
    options = {"base": base, "steps": 60, "lr": 2e-3, "out": tmp_path / "run"}
    model = foretell.train("tag", records_for("tag", 80), **options)
    assert read_description(tmp_path / "run")["depth"] == 9
    assert model.summary["settings"]["freeze"] == 3
    model.export(tmp_path / "new")
    peer = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path / "new")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "new")
    words = ["the", "red", "cat"]
    inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    best = peer(**inputs).logits[0].argmax(dim=1).tolist()
    theirs = [peer.config.id2label[best[inputs.word_ids().index(at)]] for at in range(3)]
    assert peer.config.num_hidden_layers == 9
    assert theirs == model.predict([" ".join(words)])[0]["labels"] == ["O", "B-colour", "O"]


def test_a_top_that_has_learned_the_tags_is_read(publish_encoder, tmp_path):
    """In four channels no linear probe tells every other word from the rest, but an MLP can."""
    narrow = {"hidden_size": 4, "num_attention_heads": 1}
    base = deep_encoder(publish_encoder, "bert", lossy_top=False, **narrow)
    records = [
        {"tokens": [word], "labels": ["ab"[at % 2]]} for at, word in enumerate([*WORDS, *COLOURS])
    ]
    tuned = {"depth": 12, "freeze": 9, "lr": 1e-2, "steps": 100, "batch_size": 32}
    foretell.train("tag", records * 3, base=base, out=tmp_path / "first", **tuned)
    more = [*records, {"tokens": ["a", "a"], "labels": ["a", "a"]}]
    foretell.train("tag", more, base=tmp_path / "first", steps=1, out=tmp_path / "second")
    assert read_description(tmp_path / "second")["depth"] == 12
