"""foretell-runtime, installed in fresh environments outside the checkout: `make test-runtime`.

These tests need pip's package index, and Git.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
import venv
import zipfile

import pytest
from conftest import FIXTURES, ROOT, assert_close, colour_texts, prose, records_for, write_jsonl

import foretell

LIMIT = 230e6  # bytes, without the bytecode that Python can make for itself
SERVE = "foretell-runtime[serve]"
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
CLASSES = colour_texts(60)


def with_nested_spans(text):
    return {"text": f"red cat {text}", "spans": [[0, 7, "pet"], [0, 3, "colour"]]}


def with_columns(text, index):
    age, town = index % 7, ["York", "Bath", None][index % 3]
    return {"text": text, "age": age, "town": town, "label": age + 3 * (town == "York")}


TRAINING = {
    "classes": ("classify", CLASSES),
    "several labels": ("classify", [row | {"label": [row["label"], "any"]} for row in CLASSES]),
    "pairs": ("classify", [row | {"text_pair": prose(3, at)} for at, row in enumerate(CLASSES)]),
    "numbers": ("regress", [row | {"label": len(row["label"])} for row in CLASSES]),
    "entities": ("tag", records_for("tag", 60)),
    "nested entities": ("tag", [with_nested_spans(row["text"]) for row in CLASSES]),
    "table": ("regress", [with_columns(row["text"], index) for index, row in enumerate(CLASSES)]),
}
OWN_OPTIONS = {"table": {"feature_column": ["age", "town"]}}
STORED = {"small": "small-student", "tiny": "tiny-student", "calibrated": "threshold-fitted"}


def run(*command, status=0, **given):
    done = subprocess.run(
        list(map(str, command)), env=ENVIRONMENT, capture_output=True, encoding="utf-8", **given
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


class Install:
    """An environment that holds only what is installed in it, and so not even pip."""

    def __init__(self, folder, requirement):
        venv.create(folder, symlinks=os.name != "nt")
        self.folder, scripts = folder, folder / ("Scripts" if os.name == "nt" else "bin")
        self.python, self.command = scripts / "python", scripts / "foretell"
        self.add(requirement)

    def add(self, requirement):
        pip = sys.executable, "-m", "pip", "--python", self.python
        run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)

    def check(self):
        files = (path for path in self.folder.rglob("*") if not path.is_symlink())
        sizes = [path.stat().st_size for path in files if path.is_file() and path.suffix != ".pyc"]
        assert LIMIT / 2 < sum(sizes) < LIMIT
        found = "import importlib.util as u; print(*map(u.find_spec, ['torch', 'matplotlib']))"
        assert run(self.python, "-c", found).stdout.split() == ["None", "None"]
        assert run(self.command, "--version").stdout.strip() == foretell.__version__


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, with any changes that are not committed."""
    folder = tmp_path_factory.mktemp("source")
    for name in "src", "runtime":
        shutil.copytree(ROOT / name, folder / name)
    for name in "LICENSE", "README.md", "pyproject.toml", ".gitignore":
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", source / "runtime", cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return Install(tmp_path_factory.mktemp("installed"), f"{wheel}[serve]")


@pytest.fixture(scope="module", params=[*TRAINING, *STORED])
def model(request, tmp_path_factory):
    """A folder with a run, its export, and new rows."""
    folder = tmp_path_factory.mktemp("model")
    task, rows = TRAINING.get(request.param, TRAINING["classes"])
    if request.param in STORED:
        shutil.copytree(FIXTURES / "format-3" / STORED[request.param], folder / "run")
    else:
        options = {"base": FIXTURES / "random-bert", "depth": 1, "steps": 30, "lr": 1e-2}
        options |= OWN_OPTIONS.get(request.param, {})
        foretell.train(task, rows, out=folder / "run", **options)
    foretell.load(folder / "run").export(folder / "export", format="onnx")
    write_jsonl(folder / "rows.jsonl", [row | {"half": at % 2} for at, row in enumerate(rows)])
    return folder


def answers_of(install, model):
    return json.loads(
        run(install.command, "predict", "export", "rows.jsonl", "--json", cwd=model).stdout
    )


def test_the_wheel_installs_within_the_limit(installed):
    installed.check()


def test_an_export_gives_its_runs_answers(installed, model):
    expected = foretell.load(model / "run").predict(model / "rows.jsonl")
    assert_close(answers_of(installed, model), expected)
    script = (
        "import foretell, json; print(json.dumps(foretell.load('export').predict('rows.jsonl')))"
    )
    assert_close(json.loads(run(installed.python, "-c", script, cwd=model).stdout), expected)


def test_an_export_is_evaluated_as_its_run(installed, model):
    flags = "--group-by", "half", "--report", "page.html", "--json"
    done = run(installed.command, "eval", "export", "rows.jsonl", *flags, cwd=model)
    found = json.loads(done.stdout)
    expected = foretell.load(model / "run").evaluate(model / "rows.jsonl")
    metrics = {name: value for name, value in expected.items() if isinstance(value, float)}
    assert metrics and {name: found[name] for name in metrics} == pytest.approx(metrics, abs=1e-4)
    assert len(found["groups"]) == 2 and "half" in (model / "page.html").read_text("utf-8")


@pytest.mark.parametrize("model", ["calibrated", "table", "nested entities"], indirect=True)
def test_an_export_is_served_and_a_run_is_refused(installed, model):
    original = foretell.load(model / "run")
    refusal = run(installed.command, "predict", "run", "rows.jsonl", status=2, cwd=model).stderr
    assert "run is a run folder, so it needs PyTorch, which foretell-runtime leaves out" in refusal

    command = [installed.command, "serve", "export", "--port", "0"]
    texts = ["red cat on a mat", "the mat"]
    if "contributions" in original.summary:
        texts = [
            {"text": texts[0], "age": 3, "town": "York"},
            {"text": "", "age": None, "town": "Ely"},
        ]
    given = {"cwd": model, "env": ENVIRONMENT, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **given) as server:
        try:
            (address,) = re.findall(r"http://127\.0\.0\.1:\d+", server.stderr.readline())
            body, headers = json.dumps({"texts": texts}), {"Content-Type": "application/json"}
            request = urllib.request.Request(f"{address}/predict", body.encode(), headers)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(request, timeout=60) as response:
                assert_close(json.load(response), original.predict(texts))
        finally:
            server.terminate()


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_an_sdist_gives_the_same_wheel_and_that_has_all_of_foretells_files(source, wheel, tmp_path):
    builder = Install(tmp_path / "builder", "build")
    run(builder.python, "-m", "build", "--outdir", tmp_path / "sdist", source / "runtime")
    assert contents(wheel) == contents(tmp_path / "sdist" / wheel.name)  # built from the sdist
    run(builder.python, "-m", "build", "--wheel", "--outdir", tmp_path / "full", source)
    full, runtime = (
        {name: data for name, data in contents(path).items() if name.startswith("foretell/")}
        for path in (next((tmp_path / "full").iterdir()), wheel)
    )
    assert "foretell/py.typed" in full and full == runtime


@pytest.mark.parametrize("model", ["calibrated"], indirect=True)
def test_it_installs_from_git_and_its_advice_adds_the_server(source, model, tmp_path):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in ["init"], ["add", "."], [*identity, "commit", "--message", "Test"]:
        run("git", *arguments, cwd=source)
    install = Install(tmp_path, f"git+{source.as_uri()}#subdirectory=runtime")
    advice = run(install.command, "serve", "export", status=2, cwd=model).stderr
    assert f'pip install "{SERVE}"' in advice
    install.add(SERVE)
    run(install.python, "-c", "import foretell.server.routes, uvicorn")
    install.check()
    assert_close(
        answers_of(install, model), foretell.load(model / "run").predict(model / "rows.jsonl")
    )
