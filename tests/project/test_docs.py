"""The manual's examples run, and its links lead somewhere."""

import logging
import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import click
import pytest

import devsim
from devsim.cli.main import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(bash|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(group=main, path=()):
    yield path, group
    if isinstance(group, click.Group):
        for name in group.list_commands(None):
            yield from commands(group.get_command(None, name), (*path, name))


def command_lines(text):
    return [shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines()]


def parse(words):
    """Check a command line's command and options, without running it."""
    for path, command in commands():
        if tuple(words[1 : 1 + len(path)]) == path and not isinstance(command, click.Group):
            known = {name for option in command.params for name in option.opts}
            return {word.split("=")[0] for word in words if word.startswith("--")} - known
    return {"no such command"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_a_pages_examples_run_in_order(cli, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    monkeypatch.setattr(logging.root, "handlers", [])
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, str(page), "exec"), vars(module))
        for words in filter(None, command_lines(code) if language == "bash" else []):
            assert words[0] == "devsim"
            cli(*words[1:])
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_that_need_real_data_use_real_options(page):
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        for line in re.findall(r"^(?:\$ )?(devsim (?:.*\\\n)*.*)", block, re.MULTILINE):
            assert not parse(command_lines(line)[0]), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("path", [path for path, _ in commands()], ids=" ".join)
def test_each_help_has_an_example_with_real_options(cli, path):
    text = cli(*path, "--help").stdout
    examples = re.findall(r"^ +(devsim (?:.*\\\n)*.*)", text.partition("Example")[2], re.MULTILINE)
    assert examples
    assert not any(parse(command_lines(example)[0]) for example in examples)


def test_the_readme_lists_every_page_and_ci_runs_its_test_command():
    readme = (ROOT / "README.md").read_text()
    assert all(f"(docs/{page.name})" in readme for page in PAGES[1:])
    (command,) = re.findall(r"^python3 .*pytest.*", readme, re.MULTILINE)
    assert command in (ROOT / ".ci/run").read_text().splitlines()


def test_pages_that_the_code_names_exist():
    for module in (*ROOT.glob("devsim/**/*.py"), *ROOT.glob("benchmarks/*.py")):
        for page in re.findall(r"\bdocs/[\w-]+\.md", module.read_text()):
            assert (ROOT / page).exists(), module


def test_every_public_name_exists_and_is_documented():
    api = (ROOT / "docs/api.md").read_text()
    for name in set(devsim.__all__) - {"__version__"}:
        assert getattr(devsim, name).__doc__
        assert f"`{name}`" in api
