"""Plant an error in a copy of each sampler, and see that a test fails.

Each TOML file here lists `[[error]]`s: `sampler`, `error` in words, `file`, its `old` and `new` text, and `test`.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import markdown_table

ROOT = Path(__file__).parents[2]
_TESTS_FAILED = 1


def listed_errors(families: Sequence[str] = ()) -> list[dict[str, str]]:
    files = [path for path in sorted(Path(__file__).parent.glob("*.toml")) if not families or path.stem in families]
    return [error for path in files for error in tomllib.loads(path.read_text())["error"]]


def is_caught(error: dict[str, str], folder: Path) -> bool:
    for name in ("bayesgen", "bayesgen_cli", "kernels", "tests", "configs", "docs"):
        shutil.copytree(ROOT / name, folder / name, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    source = (path := folder / error["file"]).read_text()
    if source.count(error["old"]) != 1:
        raise ValueError(f"{error['file']} must hold this once: {error['old']}")
    path.write_text(source.replace(error["old"], error["new"]))
    environment = os.environ | {"PYTHONPATH": f"{folder}:{folder / 'kernels'}", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=line", error["test"]]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    caught = done.returncode == _TESTS_FAILED
    # A crash would say nothing of the test's power.
    if done.returncode > _TESTS_FAILED or (caught and not any(word in done.stdout for word in ("assert", "Assertion"))):
        raise RuntimeError(f"{error['test']} did not fail on an assertion:\n{done.stdout[-2000:]}")
    return caught


def run(folder: Path) -> str:
    rows = []
    for error in listed_errors():
        test = Path(error["test"].partition("::")[0]).name
        rows.append([error["sampler"], error["error"], f"`{test}`" if is_caught(error, folder) else "**None**"])
    return markdown_table(["Sampler", "Planted error", "Test that fails"], rows)
