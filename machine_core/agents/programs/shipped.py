"""pi and opencode are told to use a machine's prompt and tools, the gateway, and nothing else."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from machine_core.agents.context import PROCESSES_AT_ONCE, Agent, RunContext
from machine_core.agents.gateway.server import Gateway
from machine_core.agents.programs.process import OPENCODE, PI, SCRIPTS, Launch, Program, inherited, started
from machine_core.agents.programs.steps import ProgramSteps
from machine_core.definition.machine import Machine
from machine_core.records.faults import StopReason
from machine_core.records.limits import MAX_TOOL_OUTPUT_CHARACTERS

_A_DAY_IN_MS = 24 * 3600 * 1000  # our own limits come first

_TERMINAL = ("TERM", "COLORTERM", "TERM_PROGRAM", "TMUX", "LANG", "LC_ALL", "NO_COLOR", "EDITOR", "VISUAL")
_PI_ALONE = (
    *("--no-session", "--no-builtin-tools", "--no-extensions", "--no-skills", "--no-prompt-templates"),
    *("--no-context-files", "--no-approve"),
)
_PI_SETTINGS = {
    "retry": {"enabled": False, "provider": {"maxRetries": 0, "timeoutMs": _A_DAY_IN_MS}},
    "compaction": {"enabled": False},
    "cacheWarming": "off",
    "httpIdleTimeoutMs": 0,
    "quietStartup": True,
    "doubleEscapeAction": "none",
}
_OPENCODE_DOWNLOADS = ("AUTOUPDATE", "DEFAULT_PLUGINS", "FFF", "LSP_DOWNLOAD", "MODELS_FETCH")
_OPENCODE_WITHOUT = ("AUTOCOMPACT", "CLAUDE_CODE", "EXTERNAL_SKILLS", "PROJECT_CONFIG", "PRUNE")
OPENCODE_OFFLINE = {
    # It asks npm for its plugin library at every start, and would wait for an answer.
    "npm_config_offline": "true",
    "npm_config_fetch_retries": "0",
    **{f"OPENCODE_DISABLE_{feature}": "1" for feature in _OPENCODE_DOWNLOADS},
}


def pi_agent(machine: Machine, script: str, text: str | None, commands: Mapping[str, str] | None = None) -> Launch:
    tools = [tool.schema.model_dump() for tool in machine.tools]
    setup = {"instructions": machine.instructions, "tools": tools, "model": machine.name, "commands": commands}
    return pi(script, f"machine/{machine.name}", setup, text, inherited(*_TERMINAL) if text is None else {})


def pi(script: str, model: str, setup: Mapping[str, Any], text: str | None, variables: Mapping[str, str]) -> Launch:
    """Without a text, it opens its terminal UI."""
    mode = [] if text is None else ["--print"]
    arguments = [*mode, *_PI_ALONE, "--extension", str(SCRIPTS / script), "--model", model]
    files = {".pi/agent/settings.json": _PI_SETTINGS}
    return Launch(PI, arguments, setup, {"PI_OFFLINE": "1", **variables}, files, text)


def opencode_model(base_url: str, token: str) -> dict[str, Any]:
    """This part of opencode's configuration makes the gateway its only model."""
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": base_url, "apiKey": token, "timeout": False, "headerTimeout": False},
        "models": {"model": {"tool_call": True}},
    }
    return {"model": "machine/model", "enabled_providers": ["machine"], "provider": {"machine": provider}}


def opencode(machine: Machine, text: str, gateway: Gateway) -> Launch:
    permission = {"*": "deny", "machine_*": "allow", "doom_loop": "allow"}
    server = {
        "type": "remote",
        "url": f"{gateway.url}/mcp",
        "headers": {"Authorization": f"Bearer {gateway.token}"},
        "oauth": False,
        "timeout": _A_DAY_IN_MS,
    }
    config = {
        **opencode_model(f"{gateway.url}/v1", gateway.token),
        "agent": {"machine": {"mode": "primary", "permission": permission}},
        "mcp": {"machine": server},
        "plugin": [(SCRIPTS / "opencode.mjs").as_uri()],
        "tool_output": {"max_bytes": 8 * MAX_TOOL_OUTPUT_CHARACTERS, "max_lines": 2 * MAX_TOOL_OUTPUT_CHARACTERS},
        "share": "disabled",
        "snapshot": False,
    }
    return Launch(
        OPENCODE,
        ["run", "--title", "run", "--agent", "machine"],  # with no title it would ask the model for one
        {"instructions": machine.instructions},
        OPENCODE_OFFLINE | {f"OPENCODE_DISABLE_{feature}": "1" for feature in _OPENCODE_WITHOUT},
        {".config/opencode/opencode.json": config},
        text,
    )


class _Headless(Agent):
    program: Program
    launch: Callable[[Machine, str, Gateway], Launch]
    usual_concurrency = PROCESSES_AT_ONCE

    def __init__(self) -> None:
        self.summary = f"the agent program {self.program.command}, on the models of --provider"

    def run(self, context: RunContext) -> StopReason:
        gateway = Gateway()
        quoted = json.dumps(context.run.input)  # So it is never empty, and never starts as a command does.
        with started(self.launch(context.machine, quoted, gateway), gateway) as process:
            return ProgramSteps(process, context).run()

    def missing(self) -> str | None:
        return self.program.missing()


class Pi(_Headless):
    program = PI
    launch = staticmethod(lambda machine, text, gateway: pi_agent(machine, "pi_agent.mjs", text))
    has_terminal_ui = True


class Opencode(_Headless):
    program = OPENCODE
    launch = staticmethod(opencode)
