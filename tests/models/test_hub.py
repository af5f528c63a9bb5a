"""A hub on loopback, with revisions and failures."""

import hashlib
import http.server
import json
import shutil
import threading
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants
from test_sentence_folders import sentence_folder

import foretell
from foretell.models.hub import ModelFiles
from foretell.runs.loading import StoredModel, load_backbone

OLD, NEW, NAME = "a" * 40, "b" * 40, "some/model"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.asked.append(path)
        if path.startswith("/api/"):
            revision, name = path.partition("/revision/")[2] or "main", "listing"
        else:
            revision, _, name = path.partition("/resolve/")[2].partition("/")
        commit = hub.branches.get(revision, revision)
        folder, content = hub.commits.get(commit, Path("nowhere")), b""
        if name == "listing":
            names = (it.relative_to(folder) for it in folder.rglob("*") if it.is_file())
            files = [{"rfilename": it.as_posix()} for it in names]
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
