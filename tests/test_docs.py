"""The manual's examples run, and it names what the product has."""

import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from machine_api.cli import build
from machine_api.cli.catalog import COMMANDS
from machine_core.definition.config import read_config
from machine_workers.settings import Settings
from tests.support.model_server import say, verdict

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?:`([\w/]+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    """Each block's file, if the text before it ends by naming one, its language and its text."""
    return BLOCK.findall(page.read_text())


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("machine ")]


def follow(page, project):
    """Write each block that names its file, and run each command."""
    for name, language, text in blocks(ROOT / "docs" / page):
        if name:
            project.write(name, text)
        for program, *words in map(shlex.split, text.splitlines()) if language == "sh" else ():
            if program == "machine":
                result = project(*words)
                assert result.code == 0, result.out + result.err
            else:
                subprocess.run([program, *words], cwd=project.root, check=True)


@pytest.fixture
def priced(project, model):
    project.write("machine.toml", f'[defaults]\nbase_url = "{model.url}"\nprice_as = "Qwen/Qwen3-8B"')
    return project


def test_the_readmes_example_runs(priced, model):
    model.script = lambda r: "Lima"
    for name, _, text in blocks(ROOT / "README.md"):
        if name:
            priced.write(name, text)
    assert priced.json("suite", "capitals")["pass_rate"] == pytest.approx(1 / 3)


def test_the_tutorial_ends_with_a_promoted_candidate(priced, model):
    model.script = lambda r: "Answer: 42" if "30 words" in r.system else "Step by step. " * 11 + "Answer: 42"
    follow("start/tutorial.md", priced)
    assert priced.json("run", "sums", "6 times 7?")["version"] == "v2"


def test_the_example_machines_run(priced, model):
    converting = say(calls=[("to_metres", {"amount": 10, "unit": "ft"})])
    model.script = lambda r: verdict(1) if r.is_judge else r.tool_results[0] if r.tool_results else converting
    follow("how-to/machines.md", priced)
    result = priced.json("run", "units/polite", "10 ft?", "--eval")
    assert (result["output"], result["passed"]) == ("3.048", True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere_and_every_option_shown_exists(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for words in (words for _, language, text in blocks(page) if language == "sh" for words in commands(text)):
        name = words[0] if words[0] in COMMANDS else "run"  # `machine NAME` is a chat
        verb = words[1:2] if COMMANDS[name][0].rpartition(":")[2].isupper() else []
        usage = CliRunner().invoke(build(name), [name, *verb, "--help"]).output
        assert [word for word in words if word.startswith("--") and word.partition("=")[0] not in usage] == []


def test_the_reference_has_every_command_setting_and_extra_and_the_readme_every_page(tmp_path):
    reference = ROOT / "docs/reference/commands.md"
    names = [*COMMANDS, *(f"MACHINE_{name.upper()}" for name in Settings.model_fields)]
    names += tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys() - {"dev"}
    assert [name for name in names if f"`{name}`" not in reference.read_text()] == []
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in PAGES[0].read_text()] == []
    (tmp_path / "machine.toml").write_text(next(text for _, kind, text in blocks(reference) if kind == "toml"))
    assert read_config(tmp_path / "machine.toml").defaults.budget == "5"
