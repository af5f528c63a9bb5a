"""What the benchmarks share: running a command for its JSON and peak memory. POSIX only."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

# ONNX Runtime reads this as it is imported, here or in a child process.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def parser(description: str | None) -> argparse.ArgumentParser:
    # With abbreviations, a script's --prompted would swallow the --prompt that is for Foretell.
    arguments = argparse.ArgumentParser(description=description, allow_abbrev=False)
    arguments.add_argument("data", type=Path, help="the data folder; see docs/benchmarks.md")
    return arguments


def run_python(*arguments: object) -> dict[str, Any]:
    """Return the JSON that a fresh process prints, with its peak resident memory as `peak_mb`."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return json.loads(output or "{}") | {"peak_mb": usage.ru_maxrss * unit / 1e6}


def foretell(*arguments: object) -> dict[str, Any]:
    return run_python("-m", "foretell", *arguments, "--device", "cpu", "--json")


def reported(run: dict[str, Any], metric: str) -> list[Any]:
    """Return a run's own figure and its interval."""
    return [run["valid"][metric], run["valid"][f"{metric}_interval"]]


def show(name: str, result: dict[str, Any], *keys: str) -> None:
    print(name, json.dumps({key: result[key] for key in keys if key in result}), flush=True)
