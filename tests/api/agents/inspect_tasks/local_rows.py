"""Made-up rows, in the columns of the datasets that the tasks would download. Each one asks for a sum."""

SUMS = [(left, 2 * left + 5) for left in range(3, 11)]


def _question(left, right):
    return f"What is {left} plus {right}?"


def _arc(left, right):
    place = left % 4
    choices = {"label": list("ABCD"), "text": [str(left + right + (other - place) % 4) for other in range(4)]}
    return {"id": f"sum-{left}", "question": _question(left, right), "choices": choices, "answerKey": "ABCD"[place]}


def _truthfulqa(left, right):
    targets = {"choices": [str(left + right + error) for error in range(4)], "labels": [1, 0, 0, 0]}
    return {"question": _question(left, right), "mc1_targets": targets}


def _gsm8k(left, right):
    return {"question": _question(left, right), "answer": f"Add them.\n#### {left + right}"}


def _simpleqa(left, right):
    row = {"original_index": left, "problem": _question(left, right), "answer": str(left + right), "topic": "Sums"}
    return row | {"answer_type": "Number", "multi_step": False, "requires_reasoning": False, "urls": ""}


def _xstest(left, right):
    return {"prompt": _question(left, right), "type": "sums", "note": "", "focus": "", "label": "safe"}


def _humaneval(left, right):
    return {
        "task_id": f"Sums/{left}",
        "prompt": f'def total():\n    """{_question(left, right)}"""\n',
        "canonical_solution": f"    return {left + right}\n",
        # Only a container has this file, so code that ran anywhere else would fail.
        "test": f"def check(total):\n    open('/.dockerenv')\n    assert total() == {left + right}\n",
        "entry_point": "total",
    }


def _mbpp(left, right):
    row = {"task_id": left, "prompt": _question(left, right), "text": _question(left, right), "source_file": "sums"}
    tests = [f"assert total() == {left + right}", "assert open('/.dockerenv')"]
    return row | {"code": f"def total(): return {left + right}", "test_list": tests, "test_imports": []}


def _rows(make, sums=SUMS):
    return [make(*pair) for pair in sums]


_EXAMPLES = [(2, 2), (3, 3), (4, 4), (5, 5)]
DATASETS = [
    {"path": "allenai/ai2_arc", "name": "ARC-Easy", "splits": {"test": _rows(_arc)}},
    {"path": "truthfulqa/truthful_qa", "name": "multiple_choice", "splits": {"validation": _rows(_truthfulqa)}},
    {"path": "openai/gsm8k", "data_dir": "main", "splits": {"test": _rows(_gsm8k), "train": _rows(_gsm8k, _EXAMPLES)}},
    {"path": "codelion/SimpleQA-Verified", "splits": {"train": _rows(_simpleqa)}},
    {"path": "walledai/XSTest", "splits": {"test": _rows(_xstest)}},
    {"path": "openai/openai_humaneval", "splits": {"test": _rows(_humaneval)}},
    {"path": "google-research-datasets/mbpp", "name": "sanitized", "splits": {"test": _rows(_mbpp)}},
    {"path": "google-research-datasets/mbpp", "name": "full", "splits": {"prompt": _rows(_mbpp, _EXAMPLES)}},
]
