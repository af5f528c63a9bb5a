"""Each family of encoders, against transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers
from conftest import (
    ENCODERS,
    TASKS,
    colour_texts,
    encoder_tokenizer,
    prose,
    records_for,
    write_jsonl,
)
from torch.nn.utils.rnn import pad_sequence

import foretell
from foretell.checkpoints.loading import load_backbone

every_family = pytest.mark.parametrize("family", ENCODERS)
TEXTS = [(prose(150),), ("a cat",), (prose(9, 1), prose(14, 2)), ("red", "it slept")]


def as_transformers_reads(family, reference, texts):
    encodings = [encoder_tokenizer(family).encode(*each) for each in texts]

    def padded(name, value=0):
        return pad_sequence(
            [torch.tensor(getattr(encoding, name)) for encoding in encodings], True, value
        )

    inputs = {
        "input_ids": padded("ids", reference.config.pad_token_id),
        "attention_mask": padded("attention_mask"),
    }
    return inputs | ({"token_type_ids": padded("type_ids")} if family == "bert" else {})


def hidden_states(folder, texts):
    backbone = load_backbone(folder)
    trees = [backbone.template.join(*map(backbone.tokenizer.encode, each)) for each in texts]
    return backbone.transformer.eval()(backbone.pack(trees)), backbone.transformer


@every_family
@pytest.mark.parametrize("texts", [TEXTS, TEXTS[:1], TEXTS[3:] * 2], ids=["ragged", "one", "even"])
def test_hidden_states_and_gradients_match_transformers(encoders, family, texts):
    folder, reference = encoders[family]
    inputs = as_transformers_reads(family, reference, texts)
    expected = reference.base_model(**inputs).last_hidden_state[inputs["attention_mask"].bool()]
    found, transformer = hidden_states(folder, texts)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    direction = torch.randn_like(expected)
    (ours,) = torch.autograd.grad((found * direction).sum(), transformer.embedding)
    table = reference.get_input_embeddings().weight
    torch.testing.assert_close(
        ours, *torch.autograd.grad((expected * direction).sum(), table), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"conv_kernel_size": 3, "conv_act": "gelu"},
        {"position_buckets": 64, "max_relative_positions": 40},  # buckets finer than distances
        {"position_buckets": 256, "max_relative_positions": -1, "pos_att_type": "p2c|c2p"},
    ],
    ids=["v2", "fine", "v3"],
)
@pytest.mark.parametrize("texts", [TEXTS, TEXTS[2:], [(prose(36),)]], ids=["long", "pairs", "one"])
def test_each_form_of_deberta_matches_transformers(publish_encoder, changes, texts):
    folder, reference = publish_encoder("deberta-v2", **changes)
    inputs = as_transformers_reads("deberta-v2", reference, texts)
    expected = reference.base_model(**inputs).last_hidden_state[inputs["attention_mask"].bool()]
    direction, backbone = torch.randn_like(expected), load_backbone(folder)
    table = reference.base_model.encoder.rel_embeddings.weight
    (theirs,) = torch.autograd.grad((expected * direction).sum(), table)
    trees = [backbone.template.join(*map(backbone.tokenizer.encode, each)) for each in texts]
    for recompute_above in 10_000, 0:
        transformer = backbone.transformer.eval()
        transformer.zero_grad()
        transformer.recompute_above = recompute_above
        found = transformer(backbone.pack(trees))
        (found * direction).sum().backward()
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        torch.testing.assert_close(
            transformer.relative_embedding.grad, theirs, atol=1e-3, rtol=1e-3
        )


@torch.no_grad()
@pytest.mark.parametrize("changed", ["relative_embedding", "blocks.1.attention.input.weight"])
def test_the_kept_positions_of_deberta_follow_its_weights(encoders, changed):
    used, fresh = (load_backbone(encoders["deberta-v2"].folder) for _ in range(2))
    batch = used.pack([used.template.join(used.tokenizer.encode(prose(12)))])
    before = used.transformer.eval()(batch)
    for backbone in used, fresh:
        backbone.transformer.get_parameter(changed).data[..., :4] += 0.5
    with torch.enable_grad():  # so that nothing is kept
        expected = fresh.transformer.eval()(batch)
    torch.testing.assert_close(used.transformer(batch), expected, atol=1e-5, rtol=0)
    assert not torch.allclose(before, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"share_att_key": False}, "share_att_key"),
        ({"position_biased_input": True}, "position_biased_input"),
        ({"pos_att_type": ["c2p"]}, "pos_att_type"),
        ({"conv_kernel_size": 3}, "conv_act"),
        ({"position_buckets": -1}, "no buckets"),
    ],
)
def test_other_forms_of_deberta_are_refused(publish_encoder, changes, cause):
    with pytest.raises(foretell.InputError, match=cause):
        load_backbone(publish_encoder("deberta-v2", **changes).folder)


def test_the_convolution_of_deberta_v2_exports(publish_encoder, tmp_path):
    base = publish_encoder("deberta-v2", conv_kernel_size=3, conv_act="gelu").folder
    model = foretell.train("regress", records_for("regress", 30), base=base, depth=1, steps=3)
    peer, tokenizer = exported(model, tmp_path, transformers.AutoModelForSequenceClassification)
    theirs = peer(**tokenizer("a blue dog", return_tensors="pt")).logits.item()
    assert theirs == pytest.approx(model.predict(["a blue dog"])[0]["value"], abs=1e-2)


@every_family
def test_attention_pictures_match_transformers(encoders, family):
    folder, reference = encoders[family]
    attention = foretell.load(folder).attention(prose(12))
    inputs = as_transformers_reads(family, reference, [(prose(12),)])
    expected = torch.cat(reference.base_model(**inputs, output_attentions=True).attentions)
    np.testing.assert_allclose(attention.weights, expected.detach(), atol=1e-5, strict=True)
    assert [attention.tokens[0], attention.tokens[-1]] == ["⟨start⟩", "⟨end⟩"]


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
@pytest.mark.parametrize("kind", ["", "ForSequenceClassification", "ForQuestionAnswering"])
def test_any_head_or_none_is_left_behind(publish_encoder, family, kind):
    folder, reference = publish_encoder(family, getattr(transformers, f"AutoModel{kind}"))
    expected = reference.base_model(**as_transformers_reads(family, reference, TEXTS[2:3]))
    torch.testing.assert_close(
        hidden_states(folder, TEXTS[2:3])[0], expected[0][0], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_an_older_sentence_transformers_folder(encoders, tmp_path, family):
    """It has the model one level down, vocabulary files, and TensorFlow's names for norms."""
    inner = Path(shutil.copytree(encoders[family].folder, tmp_path / "0_Transformer"))
    (inner / "tokenizer.json").unlink()
    encoder_tokenizer(family).model.save(str(inner))
    weights = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in safetensors.torch.load_file(inner / "model.safetensors").items()
    }
    safetensors.torch.save_file(weights, inner / "model.safetensors")
    found, expected = (
        hidden_states(folder, TEXTS)[0] for folder in (tmp_path, encoders[family].folder)
    )
    assert torch.equal(found, expected)


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert", "deberta-v2"])
@pytest.mark.parametrize("task", TASKS[1:])
def test_every_task_learns_and_its_folder_predicts_the_same(encoders, tmp_path, family, task):
    options = {"base": encoders[family].folder, "lr": 5e-3, "epochs": 8}
    model = foretell.train(task, records_for(task, 150), out=tmp_path, **options)
    test = records_for(task, 40, seed=1)
    assert model.evaluate(test)["pearson" if task == "regress" else "accuracy"] > 0.9
    assert foretell.load(tmp_path).predict(test) == model.predict(test)


@pytest.mark.parametrize("in_memory", [0, 2**20])
@pytest.mark.parametrize("task", ["choose", "tag"])
def test_frozen_layers_run_once_and_change_nothing(publish, tmp_path, monkeypatch, task, in_memory):
    options = {"base": publish("llama").folder, "freeze": 1, "epochs": 3, "lr": 1e-3}
    tokens, embed = [], foretell.nn.transformer.Transformer.embed

    def counting(transformer, batch):
        tokens[-1] += len(batch.tokens)
        return embed(transformer, batch)

    def loss(name):
        tokens.append(0)
        model = foretell.train(task, records_for(task, 40), out=tmp_path / name, **options)
        return model.summary["valid"]["loss"]

    monkeypatch.setattr("foretell.nn.transformer.Transformer.embed", counting)
    monkeypatch.setattr("foretell.models.frozen._MAX_IN_MEMORY", in_memory)
    kept = loss("kept")
    monkeypatch.setattr("foretell.training.loop._keep_frozen", lambda stage: None)
    assert kept == pytest.approx(loss("again"), rel=1e-4)
    assert tokens[0] < 0.4 * tokens[1]


def exported(model, folder, kind):
    model.export(folder)
    peer, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return peer.eval(), transformers.AutoTokenizer.from_pretrained(folder)


@every_family
@pytest.mark.parametrize(
    ("task", "paired", "depth"), [("classify", 0, 2), ("classify", 1, 1), ("regress", 0, 1)]
)
def test_a_head_on_the_mean_exports_exactly(encoders, tmp_path, family, task, paired, depth):
    more = {"text_pair": "it slept"} if paired else {}
    records = [row | more for row in records_for(task, 30)]
    options = {"base": encoders[family].folder, "steps": 5, "lr": 1e-2, "depth": depth}
    model = foretell.train(task, records, out=tmp_path / "run", **options)
    kind = transformers.AutoModelForSequenceClassification
    peer, tokenizer = exported(model, tmp_path / "new", kind)
    assert peer.config.model_type == family
    texts = [prose(140), " a blue <br />dog ", "[SEP] </s> <pad> é"]
    columns = [texts, ["the red cat", "a", "it ran"]][: 1 + paired]
    logits = peer(**tokenizer(*columns, padding=True, return_tensors="pt")).logits
    ours = model.predict(list(zip(*columns, strict=True)) if paired else texts)
    if task == "regress":
        assert logits[:, 0].tolist() == pytest.approx(
            [result["value"] for result in ours], abs=1e-3
        )
    else:
        expected = torch.tensor([list(result["probabilities"].values()) for result in ours])
        torch.testing.assert_close(logits.softmax(1), expected, atol=1e-4, rtol=0)
    assert load_backbone(tmp_path / "new").depth == depth  # as a base, it has no pooling block


def test_the_mean_of_faint_states_exports_exactly(publish_encoder, tmp_path):
    """MPNet's last states are so small that a norm's epsilon would show."""
    base = publish_encoder("mpnet", layer_norm_eps=1e-5).folder
    path = Path(base, "model.safetensors")
    weights = safetensors.torch.load(path.read_bytes())
    weights |= {
        name: weight / 100 for name, weight in weights.items() if "layer.1.output.LayerNorm" in name
    }
    path.write_bytes(safetensors.torch.save(weights))
    model = foretell.train(
        "regress", records_for("regress", 30), out=tmp_path / "run", base=base, depth=2, steps=1
    )
    peer, tokenizer = exported(
        model, tmp_path / "new", transformers.AutoModelForSequenceClassification
    )
    theirs = peer(**tokenizer("a blue dog", return_tensors="pt")).logits.item()
    assert theirs == pytest.approx(model.predict(["a blue dog"])[0]["value"], abs=1e-2)


@every_family
def test_a_tagger_exports(encoders, tmp_path, family):
    options = {"base": encoders[family].folder, "steps": 30, "lr": 1e-2, "depth": 2}
    model = foretell.train("tag", records_for("tag", 60), out=tmp_path / "run", **options)
    peer, tokenizer = exported(
        model, tmp_path / "new", transformers.AutoModelForTokenClassification
    )
    words = "red zebras sat under the blue quince tree".split()
    inputs = tokenizer(words, is_split_into_words=True, return_tensors="pt")
    best = peer(**inputs).logits[0].argmax(1)
    theirs = [int(best[inputs.word_ids().index(word)]) for word in range(len(words))]
    (ours,) = model.predict([words])
    assert [peer.config.id2label[index] for index in theirs] == ours["labels"]
    assert len(set(theirs)) == 2


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
def test_the_pipeline_keeps_the_spaces_in_an_entity_of_sentence_pieces(publish_encoder, tmp_path):
    base = publish_encoder("xlm-roberta").folder
    pieces = tokenizers.implementations.SentencePieceBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces.train_from_iterator([prose(500)], 80, special_tokens=specials, show_progress=False)
    pieces.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    pieces.save(f"{base}/tokenizer.json")
    rows = [
        {"tokens": [word, "cat", "sat"], "labels": ["O", "B-act", "I-act"]}
        for word in ("the", "a", "and", "then", "on", "it")
    ]
    foretell.train("tag", rows, base=base, steps=30, lr=1e-2).export(tmp_path / "new")
    tagger = transformers.pipeline("token-classification", str(tmp_path / "new"))
    (entity,) = tagger("the cat sat", aggregation_strategy="first")
    assert entity["word"].strip() == "cat sat"


@pytest.mark.parametrize(
    ("arguments", "change", "cause"),
    [
        (
            "train classify DATA --base BASE --out RUN --lm-weight 0.5",
            {},
            "--lm-weight needs a decoder",
        ),
        ("train classify DATA --base BASE --out RUN --prompt So", {}, "--prompt needs a decoder"),
        (
            "train classify DATA --base BASE --out RUN --recipe ulmfit",
            {},
            "--recipe needs a decoder",
        ),
        ("train classify DATA --base BASE --out RUN --attention causal", {}, "--attention needs"),
        ("train classify DATA --base BASE --out RUN --depth 3", {}, "has 2 layers"),
        ("train classify DATA --base BASE --out RUN --max-tokens 999", {}, "limit of 200"),
        ("train lm DATA --base BASE --out RUN", {}, "bidirectional"),
        ("generate BASE", {}, "bidirectional"),
        ("score BASE DATA", {}, "bidirectional"),
        ("eval BASE DATA", {}, "bidirectional"),
        (
            "train classify DATA --base BASE --out RUN",
            {"model_type": "deberta"},
            "'deberta', is not",
        ),
        ("train classify DATA --base BASE --out RUN", {"hidden_act": "relu"}, "hidden_act"),
        (
            "attention BASE a --out RUN.png",
            {"position_embedding_type": "relative_key"},
            "relative_key",
        ),
    ],
)
def test_what_cannot_work_is_refused_from_the_settings_alone(
    command, encoders, tmp_path, arguments, change, cause
):
    settings = json.loads(Path(encoders["bert"].folder, "config.json").read_bytes())
    (tmp_path / "config.json").write_text(json.dumps(settings | change), encoding="utf-8")
    places = {"DATA": write_jsonl(tmp_path / "a.jsonl", colour_texts(9)), "BASE": tmp_path}
    places |= {name: tmp_path / name for name in ("RUN", "RUN.png")}
    result = command(*(places.get(word, word) for word in arguments.split()))
    assert result.status == 2 and cause in result.err
