"""HumanEval (Chen et al. 2021, MIT licence) as code cases."""

import ast
import gzip
import json
from pathlib import Path

_TEST_FILE = """\
import unittest

from solution import *
{check}


class Test(unittest.TestCase):
    def test_{name}(self):
        check({name})
"""


def humaneval_cases(data_folder) -> list[dict]:
    """The visible test is the problem's own check up to its first use of the function. The hidden one is all of it."""
    with gzip.open(Path(data_folder, "HumanEval.jsonl.gz"), "rt", encoding="utf-8") as lines:
        return [_case(json.loads(line)) for line in lines]


def _case(problem):
    name, prompt = problem["entry_point"], problem["prompt"]
    return {
        "id": problem["task_id"].replace("/", "-"),
        "input": f"{problem['task_id']}: implement `{name}` in solution.py, as its docstring describes.",
        "files": {
            "solution.py": prompt + "    raise NotImplementedError\n",
            "test_solution.py": _TEST_FILE.format(check=_shortened(problem["test"]), name=name),
        },
        "test": {"command": "python", "args": ["-m", "unittest"]},
        "solution": {"solution.py": prompt + problem["canonical_solution"]},
        "hidden": {"test_hidden.py": _TEST_FILE.format(check=problem["test"].strip(), name=name)},
    }


def _shortened(source):
    module = ast.parse(source)
    check = next(node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "check")
    first_use = next(index for index, statement in enumerate(check.body) if "candidate(" in ast.unparse(statement))
    del check.body[first_use + 1 :]
    return ast.unparse(module)
