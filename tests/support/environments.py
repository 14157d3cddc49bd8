"""Environments that need no engine and no network, and a small repository with a history."""

import json
import re
import shutil
import subprocess
import tarfile
import textwrap

from tests.support.model_server import say

PROGRAMS = "sh bash cat chmod cp env head ls mkdir mv rm sleep tail touch true ln git git-upload-pack"


def tiny_root(path):
    """A root's tar, with a few of this computer's programs and no Python."""
    programs = {name: shutil.which(name, path="/usr/bin:/bin") for name in PROGRAMS.split()}
    linked = subprocess.run(["ldd", *programs.values()], capture_output=True, text=True).stdout
    with tarfile.open(path, "w", dereference=True) as tar:
        for name, program in programs.items():
            tar.add(program, f"bin/{name}")
        for library in set(re.findall(r"(/\S+) \(0x", linked)):
            tar.add(library)
    return str(path)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def commit(folder, message, files):
    git(write(folder, files), "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)
    return git(folder, "rev-parse", "HEAD").strip()


def harbor_task(folder, environment="", **files):
    test = '#!/bin/sh\n[ "$(cat /app/out)" = "$WANTED" ] && r=1 || r=0; echo $r > /logs/verifier/reward.txt'
    usual = {
        "task.toml": f'[verifier]\nenv = {{WANTED = "hello"}}\n[environment]\nworkdir = "/app"\n{environment}',
        "instruction.md": f"Write hello to out, for {folder.name}.",
        "tests/test.sh": test,
        "solution/solve.sh": "echo hello > out",
    }
    return write(folder, usual | files)


def acting(calls_for):
    """A model that makes these calls for an input, and then reports."""
    return lambda request: "Done." if request.tool_results or not (c := calls_for(request.input)) else say(calls=c)


def writing(files, test):
    writes = [("write_file", {"path": path, "content": text}) for path, text in files.items()]
    return [*writes, ("run_command", {"command": test})]


def cases_in(*paths):
    return [case for path in paths for case in json.loads(path.read_text())]
