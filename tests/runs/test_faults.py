"""Faults around a run: streams, signals, disks, damage, other writers and long examples."""

import errno
import io
import json
import os
import pickle
import shutil
import signal
import sys
import tempfile

import pytest
import safetensors.torch
import torch
from conftest import FIXTURES, colour_texts, prose, records_for, tiny, write_jsonl

import foretell
from foretell.checkpoints import folder as run_folder
from foretell.files import output
from foretell.models.backbone import Backbone
from foretell.runs import atomic
from foretell.tokens.tree import Tree

TINY = {"base": "scratch", "layers": 1, "width": 16, "steps": 2}
FLAGS = [part for name, value in TINY.items() for part in (f"--{name}", value)]


class Failing(io.StringIO):
    def __init__(self, number):
        super().__init__()
        self.number = number

    def write(self, text):
        raise OSError(self.number, os.strerror(self.number))


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    foretell.train("tag", records_for("tag", 12), out=folder, **TINY)
    return folder


@pytest.mark.parametrize(("number", "status"), [(errno.EPIPE, 0), (errno.ENOSPC, 2)])
def test_the_file_is_whole_whatever_happens_to_stdout(command, run, tmp_path, number, status):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", Failing(number))
        result = command("predict", run, "--text", "a", "b", "--json", "--out", tmp_path / "a.json")
    assert result.status == status and ("stdout" in result.err) == bool(status)
    assert len(json.loads((tmp_path / "a.json").read_bytes())) == 2


@pytest.mark.parametrize("number", [errno.EPIPE, errno.ENOSPC])
def test_a_run_outlives_the_reader_of_its_notices(command, tmp_path, number):
    data = write_jsonl(tmp_path / "a.jsonl", records_for("tag", 12))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", Failing(number))
        assert command("train", "tag", data, "--out", tmp_path / "run", *FLAGS).status == 0
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize("moment", ["beside", "write"])
def test_sigterm_leaves_no_file(command, run, tmp_path, monkeypatch, moment):
    def terminate(*_):
        assert not (tmp_path / "a.csv").exists()
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(
        foretell.api.predicting if moment == "beside" else output._Delimited, moment, terminate
    )
    assert command("predict", run, "--text", "a", "--out", tmp_path / "a.csv").status == 143
    assert not list(tmp_path.iterdir())


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(foretell.InputError, match="already exists"):
        with output.rows_saved_to(tmp_path / "a.csv"):
            (tmp_path / "a.csv").write_bytes(b"mine")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


@pytest.mark.parametrize("task", ["lm", "classify"])
def test_a_run_inside_the_input_folder_is_no_data(tmp_path, task):
    for number, record in enumerate(colour_texts(24, longest=30)):
        (tmp_path / record["label"]).mkdir(exist_ok=True)
        (tmp_path / record["label"] / f"{number}.txt").write_text(record["text"], "utf-8")
    first, again = (
        foretell.train(task, tmp_path, out=tmp_path / "run", resume=True, **TINY) for _ in range(2)
    )
    assert first.summary["examples"] == again.summary["examples"] == 24


def test_a_full_temporary_folder(tmp_path, monkeypatch, published):
    monkeypatch.setattr(tempfile, "TemporaryFile", no_room)
    with pytest.raises(foretell.InputError, match="temporary folder: No space.*TMPDIR"):
        foretell.train("lm", [prose(300)], out=tmp_path, **TINY)
    monkeypatch.setattr("foretell.models.frozen._MAX_IN_MEMORY", 0)
    options = {"base": published["llama"].folder, "freeze": 1, "epochs": 2}
    assert foretell.train("tag", records_for("tag", 9), out=tmp_path, **options).summary


@pytest.mark.parametrize("name", ["lr", "weight_decay", "epochs", "batch_size"])
def test_a_huge_number_is_named(tmp_path, name):
    options = TINY | {name: 10**60 if name == "batch_size" else 1e60}
    with pytest.raises(
        foretell.InputError,
        match="lower `lr` or `weight_decay`" if name == "weight_decay" else name[:2],
    ):
        foretell.train("tag", records_for("tag", 12), out=tmp_path, **options)


def damaged(value, depth):
    """Yield copies with one part missing, or of the wrong kind."""
    for key, part in value.items():
        yield {name: item for name, item in value.items() if name != key}
        for wrong in None, "x", -1, [[]]:
            yield value | {key: wrong}
        if isinstance(part, dict) and depth and key in ("task_settings", "tokens", "origin"):
            yield from (value | {key: item} for item in damaged(part, depth - 1))


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_damaged_description_gives_a_result_or_an_input_error(run, tmp_path):
    path = shutil.copytree(run, tmp_path / "run") / "foretell.json"
    refused = []
    for description in damaged(whole := json.loads(path.read_bytes()), 1):
        path.write_text(json.dumps(description), "utf-8")
        try:
            assert foretell.load(path.parent).evaluate(records_for("tag", 2))["examples"] == 2
        except foretell.InputError:
            refused.append(description)
    for key in whole:
        assert {name: value for name, value in whole.items() if name != key} in refused
        assert whole | {key: [[]]} in refused


def test_another_runs_tokenizer_or_optimiser_is_refused(tmp_path):
    expected = json.loads((FIXTURES / "format-1" / "expected.json").read_bytes())["unfinished"]
    other = shutil.copytree(FIXTURES / "format-1" / "unfinished", tmp_path / "run")
    state = safetensors.torch.load((other / "resume.safetensors").read_bytes())
    cut = {
        name: tensor[..., :1].clone() if tensor.ndim else tensor for name, tensor in state.items()
    }
    safetensors.torch.save_file(cut, other / "resume.safetensors")
    with pytest.raises(foretell.InputError, match="resume.safetensors is truncated or corrupt"):
        foretell.train(**expected, out=other, resume=True)
    shutil.copy(FIXTURES / "format-1-pretrained" / "base" / "tokenizer.json", other)
    with pytest.raises(foretell.InputError, match="tokenizer.json is not the one"):
        foretell.load(other)


def test_a_run_loads_at_whatever_moment_its_files_move(run, tmp_path, monkeypatch):
    folder, current = shutil.copytree(run, tmp_path / "run"), atomic.current

    def current_then_moved(*arguments):
        path = current(*arguments)
        if next(countdown, None) == 0:
            atomic._settle(folder)
        return path

    monkeypatch.setattr(atomic, "current", current_then_moved)
    for moment in range(12):
        countdown = iter(range(moment, -1, -1))
        shutil.copytree(run, folder / ".written", dirs_exist_ok=True)
        assert foretell.load(folder).task == "tag"
    assert run_folder.is_run(folder)


def test_a_pickled_model_scores_the_same(published):
    model, text = foretell.load(published["gpt2"].folder), "the <|endoftext|> cat"
    assert pickle.loads(pickle.dumps(model)).score(text) == model.score(text)


@pytest.mark.parametrize("by", [None, "word", "line"])
def test_each_row_is_scored_after_its_own_context(published, tmp_path, by):
    model, contexts = foretell.load(published["gpt2"].folder), ["the cat", "a red bird"]
    (tmp_path / "a.csv").write_text("cue,text\nthe cat, sat on\na red bird, sat on\n", "utf-8")
    score = model.score_file(tmp_path / "a.csv", "then ", context_column="cue", by=by)
    each = [model.score(" sat on", f"then {context}", by=by) for context in contexts]
    assert score.log_prob == pytest.approx(sum(score.log_prob for score in each), abs=1e-4)
    wanted = [item.log_prob for score in each for item in score.items or ()]
    assert [item.log_prob for item in score.items or ()] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("with_lm_loss", [False, True])
def test_a_long_example_is_read_in_passes_with_the_same_gradients(bpe, with_lm_loss):
    backbone = Backbone(tiny(vocab_size=len(bpe)), bpe, with_lm_loss=with_lm_loss)
    trees = [Tree(bpe.encode(prose(40, seed))[:20]) for seed in range(6)]
    transformer, sizes, gradients = backbone.transformer, [], []
    transformer.blocks[0].register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    for transformer.recompute_above in 1000, 40:
        sizes.clear()
        states, losses = backbone.pooled(trees)
        loss = states.sin().sum() + sum(losses.values())
        gradients.append(torch.autograd.grad(loss, transformer.embedding)[0])
    assert sizes == [40] * 6  # three passes, each computed again for its gradients
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
