import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from conftest import FAMILIES, LIKE_LLAMA, prose, reference_model, round_to_bf16
from tokenizers import Tokenizer

import foretell
from foretell.checkpoints.loading import load_backbone
from foretell.nn.batch import pack
from foretell.tokens.tree import Tree

TOKENS = np.random.default_rng(0).integers(12, size=20)


@torch.no_grad()
def assert_same_logits(folder, reference):
    model = load_backbone(folder).transformer.eval()
    logits = model(pack([Tree(TOKENS)])) @ model.output_matrix.T
    expected = reference(torch.tensor(TOKENS)[None]).logits[0]
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES + LIKE_LLAMA)
@pytest.mark.parametrize("tied", [True, False])
def test_logits_match_transformers(publish, family, tied):
    assert_same_logits(*publish(family, tie_word_embeddings=tied))


@pytest.mark.parametrize("family", LIKE_LLAMA)
def test_a_run_on_a_newer_family_exports_as_that_family(publish, tmp_path, family):
    folder, reference = publish(family)
    foretell.train("lm", [prose(300)], out=tmp_path / "run", base=folder, steps=2, lr=0.01)
    foretell.load(tmp_path / "run").export(tmp_path / "new")
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "new")
    assert type(exported) is type(reference)
    assert_same_logits(tmp_path / "run", exported)


def test_sharded_weights(publish):
    folder, reference = publish("llama", shard="20KB")
    assert len(list(Path(folder).glob("*.safetensors"))) > 1
    assert_same_logits(folder, reference)


@pytest.fixture
def llama_copy(published, tmp_path):
    return Path(shutil.copytree(published["llama"].folder, tmp_path / "copy"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "t5"}, "'t5', is not supported.*gpt2"),
        ({"hidden_act": "relu"}, "hidden_act = 'relu'.*supports 'silu'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type = 'yarn'"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "does not give 'factor'"),
        ({"rope_scaling": {"type": "linear"}}, "rope_type = 'linear'"),
        ({"head_dim": 16}, "configuration calls for"),
        ({"num_hidden_layers": 1}, "layers.1.* is left over"),
        ({"num_hidden_layers": 3}, "lacks the weight layers.2"),
        ({"intermediate_size": 7}, "configuration calls for"),
        ({"tie_word_embeddings": True}, "lm_head.weight is left over"),
    ],
)
def test_what_is_unsupported_is_named(llama_copy, change, message):
    path = llama_copy / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change), encoding="utf-8")
    with pytest.raises(foretell.InputError, match=message):
        foretell.load(llama_copy)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_truncated_file_is_named(llama_copy, name):
    (llama_copy / name).write_bytes((llama_copy / name).read_bytes()[:-30])
    with pytest.raises(foretell.InputError, match=f"{name} is truncated"):
        foretell.load(llama_copy)


def test_pickled_weights_are_refused(llama_copy):
    (llama_copy / "model.safetensors").rename(llama_copy / "pytorch_model.bin")
    with pytest.raises(foretell.InputError, match="Pickled weights"):
        foretell.load(llama_copy)


def test_half_precision_weights_are_computed_in_fp32(llama_copy):
    round_to_bf16(llama_copy)
    weights = foretell.load(llama_copy)._checkpoint.backbone.transformer.parameters()
    assert {weight.dtype for weight in weights} == {torch.float32}


@pytest.fixture
def release(tmp_path):
    """A random GPT-1 in the layout of OpenAI's release."""
    letters = "abcdefghijklmnopqrstuvwxyz'.,-\"350"
    merges = ["d o</w>", "' t</w>", "n 't</w>", "' s</w>", "h e</w>", "s he</w>"]
    tokens = ["<unk>", *letters, *(f"{letter}</w>" for letter in letters + "\n")]
    tokens += [merge.replace(" ", "") for merge in merges]
    vocabulary = json.dumps({token: index for index, token in enumerate(tokens)})
    (tmp_path / "encoder_bpe_40000.json").write_text(vocabulary, encoding="utf-8")
    (tmp_path / "vocab_40000.bpe").write_text(
        "\n".join(["#version", *merges, ""]), encoding="utf-8"
    )

    reference = reference_model("gpt1", len(tokens), n_embd=128, n_head=2)
    body = reference.transformer
    arrays = [body.positions_embed.weight, body.tokens_embed.weight]
    for block in body.h:
        attention, mlp = block.attn, block.mlp
        for part in (
            attention.c_attn,
            attention.c_proj,
            block.ln_1,
            mlp.c_fc,
            mlp.c_proj,
            block.ln_2,
        ):
            arrays += [part.weight[None] if part.weight.ndim == 2 else part.weight, part.bias]
    shapes = json.dumps([array.shape for array in arrays])
    (tmp_path / "params_shapes.json").write_text(shapes, encoding="utf-8")
    flat = torch.cat([array.flatten() for array in arrays]).detach().numpy()
    for index, shard in enumerate(np.array_split(flat, 10)):
        np.save(tmp_path / f"params_{index}.npy", shard)
    return tmp_path, reference


def test_the_original_gpt1_release_matches_transformers(release):
    assert_same_logits(*release)


def test_a_pickled_shard_is_not_opened(release):
    np.save(release[0] / "params_3.npy", np.array([{}], dtype=object))
    with pytest.raises(foretell.InputError, match="params_3.npy"):
        foretell.load(release[0])


def test_gpt1_splits_words_as_it_was_trained(release, tmp_path):
    tokenizer = load_backbone(release[0]).tokenizer
    ids = tokenizer.encode("“She’s  well—Mr. Do, DON'T...” \r\n\n 3.50")
    assert tokenizer.decode(ids) == "\" she 's well - mr. do , do n't ... \" \n 3.50"
    assert tokenizer.backend.id_to_token(tokenizer.start) == "\n</w>"


def test_an_older_folder_with_vocabulary_and_merges(published, bpe, tmp_path):
    folder = Path(shutil.copytree(published["gpt2"].folder, tmp_path / "copy"))
    expected = foretell.load(folder).score("the cat sat")
    (folder / "tokenizer.json").unlink()
    bpe.backend.model.save(str(folder))
    assert foretell.load(folder).score("the cat sat") == expected


@pytest.mark.parametrize("files", ["tokenizer.json", "vocab.json"])
def test_gpt1_from_the_hub_splits_as_the_release_does(release, tmp_path_factory, files):
    folder, original = tmp_path_factory.mktemp("hub"), load_backbone(release[0]).tokenizer
    release[1].save_pretrained(folder)
    if files == "vocab.json":
        original.backend.model.save(str(folder))
    else:
        Tokenizer(original.backend.model).save(str(folder / files))
    assert foretell.load(folder).score("She's, DON'T") == foretell.load(release[0]).score(
        "She's, DON'T"
    )
