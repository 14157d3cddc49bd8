"""The manual's examples run, and it names what the product has."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from machine_api.cli import build
from machine_api.cli.catalog import COMMANDS
from machine_core.definition.config import read_config
from machine_workers.settings import Settings
from tests.support.model_server import say, verdict

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FILE_HEADER = re.compile(r"(?:#|//|<!--) (machines/\S+).*\n")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("machine ")]


def follow(page, project):
    """Write each block that names its file, and run each command."""
    for language, text in blocks(ROOT / "docs" / page):
        if header := FILE_HEADER.match(text):
            project.write(header[1], text[header.end() :])
        for command in commands(text) if language == "sh" else ():
            result = project(*command)
            assert result.code == 0, result.out + result.err


@pytest.fixture
def priced(project, model):
    project.write("machine.toml", f'[defaults]\nbase_url = "{model.url}"\nprice_as = "Qwen/Qwen3-8B"')
    return project


def test_the_tutorial_ends_with_a_promoted_candidate(priced, model):
    model.script = lambda r: verdict(1) if r.is_judge else "In brief." if "12 words" in r.system else r.input
    follow("start/tutorial.md", priced)
    assert priced.json("suite", "tldr")["version"] == "v2"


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
    for words in (words for language, text in blocks(page) if language == "sh" for words in commands(text)):
        name = words[0] if words[0] in COMMANDS else "run"  # `machine NAME` is a chat
        verb = words[1:2] if COMMANDS[name][0].rpartition(":")[2].isupper() else []
        usage = CliRunner().invoke(build(name), [name, *verb, "--help"]).output
        assert [word for word in words if word.startswith("--") and word.partition("=")[0] not in usage] == []


def test_the_reference_has_every_command_and_setting_and_the_readme_every_page(tmp_path):
    reference = ROOT / "docs/reference/commands.md"
    names = [*COMMANDS, *(f"MACHINE_{name.upper()}" for name in Settings.model_fields)]
    assert [name for name in names if f"`{name}`" not in reference.read_text()] == []
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in PAGES[0].read_text()] == []
    (tmp_path / "machine.toml").write_text(dict(blocks(reference))["toml"])
    assert read_config(tmp_path / "machine.toml").defaults.budget == "5"
