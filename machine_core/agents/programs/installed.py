"""The agent programs that we can start, and whether each is installed."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Program:
    command: str
    package: str
    oldest_node: tuple[int, int] | None = None
    tool_prefix: str = ""  # which it puts before the name of each of our tools

    @property
    def remedy(self) -> str:
        node = " with Node {}.{} or later".format(*self.oldest_node) if self.oldest_node else ""
        return f"Install it{node}: npm install -g {self.package}"

    def missing(self) -> str | None:
        """Say what to do, if it cannot run here."""
        if not (path := shutil.which(self.command)):
            return f"{self.command} is not on PATH. {self.remedy}"
        is_script = Path(path).resolve().suffix == ".js"
        if self.oldest_node and is_script and _node_version(shutil.which("node")) < self.oldest_node:
            return f"{self.command} needs a newer Node than the one on PATH. {self.remedy}"
        return None


@cache
def _node_version(node: str | None) -> tuple[int, ...]:
    said = subprocess.run([node, "--version"], capture_output=True, text=True).stdout if node else ""
    return tuple(map(int, re.findall(r"\d+", said)))


PI = Program("pi", "@earendil-works/pi-coding-agent@1.10", oldest_node=(22, 19))
OPENCODE = Program("opencode", "opencode-ai@1.19", tool_prefix="machine_")  # after its MCP server
