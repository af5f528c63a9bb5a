"""What the benchmarks share: files of rows, and a command's JSON and peak memory. POSIX only."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# ONNX Runtime reads this as it is imported, here or in a child process.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

Row = dict[str, Any]


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or a script's flag would swallow a shorter one that is for Foretell
    )
    arguments.add_argument("data", type=Path, help="the data folder; see docs/benchmarks.md")
    return arguments


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_rows(path: Path, rows: Iterable[Row]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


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
    """Return a run's own estimate and its interval."""
    return [run["valid"][metric], run["valid"][f"{metric}_interval"]]


def show(name: str, result: dict[str, Any], *keys: str) -> None:
    """Print these keys of a result, or all of it."""
    shown = {key: result[key] for key in keys or result if key in result}
    print(name, json.dumps(shown), flush=True)
