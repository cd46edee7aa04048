"""The manual's samples run, its links lead somewhere, and its reference is complete."""

import inspect
import re
from pathlib import Path

import pytest

import harness
from harness.cli import _parser
from harness.cli.flags import flag_of
from harness.core.job import OPTIONS, Job

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
SAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def section(name):
    return (
        (ROOT / "docs/reference/command.md")
        .read_text()
        .split(f"\n## {name}\n")[1]
        .split("\n## ")[0]
    )


@pytest.mark.parametrize("code", SAMPLES)
def test_sample(code, tmp_path, monkeypatch):
    assert "assert" in code
    monkeypatch.chdir(tmp_path)
    exec(code, {"__name__": "sample"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_source_points_at_pages_that_exist():
    folders = "harness", "benchmarks", "suites"
    files = [ROOT / "tox.ini", *(f for d in folders for f in ROOT.glob(f"{d}/**/*.py"))]
    named = {page for file in files for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize(("command", "parser"), _parser()[1].choices.items())
def test_each_flag_of_each_command_is_described(command, parser):
    flags = {flag for action in parser._actions for flag in action.option_strings if flag[1] == "-"}
    text = section(command) + section("verify") * ("the flags of [verify]" in section(command))
    described = set(re.findall(r"(?<=[` ])--[a-z-]+", text))
    assert flags - described <= {"--help", "--traceback"}  # the top of the page has those


def test_each_flag_of_the_plugin_is_described():
    flags = re.findall(r'"(--parity-[a-z-]+)"', (ROOT / "harness/plugin/__init__.py").read_text())
    assert [flag for flag in flags if f"`{flag}" not in section("pytest")] == []


def test_the_table_of_options_is_that_of_a_job():
    text = section("Options")
    rows = re.findall(r"^\| `(\w+)` \| (\S+) \| (\S+) \| `(.+?)` \|", text, re.MULTILINE)
    assert {name: tuple(rest) for name, *rest in rows} == {
        name: (
            "-" if option.flag is None else f"`{flag_of(name)}`",
            "-" if option.toml == () and name != "known_faults" else f"`{name}`",
            repr(getattr(Job, name)).replace("'", '"'),
        )
        for name, option in OPTIONS.items()
    }


@pytest.mark.parametrize("name", sorted({*harness.__all__} - {"UsageError"}))
def test_each_public_name_describes_its_arguments(name):
    public = getattr(harness, name)
    described = " ".join(re.findall(r"^    ([\w, ]+):", inspect.getdoc(public), re.MULTILINE))
    assert set(inspect.signature(public).parameters) <= set(re.findall(r"\w+", described))
