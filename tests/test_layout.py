"""Rules for the source that no linter checks."""

import ast
from collections import Counter
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parent.parent
PUBLIC_MODULES = {"machine_core", "machine_core.loop", "machine_api", "machine_api.sdk"}


def nodes(*folders):
    files = (file for folder in folders for file in (ROOT / folder).rglob("*.py"))
    return (node for file in files for node in ast.walk(ast.parse(file.read_text())))


def test_shipped_machines_import_only_public_names():
    for node in nodes("machines"):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("machine_") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("machine_"):
            assert node.module in PUBLIC_MODULES
            assert {alias.name for alias in node.names} <= set(import_module(node.module).__all__)


def test_no_class_name_means_two_things():
    names = Counter(node.name for node in nodes("machine_core", "workers", "api") if isinstance(node, ast.ClassDef))
    repeated = {name for name, count in names.items() if count > 1 and not name.startswith("_")}
    assert repeated == {"Tool", "ToolCall"}  # the released machine_core.loop has them, as a loop.py sees them
