import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.team import OFFLINE


@pytest.mark.parametrize("phases", ["fuzzing", pytest.param("coverage,fuzzing", marks=pytest.mark.slow)])
@pytest.mark.timeout(3600)
@pytest.mark.thorough
def test_schemathesis_finds_no_server_error(project, start_team, phases):
    """Model calls are fuzzed as a member, who cannot name a URL, so none can go anywhere but to our model server."""
    team = start_team(**OFFLINE)
    passes = [
        ("admin", "--exclude-path-regex", "model-calls|rotations"),
        ("member", "--include-path-regex", "model-calls"),
        ("admin", "--include-path-regex", "rotations"),  # apart, since it may end the token that it uses
    ]
    for number, (role, *routes) in enumerate(passes):
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{team.url}/v1/openapi.json"]
        command += ["--header", f"Authorization: Bearer {team.member(f'fuzz-{number}', role)['MACHINE_TOKEN']}"]
        command += [*routes, "--exclude-path", "/v1/events/stream", "--checks", "not_a_server_error"]
        command += ["--phases", phases, "--max-examples", "25"]
        command += ["--seed", "1", "--suppress-health-check", "all", "--wait-for-schema", "60"]
        result = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-6000:]
        assert "Authentication failed" not in result.stdout, result.stdout[-6000:]
        print(result.stdout[-600:])
