"""Root and other users get their sandboxes by different routes, so root repeats the tests as `nobody`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

FILES = [
    Path(__file__).with_name(f"test_{name}.py") for name in ("sandbox", "programs", "hosting", "protection", "undo")
]
GROUPS = {"plain": FILES, "environments": [Path(__file__).with_name("test_environments.py")]}


@pytest.mark.skipif(os.geteuid() != 0, reason="the sandbox tests already run as an ordinary user")
@pytest.mark.parametrize("group", ["plain", pytest.param("environments", marks=pytest.mark.slow)])
@pytest.mark.thorough
def test_the_sandbox_tests_pass_for_an_ordinary_user(group):
    # Python and the checkout may lie in root's home, so the child gets a view in which it can reach them.
    home, needed = Path.home(), {Path(sys.base_prefix).resolve(), Path(sys.prefix), Path(__file__).parents[3]}
    view = ["--dev-bind", "/", "/", "--tmpfs", home]
    for folder in sorted(folder for folder in needed if folder.is_relative_to(home)):
        view += ["--dir", folder, "--ro-bind", folder, folder]
    step_down = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 65534, 65534)
        tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={folder}/t"]
        tests += GROUPS[group]
        environment = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder}
        environment |= {name: value for name, value in os.environ.items() if name.startswith("MACHINE_TEST_")}
        result = subprocess.run(["bwrap", *view, *step_down, *tests], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
    assert "skipped" not in result.stdout
