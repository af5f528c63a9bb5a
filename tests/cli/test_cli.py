import gzip
import http.server
import os
import random
import socket
import subprocess
import sys
import threading

import pytest
from conftest import colour_questions, prose, write_jsonl

import foretell
from foretell import progress


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text(prose(600), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("run")
    foretell.train("lm", text, out=folder, steps=5)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_help_does_not_import_torch():
    result = python("-X", "importtime", "-m", "foretell", "train", "lm", "--help")
    assert "--batch-size" in result.stdout and "cyclopts" in result.stderr
    assert " torch" not in result.stderr


def test_json_has_the_promised_keys(command, text, tmp_path):
    trained = command("train", "lm", text, "--out", tmp_path, "--steps", 3, "--json")
    assert {"examples", "steps", "seconds", "tokens_per_second", "valid"} <= trained.json.keys()
    assert "Validating on 268 of 2,689 characters" in trained.err and "\x1b" not in trained.err
    evaluated = command("eval", tmp_path, text, "--json").json
    assert {"examples", "loss", "perplexity", "bits_per_byte"} <= evaluated.keys()
    scored = command("score", tmp_path, text, "--stride", 9, "--json").json
    assert (scored["tokens"], scored["window"], scored["stride"]) == (len(prose(600)), 64, 9)
    words = command(
        "score", tmp_path, "--text", "- a", "--context-text", "b", "--by", "word", "--json"
    )
    assert [item["text"] for item in words.json["items"]] == ["-", "a"]
    assert command("score", tmp_path, "--text", "", "--json").json["perplexity"] is None


def test_generate_prints_seeded_samples(command, run):
    arguments = "generate", run, "the ", "--max-tokens", 20, "--seed", 3
    one, two = command(*arguments).out, command(*arguments, "--samples", 2).out
    assert one == foretell.load(run).generate("the ", max_tokens=20, seed=3) + "\n"
    assert two.startswith(one + "the ") and two != one * 2


def test_any_text_prints_in_any_locale(run):
    result = python(
        "-m", "foretell", "generate", run, "猫", "--max-tokens", 1, PYTHONIOENCODING="ascii"
    )
    assert result.stdout.startswith("猫")
    assert "not in the model's vocabulary" in result.stderr


def test_choose_from_the_command_line(command, published, tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", colour_questions(12))
    base, run = published["llama"].folder, tmp_path / "run"
    trained = command("train", "choose", data, "--base", base, "--out", run, "--steps", 2)
    assert "Read 12 records" in trained.err and trained.out.startswith("The estimated accuracy")
    predictions = command("predict", run, data, "--json").json
    assert [len(result["probabilities"]) for result in predictions] == [
        len(question["choices"]) for question in colour_questions(12)
    ]
    assert "accuracy normalised" in command("eval", base, data, "--task", "choose").out


def test_bad_questions_are_refused_before_any_model_loads(command, tmp_path):
    (tmp_path / "a.csv").write_text("context,choice1,choice2,label\na,b,c,0\na,b,c,5\n", "utf-8")
    result = command(
        "train", "choose", tmp_path / "a.csv", "--base", "no/such", "--out", tmp_path / "r"
    )
    assert result.status == 2 and "a.csv line 3" in result.err
    assert "a.csv line 3" in command("eval", "no/such", tmp_path / "a.csv", "--task", "choose").err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.txt", None, "does not exist"),
        ("empty.txt", b"", "is empty"),
        ("blank.txt", b" \n\n", "is empty"),
        ("noise.txt", random.Random(0).randbytes(5000), "binary"),
        ("zeros.txt", b"abc\0\0\0" * 100, "binary"),
        ("cut.txt.gz", gzip.compress(prose(900).encode())[:-20], "not a whole gzip file"),
        ("short.txt", b"abc", "too short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_corpus_exits_2_with_the_cause(command, tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    result = command("train", "lm", tmp_path / name, "--out", tmp_path / "run")
    assert (result.status, result.out) == (2, "")
    assert cause in result.err and name in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--time", "soon"], "--time"),
        (["--time", "1m", "--steps", "3"], "only one"),
        (["--steps", "0"], "--steps"),
        (["--lr", "nan"], "--lr"),
        (["--width", "50", "--heads", "4"], "--heads"),
        (["--base", "x", "--layers", "2"], "--layers"),
        (["--recipe", "gpt1"], "--recipe"),
        (["--encoding", "klingon"], "--encoding"),
        (["--colour"], "--colour"),
    ],
)
def test_a_bad_option_is_named(command, text, tmp_path, flags, cause):
    result = command("train", "lm", text, "--out", tmp_path, *flags)
    assert result.status == 2 and cause in result.err


def test_a_run_is_replaced_only_on_request(command, text, tmp_path):
    arguments = "train", "lm", text, "--out", tmp_path, "--steps", 1
    command(*arguments)
    (tmp_path / "notes.txt").write_bytes(b"mine")
    before = contents(tmp_path)
    refused = command(*arguments, "--seed", 1)
    assert refused.status == 2 and "already holds a run" in refused.err
    assert command(*arguments, "--overwrite", "--valid", "missing.txt").status == 2
    assert contents(tmp_path) == before
    assert command(*arguments, "--seed", 1, "--overwrite").status == 0
    assert contents(tmp_path) != before and contents(tmp_path).keys() == before.keys()


def test_another_programs_model_is_never_replaced(command, text, published):
    result = command("train", "lm", text, "--out", published["gpt2"].folder, "--overwrite")
    assert result.status == 2 and "not a run's" in result.err


def test_a_newer_format_asks_for_an_upgrade(command, tmp_path):
    (tmp_path / "foretell.json").write_text('{"format_version": 999}', encoding="utf-8")
    assert "Upgrade" in command("generate", tmp_path).err


def test_text_given_for_a_path(command, run):
    assert command("score", run, prose(200)).status == command("generate", prose(200)).status == 2


def test_a_missing_model_folder(command, tmp_path):
    result = command("generate", tmp_path / "nothing")
    assert result.status == 2 and "no model folder" in result.err
    assert "holds no model" in command("generate", tmp_path).err


def generate_through_hub(port, cache):
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_OFFLINE": "0", "HF_HOME": str(cache)}
    return python("-m", "foretell", "generate", "no/such", NO_PROXY="127.0.0.1", **hub)


def test_an_unknown_hub_model(tmp_path):
    class EmptyHub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_HEAD = do_GET  # which asks for a file where there is no listing

    with http.server.HTTPServer(("127.0.0.1", 0), EmptyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = generate_through_hub(server.server_port, tmp_path)
        server.shutdown()
    assert result.returncode == 2 and "hub has no model of that name" in result.stderr


def test_no_network(tmp_path):
    with socket.socket() as deaf:  # bound, so that the port is ours, but not listening
        deaf.bind(("127.0.0.1", 0))
        result = generate_through_hub(deaf.getsockname()[1], tmp_path)
    assert result.returncode == 2 and "network" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_demo_prints_perplexity_and_a_sample_and_keeps_earlier_demos(
    command, tmp_path, monkeypatch
):
    monkeypatch.setattr("foretell.cli.demo._TIME", "0.2s")
    monkeypatch.setattr("foretell.cli.demo._COUNTING_STEPS", 5)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    result = command("demo")
    assert "Perplexity" in result.out and "A sample" in result.out
    assert foretell.load(tmp_path / "runs/demo-2").task == "lm"
    assert "Counting" in result.out
    assert "<html" in (tmp_path / result.out.split()[-1]).read_text(encoding="utf-8")


def test_progress_is_plain_lines_off_a_terminal_and_text_stays_text(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with progress.shown(), progress.track("Training") as update:
        update(0.5, "loss 1.000")
        progress.notify("[red]\x1b[2J:smile:")
    assert capsys.readouterr().err == "Training 50%: loss 1.000, 0:00 left\n[red]\\x1b[2J:smile:\n"


def test_without_out_a_run_is_named_after_its_data(command, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("train", "lm", text, "--steps", 1).status == 0
    assert foretell.load(f"runs/{text.stem}").task == "lm"
    assert "already holds a run" in command("train", "lm", text, "--steps", 1).err
