"""The manual's examples, run as they are written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

import bayesgen as bg
from bayesgen_cli.commands.main import COMMANDS, cli, parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- needs your files -->\n+)?```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
CAPTURE = {"capture_output": True, "text": True}
SHELL_SYNTAX = re.compile(r"[|<>$*{;&]")


def command_lines(text):
    return [line for line in text.replace("\\\n", "").replace("configs/", f"{ROOT}/configs/").splitlines() if line]


def run_line(bayesgen, line):
    """In this process where that means the same, since it is quicker."""
    words = shlex.split(line, comments=True)
    if words[:1] == ["bayesgen"] and not SHELL_SYNTAX.search(" ".join(words)):
        bayesgen(*words[1:])
    elif words and words[0] != "make":  # That is how these tests were started.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(["bash", "-o", "pipefail", "-c", line], env=os.environ | {"PATH": path}, **CAPTURE)
        assert done.returncode == 0, f"{line}\n{done.stderr}"


def run_all(bayesgen, text, prefix):
    lines = [line.removeprefix(prefix) for line in command_lines(text) if line.startswith(f"{prefix}bayesgen ")]
    assert lines
    for line in lines:
        run_line(bayesgen, line)


def parse_all(text):
    for line in command_lines(text):
        piped = re.sub(r"<\(.*?\)", "pipe", line)
        for part in re.findall(r"(?:^\s*|\| |Example: )bayesgen ((?:'[^']*'|\"[^\"]*\"|[^|>#])*)", piped):
            words = shlex.split(part)
            assert "--config" in words or parse(words).command


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_a_page_runs_as_written(bayesgen, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    run_blocks(bayesgen, page.read_text(), page.name)


def run_blocks(bayesgen, markdown, name):
    for needs_files, language, text in BLOCK.findall(markdown):
        if language == "python":
            code = compile(text, name, "exec")
            if not needs_files:
                exec(code, {"__name__": "__main__"})
        elif needs_files:
            parse_all(text)
        else:
            for line in command_lines(text):
                run_line(bayesgen, line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_command_escapes_by_another_kind_of_block(page):
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        assert language == "sh" or not re.search(r"^bayesgen ", text, re.MULTILINE), text


def every_command(group=cli, words=()):
    for name in group.list_commands(None):
        found = group.get_command(click.Context(group), name)
        if isinstance(found, click.Group):
            yield from every_command(found, (*words, name))
        else:
            yield pytest.param((*words, name), found, id=" ".join((*words, name)))


@pytest.mark.parametrize(("words", "command"), list(every_command()))
def test_help_has_a_valid_example_and_every_default(bayesgen, words, command):
    shown = " ".join(bayesgen(*words, "--help").stdout.split())
    assert "Example" in shown and f"bayesgen {words[0]}" in command.epilog
    parse_all(command.epilog)
    context = click.Context(command, show_default=True)
    for option in command.params:
        if isinstance(option, click.Option) and not option.hidden:
            has_default = isinstance(option.default, str | int | float) and option.default is not False
            assert option.help and (not has_default or "default:" in option.get_help_record(context)[1]), option.name


@pytest.mark.parametrize("name", COMMANDS)
def test_the_readme_leads_to_each_command(name):
    assert re.search(rf"\[`{name}`\]\(docs/", (ROOT / "README.md").read_text())


def test_the_api_page_names_every_public_function():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in bg.__all__ if not re.search(rf"`(bg\.)?{name}\b", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_use_only_the_public_api(page):
    assert not [text for _, language, text in BLOCK.findall(page.read_text()) if "bayesgen_cli" in text]


def test_the_example_configs_run_in_turn(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("simulate", "import", "polygenic", "score", "ld"):
        run_all(bayesgen, (ROOT / "configs" / f"{name}.toml").read_text(), prefix="# ")
    assert len((tmp_path / "scored.scores.tsv").read_text().splitlines()) == 1001


def test_the_config_for_summary_statistics_runs(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_all(bayesgen, (ROOT / "configs" / "sbayes.toml").read_text(), prefix="# ")
    assert "enrichment:coding" in (tmp_path / "weights.summary.tsv").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
