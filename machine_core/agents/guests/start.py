"""`python start.py NAME` runs the guest of that name, without putting our folders on the agent's import path."""

import json
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    here = str(Path(__file__).parent)
    sys.path[:] = [place for place in sys.path if place != here]
    package = sys.modules["machine_guests"] = ModuleType("machine_guests")
    package.__path__ = [here]
    host = import_module("machine_guests.host").HostLink(json.loads(sys.stdin.buffer.read()))
    import_module(f"machine_guests.{sys.argv[1]}").main(host)
