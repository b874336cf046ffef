"""Scripts that follow the first release's manual keep working."""

import pkgutil
from pathlib import Path

import pytest

from tests.test_docs import run_blocks

HERE = Path(__file__).parent
EXAMPLES = dict(section.split("\n", 1) for section in (HERE / "released_examples.md").read_text().split("\n## ")[1:])


def test_every_documented_name_is_still_there():
    names = (HERE / "released_names.txt").read_text().split()
    assert len(names) > 50 and all(callable(pkgutil.resolve_name(f"bayesgen_cli.{name}")) for name in names)


@pytest.mark.parametrize("page", EXAMPLES)
def test_an_example_still_runs(bayesgen, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    run_blocks(bayesgen, EXAMPLES[page], page)
