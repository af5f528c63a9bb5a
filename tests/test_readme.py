import csv
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from conftest import ROOT, write_jsonl


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def clone(publish, encoders, tmp_path, monkeypatch):
    """Work beside the examples, with tiny models in place of the downloads."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    base = publish("llama", max_position_embeddings=128).folder
    for size in "135M", "360M":
        shutil.copytree(base, tmp_path / f"HuggingFaceTB/SmolLM2-{size}")
    shutil.copytree(encoders["mpnet"].folder, tmp_path / "sentence-transformers/all-mpnet-base-v2")
    shutil.copytree(encoders["bert"].folder, tmp_path / "sentence-transformers/all-MiniLM-L6-v2")
    shutil.copytree(encoders["deberta-v2"].folder, tmp_path / "cross-encoder/nli-deberta-v3-base")
    monkeypatch.chdir(tmp_path)


def test_the_examples_run_as_typed(command, clone):
    script = "".join(blocks("README.md", "sh"))
    commands = [shlex.split(line) for line in script.splitlines() if line.startswith("foretell ")]
    assert len(commands) >= 8
    for _, *arguments in commands:
        result = command(*arguments)
        assert result.status == 0, result.err
    for code in blocks("README.md", "python") + blocks("docs/python.md", "python"):
        exec(code, {})
    assert "p_positive" in Path("runs/labelled.csv").read_text("utf-8")


def typed_commands(page):
    """Return the arguments of each `foretell` command in a page's shell blocks, in order."""
    text = (ROOT / page).read_text("utf-8").replace("\\\n", "")
    script = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.DOTALL))
    return list(map(shlex.split, re.findall(r"^(?:\$ )?foretell (.*)", script, re.MULTILINE)))


def run_all(command, commands):
    results = [command(*arguments) for arguments in commands]
    assert [result.err for result in results if result.status] == []
    return results


def test_the_guide_to_tables_runs_as_typed(command, clone):
    trained, _ = run_all(command, typed_commands("docs/tables.md"))
    assert re.search(r"^age +number", trained.out, re.MULTILINE)
    header, *rows = Path("runs/priced.csv").read_text("utf-8-sig").splitlines()
    assert header == "description,age,seller,town,predicted_value" and len(rows) == 3


def test_the_guide_to_shipping_runs_as_typed(command, clone):
    pytest.importorskip("onnxscript")
    *_, predicted = run_all(command, typed_commands("docs/shipping.md"))
    (code,) = blocks("docs/shipping.md", "python")
    exec(code, names := {})
    assert names["labels"] == predicted.out.split()[:1]


def test_the_guide_to_entities_runs_as_typed(command, clone):
    """But the README's test trains on the letters, and the model's own entities calibrate it."""
    *commands, calibrate, _ = typed_commands("docs/tagging.md")
    trained, _, evaluated, _ = run_all(command, commands)
    assert "scores every span" in trained.err and "inner recall" in evaluated.out
    assert "predicted_entities" in Path("runs/found.csv").read_text("utf-8")

    _, run, path = calibrate[:3]
    rows = map(json.loads, Path(path).read_text("utf-8").splitlines())
    found = zip(rows, command("predict", run, path, "--json").json, strict=True)
    write_jsonl(Path(path), [row | {"spans": answer["entities"]} for row, answer in found])
    (calibrated,) = run_all(command, [calibrate])
    assert "at least 90% of the entities" in calibrated.out


def label_as_the_model_answers(command, run, path):
    """Give each row the model's answer, and the 15 that it is least sure of no class."""
    rows = list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))
    answers = zip(rows, command("predict", run, path, "--json").json, strict=True)
    ranked = sorted(answers, key=lambda pair: max(pair[1]["probabilities"].values()))
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for rank, (row, answer) in enumerate(ranked):
            writer.writerow([row["text"], "none" if rank < 15 else answer["label"]])


def label_in_turn(arguments):
    """Give the texts the five teams in turn, and stop the page as a service manager would."""
    teams = itertools.cycle(["account", "billing", "delivery", "returns", "website", "account"])
    arguments = sys.executable, "-m", *arguments, "--port", "0"
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = next(line for line in server.stderr if line.startswith("Label at"))
            with httpx.Client(base_url=said.split()[2].rstrip("."), trust_env=False) as client:
                state = client.get("state").json()
                while state["current"]:
                    action = {"action": "label", "version": state["version"]}
                    state = client.post("action", json=action | {"labels": [next(teams)]}).json()
        finally:
            server.terminate()
        assert (state["train"], state["test"]) == (20, 5)
        if sys.platform != "win32":  # which has no gentle way to end a process
            assert "foretell train classify runs/labels.csv" in server.stderr.read()


def test_the_walkthrough_runs_as_typed(command, clone):
    """But on any free port, and with made-up labels where a reader gives them."""
    session = "".join(blocks("docs/walkthrough.md", "console"))
    steps = list(map(shlex.split, re.findall(r"^\$ (.*)", session, re.MULTILINE)))
    serve, curl = steps.pop(-4), steps.pop(-3)
    label_in_turn(steps.pop(0))
    names = "train eval review calibrate compare predict".split()
    assert {it[1] for it in steps} == set(names)
    for _, name, *arguments in steps:
        if name == "calibrate":  # a random encoder can promise nothing, and must say so
            assert "no threshold reaches" in command(name, *arguments).err
            label_as_the_model_answers(command, *arguments[:2])
        result = command(name, *arguments)
        assert result.status == 0, result.err
        if name == "calibrate":
            assert "Stored a threshold" in result.out and "at least 90%" in result.out
            unsure = command("predict", *arguments[:2]).out.count("(unsure)")
            assert 5 <= unsure <= 30
    assert "Confusion matrix" in Path("runs/march.html").read_text("utf-8")
    assert "runs/april" in Path("runs/change.html").read_text("utf-8")

    _, address, _, body = curl
    expected = command("predict", serve[-1], "--json", "--text", *json.loads(body)["texts"]).json
    arguments = sys.executable, "-m", *serve, "--port", "0"
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            (url,) = re.findall(r"http://127.0.0.1:\d+", server.stderr.readline())
            url = address.replace("localhost:8000", url)
            (answer,) = httpx.post(url, json=json.loads(body), trust_env=False).json()
        finally:
            server.kill()
    assert answer["probabilities"] == pytest.approx(expected[0]["probabilities"], abs=1e-5)
    assert answer["score"] == pytest.approx(expected[0]["score"], abs=1e-4)
