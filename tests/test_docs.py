"""The manual's examples run, and it names what the product has."""

import re
import shlex
import subprocess
import tomllib
from functools import cache, partial
from pathlib import Path

import pytest
from typer.main import get_command

from machine_api.cli import build
from machine_api.cli.catalog import COMMANDS
from machine_core.definition.config import read_config
from machine_core.models.registry import PROVIDERS
from machine_workers.settings import Settings
from tests.support.model_server import say, verdict
from tests.support.services import SHUT_DOWN

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?:`([\w/]+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    """Each block's file, if the text before it ends by naming one, its language and its text."""
    return BLOCK.findall(page.read_text())


def anchors(page):
    """Give the anchor that GitHub makes of each heading."""
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def commands(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("machine ")]


@cache
def command_of(*words):
    """Give the words that name the command, and the command. `machine NAME` is a chat."""
    name = words[0] if words[0] in COMMANDS else "run"
    command = get_command(build(name)).commands[name]
    verb = getattr(command, "commands", {}).get(words[1]) if words[1:] else None
    return ((name, words[1]), verb) if verb else ((name,), command)


def options_of(words):
    return {flag for one in command_of(*words[:2])[1].params for flag in (*one.opts, *one.secondary_opts)} | {"--help"}


def unknown_options(words):
    return {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} - options_of(words)


def follow(page, project, run=None, names=None):
    """Write each block that names its file, and run each command. Other Python runs in `names`, if that is given."""
    for name, language, text in BLOCK.findall(page):
        if name:
            project.write(name, text)
        elif language == "python" and names is not None:
            exec(text, names)
        for line in text.splitlines() if language == "sh" else ():
            (run or partial(run_line, project))(line)


def run_line(project, line, codes=(0,)):
    program, *words = shlex.split(line, comments=True)
    if program == "machine":
        result = project(*words if words[0] in COMMANDS else ["run", *words])
        assert result.code in codes, f"{line}\n{result.out}{result.err}"
    else:
        subprocess.run(line, shell=True, cwd=project.root, check=True, capture_output=True)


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


def test_every_hosted_model_that_the_manual_names_has_a_price_and_is_not_shut_down():
    naming = re.compile(r"\b(openai|anthropic|gemini|bedrock|vertex):((?:\w+\.)*(?:gpt|claude|gemini|text)-[\w.-]*\w)")
    named = {found for page in PAGES for found in naming.findall(page.read_text())}
    assert [name for provider, name in named if name in SHUT_DOWN or not PROVIDERS[provider].price(name, None)] == []
    assert len(naming.findall(PAGES[0].read_text())) == 1


def test_the_tutorial_ends_with_a_promoted_candidate(priced, model):
    model.script = lambda r: "Answer: 42" if "30 words" in r.system else "Step by step. " * 11 + "Answer: 42"
    follow((ROOT / "docs/start/tutorial.md").read_text(), priced)
    assert priced.json("run", "sums", "6 times 7?")["version"] == "v2"


def test_the_example_machines_run(priced, model):
    converting = say(calls=[("to_metres", {"amount": 10, "unit": "ft"})])
    model.script = lambda r: verdict(1) if r.is_judge else r.tool_results[0] if r.tool_results else converting
    follow((ROOT / "docs/how-to/machines.md").read_text(), priced)
    result = priced.json("run", "units/polite", "10 ft?", "--eval")
    assert (result["output"], result["passed"]) == ("3.048", True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere_and_every_option_shown_exists(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for words in (words for _, language, text in blocks(page) if language == "sh" for words in commands(text)):
        assert not unknown_options(words), words


def test_the_reference_has_every_command_setting_and_extra_and_the_readme_every_page(tmp_path):
    reference = ROOT / "docs/reference/commands.md"
    names = [*COMMANDS, *(f"MACHINE_{name.upper()}" for name in Settings.model_fields)]
    names += tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys() - {"dev"}
    assert [name for name in names if f"`{name}`" not in reference.read_text()] == []
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in PAGES[0].read_text()] == []
    (tmp_path / "machine.toml").write_text(next(text for _, kind, text in blocks(reference) if kind == "toml"))
    assert read_config(tmp_path / "machine.toml").defaults.budget == "5"
