"""A hub on loopback, with revisions and failures."""

import hashlib
import http.server
import json
import re
import shutil
import threading
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import transformers
from conftest import colour_texts, write_jsonl
from huggingface_hub import constants
from test_sentence_folders import sentence_folder

import foretell
from foretell.checkpoints.loading import StoredModel, load_backbone
from foretell.models.hub import ModelFiles

OLD, NEW, NAME = "a" * 40, "b" * 40, "some/model"


def tree_entry(folder, name):
    content = (folder / name).read_bytes()
    oid = hashlib.sha1(content).hexdigest()
    return {"type": "file", "path": name.as_posix(), "size": len(content), "oid": oid}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.asked.append(path)
        if "/tree/" in path:
            revision, name = path.partition("/tree/")[2], "tree"
        elif path.startswith("/api/"):
            revision, name = path.partition("/revision/")[2] or "main", "listing"
        else:
            revision, _, name = path.partition("/resolve/")[2].partition("/")
        commit = hub.branches.get(revision, revision)
        folder, content = hub.commits.get(commit, Path("nowhere")), b""
        names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
        if name == "tree":
            content = json.dumps([tree_entry(folder, file) for file in names]).encode()
        elif name == "listing":
            files = [{"rfilename": name.as_posix()} for name in names]
            content = json.dumps({"id": NAME, "sha": commit, "siblings": files}).encode()
        elif (folder / name).is_file():
            content = (folder / name).read_bytes()
        status = hub.statuses.get(name) or hub.statuses.get("*") or (200 if content else 404)
        if status == "stall":
            hub.over.wait()
            return b""
        self.send_response(status)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("X-Error-Code", {404: "EntryNotFound", 401: "GatedRepo"}.get(status, ""))
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(published, tmp_path, monkeypatch):
    old = Path(shutil.copytree(published["llama"].folder, tmp_path / "old"))
    (old / "chat_template.jinja").write_text("a template", encoding="utf-8")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits = {OLD: old, NEW: Path(published["gpt2"].folder)}
        server.branches, server.statuses = {"main": OLD, "v2": NEW}, {}
        server.asked, server.over = [], threading.Event()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.mark.parametrize("listing", [200, 404, 503])
@pytest.mark.parametrize("status", [429, 502])
def test_a_file_that_the_hub_fails_to_serve_is_not_taken_for_absent(command, hub, listing, status):
    hub.statuses = {"listing": listing, "chat_template.jinja": status}
    with pytest.raises(foretell.InputError, match=f"HTTP {status} for chat_template.jinja"):
        foretell.load(NAME)
    assert command("score", NAME, "--text", "a").status == 2
    hub.statuses = {"listing": listing}
    assert load_backbone(NAME).tokenizer.chat["template"] == "a template"


@pytest.mark.parametrize("failure", [503, "stall"])
def test_a_cached_model_loads_while_the_hub_is_down(hub, monkeypatch, failure):
    expected, info = foretell.load(NAME).score("the cat"), huggingface_hub.model_info
    hub.statuses = {"*": failure}
    monkeypatch.setattr(
        huggingface_hub,
        "model_info",
        lambda name, revision, timeout: info(name, revision=revision, timeout=timeout / 30),
    )
    assert foretell.load(NAME).score("the cat") == expected


def test_a_revision_is_named_and_resolved(command, hub, published):
    expected = foretell.load(published["gpt2"].folder).score("the cat").log_prob
    for revision in "v2", NEW:
        assert ModelFiles(f"{NAME}@{revision}").revision == NEW
        assert foretell.load(f"{NAME}@{revision}").score("the cat").log_prob == expected
    assert command("score", f"{NAME}@v2", "--text", "the cat").status == 0
    assert ModelFiles(NAME).revision == OLD and ModelFiles(hub.commits[OLD]).revision is None


@pytest.mark.parametrize("listing", [200, 404])
def test_all_files_come_from_one_commit(hub, listing):
    hub.statuses = {"listing": listing}
    stored = StoredModel(NAME)
    hub.branches["main"] = NEW
    assert stored.backbone().family == "llama"


def test_a_gated_model_asks_to_log_in(hub):
    hub.statuses = {"listing": 200, "*": 401}
    with pytest.raises(foretell.InputError, match="hf auth login"):
        foretell.load(NAME)


def test_a_nested_encoder_comes_from_the_hub(hub, encoders, tmp_path):
    options = {"place": "0_Transformer", "pooling": {"pooling_mode": "cls"}}
    hub.commits[OLD] = sentence_folder(encoders["bert"].folder, tmp_path / "nested", **options)
    assert load_backbone(NAME).pooling == "cls"


def test_a_missing_run_is_not_looked_up(command, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("some").mkdir()
    Path("a.txt").write_text("a cat", encoding="utf-8")
    result = command("predict", NAME, "a.txt")
    assert result.status == 2 and "No such run" in result.err
    with pytest.raises(foretell.InputError, match=f"No such run.*{NAME}@main"):
        foretell.load(NAME)
    assert not hub.asked
    assert foretell.load(f"{NAME}@main").task == "lm"


def test_a_missing_run_is_not_blamed_on_the_hub(command, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which has no folder of runs yet
    result = command("generate", "runs/letters")
    assert result.status == 2 and "No such run, and no model folder: runs/letters" in result.err
    with pytest.raises(foretell.InputError, match="No such run"):
        foretell.load("runs/letters")
    assert not hub.asked
    for status in 401, 503:  # any other name may be meant for either
        hub.statuses = {"*": status}
        with pytest.raises(foretell.InputError, match="no run or folder out/letters, and"):
            foretell.load("out/letters")


@pytest.fixture
def first_token_model(hub, encoders, tmp_path):
    """Publish a model that pools by its first token, and return its vectors."""
    pooling = {"pooling_mode": "cls"}
    folder = sentence_folder(encoders["bert"].folder, tmp_path / "cls", pooling=pooling)
    (folder / ".gitattributes").write_text("*.safetensors filter=lfs", encoding="utf-8")
    hub.commits[OLD] = folder
    return foretell.load(folder).embed(["the cat sat"])


def answer_after(monkeypatch, seconds):
    """Make the hub take so long to list files, without the wait."""

    def model_info(name, revision, timeout):
        if timeout < seconds:
            raise TimeoutError
        return huggingface_hub.hf_api.api.model_info(name, revision=revision)

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)


AS_TRANSFORMERS_LEAVES_IT = ["config.json", "tokenizer.json", "model.safetensors"]


@pytest.mark.parametrize("cached", [["config.json"], AS_TRANSFORMERS_LEAVES_IT])
def test_a_slow_hub_supplies_what_the_cache_lacks(hub, first_token_model, monkeypatch, cached):
    for name in cached:
        huggingface_hub.hf_hub_download(NAME, name)
    hub.branches["main"] = NEW  # the rest must come from the commit that is cached
    answer_after(monkeypatch, 5)
    np.testing.assert_array_equal(foretell.load(NAME).embed(["the cat sat"]), first_token_model)
    answer_after(monkeypatch, float("inf"))
    np.testing.assert_array_equal(foretell.load(NAME).embed(["the cat sat"]), first_token_model)


@pytest.mark.parametrize("more", [[], ["modules.json"]])
def test_a_pooling_that_the_cache_cannot_tell_is_not_guessed(
    command, hub, first_token_model, monkeypatch, tmp_path, more
):
    for name in AS_TRANSFORMERS_LEAVES_IT + more:
        huggingface_hub.hf_hub_download(NAME, name)
    answer_after(monkeypatch, float("inf"))
    with pytest.raises(foretell.InputError, match="Load it once with a network"):
        foretell.load(NAME)
    data = write_jsonl(tmp_path / "a.jsonl", colour_texts(9))
    result = command("train", "classify", data, "--base", NAME, "--out", tmp_path / "run")
    assert result.status == 2 and "the cache does not say" in result.err
    answer_after(monkeypatch, 5)
    assert command("train", "classify", data, "--base", NAME, "--out", tmp_path / "run").status == 0
    assert load_backbone(tmp_path / "run").pooling == "cls"


def test_a_plain_encoder_loads_offline_from_its_folder_or_a_whole_download(
    hub, encoders, tmp_path, monkeypatch
):
    hub.commits[OLD] = folder = Path(shutil.copytree(encoders["bert"].folder, tmp_path / "plain"))
    (folder / ".gitattributes").write_text("*.safetensors filter=lfs", encoding="utf-8")
    for name in AS_TRANSFORMERS_LEAVES_IT:
        huggingface_hub.hf_hub_download(NAME, name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(foretell.InputError, match="its cached folder: ") as refusal:
        foretell.load(NAME)
    assert load_backbone(str(refusal.value).partition("folder: ")[2]).family == "bert"
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    huggingface_hub.snapshot_download(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_backbone(NAME).family == "bert"


@pytest.mark.parametrize("on_hub", [True, False])
def test_the_advice_for_a_sentencepiece_model_hides_nothing(
    command, hub, encoders, tmp_path, monkeypatch, on_hub
):
    source = Path(encoders["deberta-v2"].folder)
    hub.commits[OLD] = folder = Path(shutil.copytree(source, tmp_path / "spm"))
    (folder / "tokenizer.json").rename(folder / "spm.model")
    monkeypatch.chdir(tmp_path)
    model = NAME if on_hub else folder
    result = command("attention", model, "a cat", "--out", "a.html")
    with pytest.raises(foretell.InputError, match="no tokenizer.json") as refusal:
        foretell.load(model)
    assert result.status == 2 and str(refusal.value) in result.err

    class AutoTokenizer:  # the real one needs the sentencepiece package to convert the file
        @staticmethod
        def from_pretrained(path):
            return transformers.PreTrainedTokenizerFast(tokenizer_file=f"{path}/spm.model")

    advice = re.search(r"sentencepiece: (.*\))\.", str(refusal.value))[1]
    exec(advice, {"huggingface_hub": huggingface_hub, "AutoTokenizer": AutoTokenizer, "NEW": "new"})
    assert load_backbone("new" if on_hub else folder).family == "deberta-v2"
    assert not Path(NAME).exists()
