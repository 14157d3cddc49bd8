"""This keeps the examples of this release's docs: python -m tests.releases.record_examples VERSION

It keeps each page's code blocks. Under "Options", it lists each command that the page shows, with those of its options
that the page names. Never rewrite the file of a version that has been released.
"""

import re
import sys
from pathlib import Path

from tests.test_docs import BLOCK, PAGES, ROOT, command_of, commands, options_of


def examples_of(page):
    text = page.read_text()
    kept = [found[0] for found in BLOCK.finditer(text) if found[1] or found[2] in ("sh", "python", "toml", "json")]
    lines = "\n".join([*re.findall(r"`(machine [^`]+)`", text), *(block[2] for block in BLOCK.findall(text))])
    subjects = {command_of(*words[:2])[0] for words in commands(lines)}
    for row in (ROOT / "docs/reference/commands.md").read_text().splitlines():
        if row.startswith("| `") and f"/{page.name}" in row:
            subjects |= {command_of(name)[0] for name in re.findall(r"`([a-z-]+)`", row.split("|")[1])}
    named = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))
    options = [" ".join(["machine", *words, *sorted(options_of(words) & named)]) for words in sorted(subjects) if words]
    return [*kept, *(["Options:\n\n```text\n" + "\n".join(options) + "\n```"] if options else [])]


def main():
    pages = {page.relative_to(ROOT): examples_of(page) for page in PAGES if page.name != "CHANGELOG.md"}
    sections = ["\n\n".join([f"## {name}", *examples]) for name, examples in pages.items() if examples]
    title = f"# The examples in the docs of {sys.argv[1]}"
    (Path(__file__).with_name(sys.argv[1]) / "examples.md").write_text("\n\n".join([title, *sections]) + "\n")


if __name__ == "__main__":
    main()
