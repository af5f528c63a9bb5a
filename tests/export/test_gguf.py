"""GGUF files, read back. benchmarks/gguf_parity.py runs them in llama.cpp itself."""

import json
import re
import sys

import gguf
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from conftest import LIKE_LLAMA, prose, tiny
from tokenizers import normalizers, pre_tokenizers
from transformers.convert_slow_tokenizer import TikTokenConverter, bytes_to_unicode
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

import foretell
from foretell.checkpoints.folder import Checkpoint
from foretell.models.backbone import Backbone
from foretell.tokens.tokenizer import Tokenizer, train_characters

CHAT = (
    '{% for m in messages %}<{{ m.role }}>"{{ m.content }}{{ eos_token }}{% endfor %}'
    '{% if add_generation_prompt %}<assistant>"{% endif %}'
)


def exported(model, folder, **options):
    """Return the file's settings and its tensors."""
    model.export(folder, format="gguf", **options)
    reader = gguf.GGUFReader(folder / "model.gguf")
    settings = {name: field.contents() for name, field in reader.fields.items()}
    return settings, {tensor.name: tensor for tensor in reader.tensors}


def llama_with(tokenizer, task="lm", preset="llama", **changes):
    transformer = tiny(preset, **{"vocab_size": len(tokenizer)} | changes)
    return foretell.Model(Checkpoint(Backbone(transformer, tokenizer), task))


def copy_of(bpe, **options):
    backend = tokenizers.Tokenizer.from_str(bpe.backend.to_str())
    return Tokenizer(backend, **{"start": 0, "end": 0} | options)


@pytest.mark.parametrize("family", ["llama", *LIKE_LLAMA])
@torch.no_grad()
def test_transformers_reads_the_file_as_the_model_that_it_came_from(publish, tmp_path, family):
    folder, reference = publish(family, tie_word_embeddings=family == "qwen2")
    settings, tensors = exported(foretell.load(folder), tmp_path)
    assert settings["general.architecture"] == reference.config.model_type
    assert ("output.weight" in tensors) == (family != "qwen2")
    own = {"head_dim": 12} if family == "qwen3" else {}  # a setting that its reader skips
    config = transformers.AutoConfig.from_pretrained(tmp_path, gguf_file="model.gguf")
    config.update(own)
    read = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, gguf_file="model.gguf", config=config
    )
    assert settings[f"{config.model_type}.attention.key_length"] == own.get("head_dim", 8)
    assert ("rope_freqs.weight" in tensors) == (family == "llama3")
    if family == "llama3":  # as llama.cpp applies them
        read.model.rotary_emb.inv_freq /= torch.tensor(tensors["rope_freqs.weight"].data)
    ids = torch.arange(30)[None]
    torch.testing.assert_close(read(ids).logits, reference(ids).logits, atol=1e-4, rtol=0)


def test_int8_rounds_each_matrix_that_fits_its_blocks(published, command, tmp_path):
    folder = published["llama"].folder
    _, exact = exported(foretell.load(folder), tmp_path / "fp32")
    result = command("export", folder, tmp_path / "int8", "--format", "gguf", "--precision", "int8")
    assert result.status == 0
    for tensor in gguf.GGUFReader(tmp_path / "int8" / "model.gguf").tensors:
        expected = exact.pop(tensor.name).data
        rounded = expected.ndim == 2 and "ffn_down" not in tensor.name  # whose rows are 48 long
        assert tensor.tensor_type.name == ("Q8_0" if rounded else "F32")
        error = np.abs(gguf.dequantize(tensor.data, tensor.tensor_type) - expected).max()
        assert error <= rounded * np.abs(expected).max() / 200
    assert not exact


def split_by(regex):
    split = pre_tokenizers.Split(tokenizers.Regex(regex), "isolated")
    return [split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("gpt-2", [pre_tokenizers.ByteLevel(add_prefix_space=False)]),
        ("smollm", [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]),
        ("qwen2", split_by(PRETOKENIZE_REGEX)),
        ("llama-bpe", split_by(TikTokenConverter().pattern)),
    ],
)
def test_the_vocabulary_is_whole_and_its_splitting_is_named(bpe, tmp_path, name, steps):
    tokenizer = copy_of(bpe, start=5, other_ends=[6, 7])
    tokenizer.backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    settings, _ = exported(llama_with(tokenizer, vocab_size=len(bpe) + 2), tmp_path)
    stored = {key.removeprefix("tokenizer.ggml."): value for key, value in settings.items()}
    assert (stored["model"], stored["pre"], stored["add_bos_token"]) == ("gpt2", name, True)
    assert [stored[f"{role}_token_id"] for role in ("bos", "eos", "eot", "eom")] == [5, 0, 6, 7]
    kinds = [gguf.TokenType(kind).name for kind in stored["token_type"]]
    assert kinds == ["CONTROL", *["NORMAL"] * (len(bpe) - 1), "UNUSED", "UNUSED"]
    vocabulary = {token: index for index, token in enumerate(stored["tokens"])}
    merges = [tuple(merge.split(" ")) for merge in stored["merges"]]
    rebuilt = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    rebuilt.pre_tokenizer = tokenizer.backend.pre_tokenizer
    assert rebuilt.encode(prose(50)).ids == tokenizer.encode(prose(50)).tolist()


def test_characters_are_merged_from_their_bytes(tmp_path):
    settings, _ = exported(llama_with(train_characters(["a 猫"])), tmp_path)
    one, two, three = (bytes_to_unicode()[byte] for byte in "猫".encode())
    assert settings["tokenizer.ggml.tokens"][2:] == ["Ġ", "a", one + two + three]
    assert set(settings["tokenizer.ggml.merges"]) == {f"{one} {two}", f"{one}{two} {three}"}


def test_sentencepiece_scores_follow_the_merges(tmp_path):
    tokens = ["<s>", "<0x0A>", "▁", "a", "b", "▁a", "ab", "▁ab"]
    merges = [("a", "b"), ("▁", "ab"), ("▁", "a"), ("▁a", "b")]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    settings, _ = exported(llama_with(Tokenizer(backend, start=0, end=0)), tmp_path)
    assert (
        settings["tokenizer.ggml.model"] == "llama" and settings["tokenizer.ggml.add_space_prefix"]
    )
    assert settings["tokenizer.ggml.scores"][5:] == [-2, 0, -1]
    assert settings["tokenizer.ggml.token_type"][1] == gguf.TokenType.BYTE


@pytest.mark.parametrize("start", ["", "{{ bos_token }}"])
def test_a_chat_template_decides_the_start_token_and_ollamas_layout(bpe, tmp_path, start):
    tokens = dict.fromkeys(["bos_token", "eos_token"], "<|endoftext|>")
    chat = {"template": start + CHAT, "tokens": tokens}
    settings, _ = exported(llama_with(copy_of(bpe, chat=chat)), tmp_path)
    assert settings["tokenizer.chat_template"] == start + CHAT
    assert settings["tokenizer.ggml.add_bos_token"] == bool(start)
    source, template, stop = (tmp_path / "Modelfile").read_text(encoding="utf-8").splitlines()
    assert (source, stop) == ("FROM ./model.gguf", 'PARAMETER stop "<|endoftext|>"')
    texts = [json.loads(literal) for literal in re.findall(r'\{\{ (".*?") \}\}', template)]
    user, reply = '<|endoftext|><user>"', '<|endoftext|><assistant>"'
    assert texts == ['<system>"', user, '<user>"', reply, user]


def test_what_llama_cpp_cannot_run_is_refused_before_anything_is_written(bpe, tmp_path):
    lower = copy_of(bpe)
    lower.backend.normalizer = normalizers.Lowercase()
    for model, message in [
        (llama_with(bpe, preset="gpt2"), "Llama, Qwen2 and Qwen3"),
        (llama_with(bpe, preset="modern"), 'preset="llama"'),
        (llama_with(bpe, causal=False), "an encoder: its attention is bidirectional"),
        (llama_with(bpe, qkv_bias=True, own_head_dim=8), "head_dim"),
        (llama_with(bpe, qk_norm=True, rope_factor=2, rope_original_context=8), "scaled rotary"),
        (llama_with(bpe, task="classify"), "language models"),
        (llama_with(lower), "tokenizer"),
    ]:
        with pytest.raises(foretell.InputError, match=message):
            model.export(tmp_path / "new", format="gguf")
        assert not any(tmp_path.iterdir())


def test_nothing_is_overwritten(bpe, tmp_path):
    exported(llama_with(bpe), tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {"model.gguf", "Modelfile", "README.md"}
    with pytest.raises(foretell.InputError, match="not empty"):
        llama_with(bpe).export(tmp_path, format="gguf")


def test_a_missing_extra_is_named(bpe, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    monkeypatch.delitem(sys.modules, "foretell.export.gguf", raising=False)
    with pytest.raises(foretell.InputError, match=r'pip install "\.\[gguf\]"'):
        llama_with(bpe).export(tmp_path, format="gguf")
