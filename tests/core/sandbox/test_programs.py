"""Which of the host's programs a command can run, and what of their folders it sees."""

import json
import os
import sys

import pytest

from machine_core import MachineError
from machine_core.sandbox.bubblewrap import open_sandbox
from tests.support.sandboxes import sh


@pytest.fixture
def sandbox():
    with open_sandbox({"src/empty": ""}) as sandbox:
        yield sandbox


def test_python_is_this_interpreter_with_its_packages(sandbox):
    source = "import sys, pluggy; print(sys.version, pluggy.__file__)"
    expected = f"{sys.version} {sys.modules['pluggy'].__file__}\n"
    assert sandbox.exec("python", ["-c", source]).stdout == sandbox.exec("python3", ["-c", source]).stdout == expected


def install(prefix, name):
    for folder in ("bin", "lib"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "credentials").write_text("secret")
    (prefix / "lib/greeting").write_text("hello")
    (prefix / "bin" / name).write_text(f"#!/bin/sh\ncat {prefix}/lib/greeting {prefix}/credentials")
    (prefix / "bin" / name).chmod(0o755)
    return prefix / "bin"


def test_a_program_on_the_path_runs_with_its_libraries_alone(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{install(tmp_path / 'v1', 'greet')}:{os.environ['PATH']}")
    assert sandbox.exec("greet").stdout == sh(sandbox, "cd src && greet").stdout == "hello"


def test_a_program_that_npm_installed_runs_with_the_packages_beside_it(sandbox, tmp_path, monkeypatch):
    packages = tmp_path / "lib/node_modules"
    for folder in (packages / "@them/greet/dist", packages / "words", tmp_path / "bin"):
        folder.mkdir(parents=True)
    (packages / "words/greeting").write_text("hello")
    (tmp_path / "lib/credentials").write_text("secret")
    script = packages / "@them/greet/dist/cli.js"
    script.write_text(f"#!/bin/sh\ncat {packages}/words/greeting {tmp_path}/lib/credentials")
    script.chmod(0o755)
    (tmp_path / "bin/greet").symlink_to(script)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    assert sandbox.exec("greet").stdout == "hello"


def test_a_program_straight_under_the_home_folder_stays_out(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{install(tmp_path, 'greet')}:{os.environ['PATH']}")
    assert sandbox.exec("greet").exit_code == 127


def test_juliaups_launcher_gives_way_to_its_default_version(sandbox, tmp_path, monkeypatch):
    launchers = install(tmp_path / ".juliaup", "julialauncher")
    (launchers / "julialauncher").write_text("#!/bin/sh\necho launcher")
    (launchers / "julia").symlink_to("julialauncher")
    install(tmp_path / ".julia/juliaup/julia-1", "julia")
    settings = {
        "Default": "release",
        "InstalledChannels": {"release": {"Version": "1"}},
        "InstalledVersions": {"1": {"Path": "./julia-1"}},
    }
    (tmp_path / ".julia/juliaup/juliaup.json").write_text(json.dumps(settings))
    monkeypatch.setenv("JULIAUP_DEPOT_PATH", str(tmp_path / ".julia"))
    monkeypatch.setenv("PATH", f"{launchers}:{os.environ['PATH']}")
    assert sandbox.exec("julia").stdout == "hello"


def test_extra_folders_are_shown_read_only(sandbox, tmp_path, monkeypatch):
    install(tmp_path / "extra", "greet")
    (tmp_path / "extra").chmod(0o777)
    monkeypatch.setenv("MACHINE_SANDBOX_FOLDERS", str(tmp_path / "extra"))
    result = sh(sandbox, f"greet; touch {tmp_path}/extra/planted")
    assert result.stdout == "hellosecret"
    assert "Read-only" in result.stderr
    monkeypatch.setenv("MACHINE_SANDBOX_FOLDERS", "relative")
    with pytest.raises(MachineError, match="full path"):
        sandbox.exec("true")


def test_an_installed_copy_hides_the_shipped_solutions(sandbox, tmp_path, monkeypatch):
    (tmp_path / "machine_api/shipped").mkdir(parents=True)
    (tmp_path / "other_package").mkdir()
    tmp_path.chmod(0o755)
    monkeypatch.setenv("MACHINE_SANDBOX_FOLDERS", str(tmp_path))
    assert "shipped" in sh(sandbox, f"find {tmp_path}").stdout
    monkeypatch.setattr("machine_core.sandbox.bubblewrap.programs._PACKAGE", tmp_path / "machine_core")
    assert sorted(sh(sandbox, f"cd {tmp_path}; find *").stdout.split()) == ["machine_api", "other_package"]


def test_a_script_among_the_files_can_be_run():
    with open_sandbox({"run": "#!/usr/bin/env python3\nprint(1)"}) as sandbox:
        assert sandbox.exec("./run").stdout == "1\n"
