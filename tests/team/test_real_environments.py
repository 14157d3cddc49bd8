"""Our rewards beside plain podman's, on our own tasks and on other people's: `make prove-environments`.

MACHINE_TEST_COOKBOOK and MACHINE_TEST_TERMINAL name checkouts of harbor-framework/harbor-cookbook and
ucsb-mlsec/terminal-bench-env. Only their tasks' base image is changed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.containers import BASE, TASKS, both_rewards, podman, task
from tests.support.environments import write

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

# The cookbook's tests fetch uv from its makers' site. They run here with no network, so the image brings it.
WITH_UV = """\
RUN pip install -q uv==0.9.7 && mkdir -p ~/.local/bin && touch ~/.local/bin/env \\
    && uvx --native-tls --with pytest==8.4.1 --with pytest-json-ctrf==0.3.5 pytest --version
ENV UV_OFFLINE=1
"""
# Each of the terminal tasks makes this link itself, and installs these packages.
WITH_PANDAS = "RUN rm /usr/bin/python && pip install -q pytest==8.4.1 pandas==2.3.2 scipy==1.16.1"

# Those tasks come with no solutions, so a model wrote these. Nothing can pass the last two: the tests of one disagree
# on how many queries there are, and those of the other read a file that is not there.
SOLUTIONS = {
    "ps_high_cpu_thread_identify_medium": """
        echo '{"pid": 1523, "tid": 1525, "cpu_percent": 1.3}' > /tmp/high_cpu_thread.json""",
    "pdb_python_stepping_medium": r"printf 'correct_winner=Alice\nactual_winner=Bob\n' > /tmp/race_analysis.txt",
    "msvc_cl_compiler_flags_medium": r"printf 'SLOW_WORKSTATION=B\nPROBLEMATIC_FLAG=/Od\n' > analysis.txt",
    "multiprocessing_spawn_fork_context_hard": "mkdir -p /solution && echo spawn > /solution/fix.txt",
    "hicexplorer_contact_matrices_medium": r"""
        mkdir -p /results; for s in A B C; do
          awk -v s=$s '{t += $5} END {
            printf "\"sample_%s\": \"%snormalized\"\n", s, ((t-1e6)^2 > 25e8 ? "un" : "")}' /data/matrices/sample_$s.tsv
        done | paste -sd, | sed 's/.*/{&}/' > /results/normalization_status.json""",
    "clang_time_trace_profiling_medium": """
        python -c "import glob, pandas; events = pandas.concat(map(pandas.read_json, glob.glob('traces/*.json')))
        t = events.groupby('name').dur.sum(); print(t.idxmax(), int(t.max()), sep='\\n')" > result.txt""",
    "delta_lake_time_travel_medium": """
        mkdir -p /workspace/solution; cd /workspace; python -c "import pandas
        versions = (pandas.read_csv(f'data/transactions/versions/v{n}/transactions.csv') for n in range(1, 9))
        print([one.amount.min() > 0 for one in versions].index(False), end='')" > solution/last_valid_version.txt""",
    "sparse_table_rmq_medium": """
        echo "_, values, _, *asked = ([*map(int, line.split())] for line in open('/tmp/rmq_input.txt'))
        print(*(min(values[a : b + 1]) for a, b in asked), sep='\\n', file=open('/tmp/rmq_output.txt', 'w'))
        " > rmq_solution.py; python rmq_solution.py""",
    "fenwick_tree_prefix_sums_medium": """
        echo "_, values, (count,), *steps = map(str.split, open('/tmp/operations.txt'))
        with open('/tmp/query_results.txt', 'w') as out:
            for kind, a, b in steps[: int(count)]:
                if kind == 'UPDATE': values[int(a)] = b
                else: print(sum(map(int, values[int(a) : int(b) + 1])), file=out)
        " > range_query_processor.py; python range_query_processor.py""",
    "operational_transform_collaborative_medium": "echo text > final_document.txt",
}


def given(name):
    return Path(os.environ.get(f"MACHINE_TEST_{name}") or pytest.fail(f"Set MACHINE_TEST_{name}."))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MACHINE_ENV_CACHE", f"{tmp_path_factory.getbasetemp()}/images")


def on_our_base(tasks, steps):
    base = podman("build", "-q", write(tasks.parent / "base", {"Dockerfile": f"FROM {BASE}\n{steps}"})).split()[-1]
    podman("tag", base, name := f"{BASE}:{base[:12]}")
    for file in tasks.glob("*/environment/Dockerfile"):
        file.write_text(re.sub(r"(?m)^FROM .*", f"FROM {name}", file.read_text()))
    return tasks


def agreeing(ours, plain):
    """Print every task's line, and give the rewards of those that we did not refuse."""
    for name, rewards in ours.items():
        print(f"{name}: podman {plain.get(name, 'not run')}, machine {[str(one)[:60] for one in rewards]}")
    scored = {name: rewards for name, rewards in ours.items() if not isinstance(rewards[0], str)}
    assert scored == {name: plain[name] for name in scored}
    return scored


def test_our_own_tasks(project, model, tmp_path):
    for name, keys in TASKS.items():
        task(tmp_path / "tasks" / name, **keys)
    rewards = both_rewards(project, model, tmp_path / "tasks", network=True)
    assert agreeing(*rewards) == {name: [1, 0] for name in TASKS}


def test_the_cookbooks_tasks(project, model, tmp_path):
    tasks = shutil.copytree(given("COOKBOOK") / "harbor_cookbook/recipes", tmp_path / "tasks")
    ours, plain = both_rewards(project, model, on_our_base(tasks, WITH_UV))
    assert agreeing(ours, plain) == {name: [1, 0] for name in plain} and (len(plain), len(ours)) == (5, 10)


def test_ten_terminal_tasks(project, model, tmp_path):
    tasks = tmp_path / "tasks"
    for name, solution in SOLUTIONS.items():
        shutil.copytree(given("TERMINAL") / "environments_harbor" / name, tasks / name)
        write(tasks / name, {"solution/solve.sh": solution})
    sound, broken = [*SOLUTIONS][:-2], [*SOLUTIONS][-2:]

    ours, plain = both_rewards(project, model, on_our_base(tasks, WITH_PANDAS))

    assert agreeing(ours, plain) == {name: [1, 0] for name in sound}
    assert all(plain[name] == [0, 0] and "solution fails" in ours[name][0] for name in broken)


def test_bubblewraps_limits_hold_in_a_real_image(tmp_path, request):
    """As whoever runs this, and as an ordinary user if that is root."""
    readable = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(readable))
    readable.chmod(0o755)
    archive = readable / "root.tar"
    podman("export", "--output", archive, container := podman("create", BASE, "true"))
    podman("rm", container)
    archive.chmod(0o644)
    folder = Path(__file__).parents[1] / "core/sandbox"
    tests = [folder / "test_environments.py", f"{folder}/test_as_user.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "", "-k", "environments", *tests]
    subprocess.run(command, env=os.environ | {"MACHINE_TEST_LIMITS_IMAGE": str(archive)}, check=True)
