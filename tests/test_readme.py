import re
import shlex
import shutil
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_examples_run_as_typed(command, publish, encoders, tmp_path, monkeypatch):
    """But for tiny models in place of the downloads."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    base = publish("llama", max_position_embeddings=128).folder
    shutil.copytree(base, tmp_path / "HuggingFaceTB/SmolLM2-135M")
    shutil.copytree(encoders["mpnet"].folder, tmp_path / "sentence-transformers/all-mpnet-base-v2")
    shutil.copytree(encoders["roberta"].folder, tmp_path / "FacebookAI/roberta-base")
    monkeypatch.chdir(tmp_path)
    script = "".join(blocks("README.md", "sh"))
    commands = [shlex.split(line) for line in script.splitlines() if line.startswith("foretell ")]
    assert len(commands) >= 8
    for _, *arguments in commands:
        result = command(*arguments)
        assert result.status == 0, result.err
    for code in blocks("README.md", "python") + blocks("docs/python.md", "python"):
        exec(code, {})
    assert "p_positive" in Path("runs/labelled.csv").read_text("utf-8")
