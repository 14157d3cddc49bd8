"""A command can be the agent. Presets lead well-known programs to the gateway, and keep them off the network."""

import json
import threading
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from machine_core.agents.context import PROCESSES_AT_ONCE, Agent, RunContext
from machine_core.agents.driver import Driver
from machine_core.agents.gateway.server import Gateway
from machine_core.agents.gateway.serving import AgentEnding, serve
from machine_core.agents.programs.shipped import OPENCODE_OFFLINE, opencode_model
from machine_core.agents.task import task_of, text_of
from machine_core.definition.agent import AgentCommand, filled, placeholders_in
from machine_core.records.faults import PauseJob, StopReason
from machine_core.records.text import excerpt
from machine_core.sandbox.protocol import CommandResult, Hosting

PORT = 28420  # every sandbox has a network of its own

_NOT_STARTED = (126, 127)


@dataclass(frozen=True)
class Preset:
    env: dict[str, str] = field(default_factory=dict)
    home: dict[str, str] = field(default_factory=dict)


_CODEX = """\
model_provider = "machine"
web_search = "disabled"
approval_policy = "never"
sandbox_mode = "danger-full-access"  # it is in ours, which lets it make no other

[model_providers.machine]
name = "machine"
base_url = "{{base_url}}"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
stream_idle_timeout_ms = 86400000
"""
_MAY_BE_ROOT = {"IS_SANDBOX": "1"}  # Outside a sandbox, Claude Code refuses to work unattended as root.
_PI = {"baseUrl": "{{base_url}}", "apiKey": "{{token}}", "api": "openai-completions", "models": [{"id": "model"}]}

# A program's prompts and tools are left as they are. A command's own `env` and `home` come first.
PRESETS = {
    "claude": Preset(
        {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_ATTRIBUTION_HEADER": "0", **_MAY_BE_ROOT}
    ),
    "codex": Preset(home={".codex/config.toml": _CODEX}),
    "mini": Preset({"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors", "MSWEA_MODEL_NAME": "openai/m"}),
    "opencode": Preset(
        OPENCODE_OFFLINE, {".config/opencode/opencode.json": json.dumps(opencode_model("{{base_url}}", "{{token}}"))}
    ),
    "pi": Preset(
        {"PI_OFFLINE": "1"},
        {
            ".pi/agent/models.json": json.dumps({"providers": {"machine": _PI}}),
            ".pi/agent/settings.json": json.dumps({"defaultProvider": "machine", "defaultModel": "model"}),
        },
    ),
}


class CommandAgent(Agent):
    is_harness = False
    usual_concurrency = PROCESSES_AT_ONCE

    def run(self, context: RunContext) -> StopReason:
        agent, sandbox, task = context.machine.agent, context.toolbox.sandbox, task_of(context)
        assert isinstance(agent, AgentCommand) and sandbox
        preset = PRESETS.get(PurePosixPath(agent.name).name, Preset())
        env, home = {**preset.env, **agent.env}, {**preset.home, **agent.home}
        asked = placeholders_in([agent.arguments, env, [text for text in home.values() if isinstance(text, str)]])
        text = task.input if "messages" in asked else text_of(task)
        if context.run.history and not context.run.replies:  # a resumed run repeats only the turn that it was in
            context.save_files()
        unwanted = threading.Event()
        with closing(Gateway(PORT)) as gateway:
            values = {"input": text, "instructions": task.instructions, "messages": json.dumps(task.messages)}
            values |= {"base_url": f"{gateway.url}/v1", "token": gateway.token}
            hosting = Hosting(
                variables=gateway.variables | filled(env, values),
                home={
                    path: one.encode() if isinstance(one, str) else one for path, one in filled(home, values).items()
                },
                input=b"" if asked & {"input", "messages"} else text.encode(),
                port=PORT,
                serve=gateway.listen,
                is_unwanted=unwanted.is_set,
            )
            arguments = filled(agent.arguments[1:], values)
            driver = Driver(gateway, gateway.in_background(lambda: sandbox.run_hosted(agent.name, arguments, hosting)))
            try:
                return serve(context, driver, lambda: _ending(driver.ending.result(), context))
            finally:
                unwanted.set()
                wait([driver.ending])


def _ending(result: CommandResult, context: RunContext) -> AgentEnding:
    if result.exit_code == 0:
        return AgentEnding(result.stdout.strip())
    output_tail = (result.stderr.strip() or result.stdout.strip())[-4000:]
    if result.exit_code in _NOT_STARTED and not context.run.replies:
        remedy = "Put it on every worker's PATH, or name its folder in MACHINE_SANDBOX_FOLDERS."
        remedy += " A container keeps its image's /usr, so for one, install the agent and its interpreter elsewhere."
        raise PauseJob(f"The agent cannot start in the sandbox ({excerpt(output_tail[-300:], 300)}). {remedy}")
    return AgentEnding(fault=f"It ended with exit code {result.exit_code}.\n{output_tail}".strip())
