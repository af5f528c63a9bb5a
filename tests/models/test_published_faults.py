"""Published folders as they really come, and a hub on loopback that serves files but no listing."""

import errno
import hashlib
import http.server
import json
import os
import pickle
import random
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import safetensors.torch
import tokenizers
from conftest import reference_model
from tokenizers import decoders, models, normalizers

import foretell
from foretell.checkpoints.loading import load_backbone
from foretell.tokens.tokenizer import Tokenizer


@pytest.fixture
def folder(published, tmp_path):
    return Path(shutil.copytree(published["gpt2"].folder, tmp_path / "model"))


def update(path, **values):
    earlier = json.loads(path.read_bytes()) if path.exists() else {}
    path.write_text(json.dumps(earlier | values), encoding="utf-8")


def greedy(folder, prompt="the cat"):
    return foretell.load(folder).generate(prompt, max_tokens=8, temperature=0)


def says(monkeypatch, tokens):
    drawn = iter(tokens)
    monkeypatch.setattr("foretell.inference.sampling.choose_token", lambda *_: next(drawn))


def byte_fallback():
    """Laid out as Llama 2's."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abc"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(
        models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True)
    )
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = (
        decoders.Replace("▁", " "),
        decoders.ByteFallback(),
        decoders.Fuse(),
        decoders.Strip(" ", 1, 0),
    )
    backend.decoder = decoders.Sequence(list(steps))
    return Tokenizer(backend, start=1, end=2)


def test_streamed_text_is_whole_wherever_the_prompt_ends(bpe):
    draw = random.Random(0)
    for tokenizer in bpe, byte_fallback():
        for _ in range(200):
            prompt, rest = ("".join(draw.choices("ab é日🙂\ufffd", k=6)) for _ in range(2))
            before, whole = tokenizer.encode(prompt).tolist(), tokenizer.encode(prompt + rest)
            if whole[: len(before)].tolist() == before:
                assert (
                    "".join(tokenizer.decode_stream(before, whole[len(before) :].tolist())) == rest
                )


def test_bytes_that_spell_nothing_are_marked_and_spoil_no_other_text():
    tokenizer = byte_fallback()
    emoji, letter, stray = tokenizer.encode("🙂")[1:].tolist(), len(tokenizer) - 1, 3 + 0xFF
    assert "".join(tokenizer.decode_stream([], [*emoji, stray, letter, stray])) == "🙂\ufffdc\ufffd"


def test_the_tokenizers_own_start_and_end_win_with_a_notice(command, folder, bpe, monkeypatch):
    word, expected = int(bpe.encode(" sat").item()), foretell.load(folder).score("the cat")
    update(folder / "config.json", bos_token_id=word, eos_token_id=word)
    update(folder / "generation_config.json", eos_token_id=word)
    update(
        folder / "tokenizer_config.json",
        bos_token="<|endoftext|>",
        eos_token={"content": "<|endoftext|>"},
    )
    assert foretell.load(folder).score("the cat") == expected
    says(monkeypatch, [word, 0])
    result = command("generate", folder, "it")
    assert result.out == "it sat\n" and "disagree" in result.err


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_any_end_token_ends_sampling_in_a_run_too(folder, tmp_path, monkeypatch, bpe, file):
    word, other_end = int(bpe.encode(" sat").item()), 5
    update(folder / file, eos_token_id=[0, other_end])
    foretell.train("lm", ["the cat sat " * 30], base=folder, out=tmp_path / "run", steps=1)
    for model in folder, tmp_path / "run":
        says(monkeypatch, [word, other_end, word, 0])
        assert greedy(model) == "the cat sat"


def test_added_tokens_are_read_beside_a_vocabulary(tmp_path, bpe):
    size = len(bpe)
    reference_model("gpt2", size + 2, eos_token_id=size + 1).save_pretrained(tmp_path)
    bpe.backend.model.save(str(tmp_path))
    update(tmp_path / "added_tokens.json", **{"[EOS]": size + 1, "[PORT]": size})
    update(tmp_path / "tokenizer_config.json", eos_token="[EOS]")
    tokenizer = load_backbone(tmp_path).tokenizer
    assert tokenizer.encode("the cat[PORT]").tolist() == [*bpe.encode("the cat"), size]
    assert tokenizer.end == size + 1 and size + 1 not in tokenizer.encode("[EOS]")


def test_a_vocabulary_with_other_start_and_end_tokens(folder):
    trained = tokenizers.implementations.ByteLevelBPETokenizer()
    trained.train_from_iterator(
        ["a cat"], special_tokens=["<pad>", "<s>", "</s>"], show_progress=False
    )
    (folder / "tokenizer.json").unlink()
    trained.save_model(str(folder))
    for name in "config.json", "generation_config.json":
        update(folder / name, bos_token_id=50256, eos_token_id=50256)  # GPT-2's, left as they were
    update(folder / "config.json", vocab_size=len(load_file(folder)["transformer.wte.weight"]))
    tokenizer = load_backbone(folder).tokenizer
    assert (tokenizer.start, tokenizer.end) == (1, 2)


def load_file(folder):
    return safetensors.torch.load_file(folder / "model.safetensors")


def test_a_tied_matrix_may_be_stored_as_the_head_alone(folder):
    expected, weights = (
        greedy(folder),
        {name: weight.clone() for name, weight in load_file(folder).items()},
    )
    weights["lm_head.weight"] = weights.pop("transformer.wte.weight")
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    assert greedy(folder) == expected


def test_a_stale_shard_index_is_passed_over(folder):
    expected = greedy(folder)
    update(folder / "model.safetensors.index.json", weight_map={"a": "model-00001.safetensors"})
    assert greedy(folder) == expected


def test_a_pickled_model_scores_the_same(folder):
    model, text = foretell.load(folder), "a <|endoftext|>"
    assert pickle.loads(pickle.dumps(model)).score(text) == model.score(text)


def test_a_full_disk_is_not_blamed_on_the_network(monkeypatch):
    def download(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(foretell.InputError, match="is full.*HF_HOME"):
        foretell.load("some/model")


def test_files_are_fetched_by_name_and_no_weights_for_what_cannot_work(folder, encoders, tmp_path):
    update(folder / "config.json", bos_token_id=5, eos_token_id=5)
    update(folder / "tokenizer_config.json", bos_token="<|endoftext|>", eos_token="<|endoftext|>")
    served, asked = {"decoder": folder, "encoder": Path(encoders["bert"].folder)}, []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, _, model, *_, name = self.path.split("/")
            asked.append((model, name))
            path = served.get(model, tmp_path) / name
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("X-Error-Code", "" if content else "EntryNotFound")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    program = """
import contextlib, foretell.cli
with contextlib.suppress(SystemExit):
    foretell.cli.main(["generate", "some/encoder"])
foretell.cli.main(["generate", "some/decoder", "the cat", "--temperature=0", "--max-tokens=8"])
"""
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        environment = (
            os.environ | hub | {"HF_HUB_CACHE": str(tmp_path / "cache"), "NO_PROXY": "127.0.0.1"}
        )
        result = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, encoding="utf-8"
        )
        server.shutdown()
    assert result.stdout == greedy(folder) + "\n", result.stderr
    assert "bidirectional" in result.stderr and "disagree" in result.stderr
    assert {name for model, name in asked if model == "encoder"} == {"config.json"}


@pytest.mark.parametrize("kind", ["published", "run"])
def test_a_loaded_model_outlives_changes_to_its_files(folder, tmp_path, kind):
    if kind == "run":
        base, folder = folder, tmp_path / "run"
        foretell.train("lm", ["the cat sat " * 30], base=base, out=folder, steps=1)
    model, path = foretell.load(folder), folder / "model.safetensors"
    expected = model.score("the cat")
    for content in bytes(path.stat().st_size), b"":
        path.write_bytes(content)  # in place, as cp does
        assert model.score("the cat") == expected


def test_weights_that_change_while_they_are_read_are_refused(folder, monkeypatch):
    def read(path, **options):
        os.utime(path, (1, 1))
        return load(path, **options)

    load = safetensors.torch.load_file
    monkeypatch.setattr(safetensors.torch, "load_file", read)
    with pytest.raises(foretell.InputError, match="overwritten while it was being read"):
        foretell.load(folder)
