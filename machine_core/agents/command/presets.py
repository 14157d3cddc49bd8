"""What leads well-known agent programs to the gateway, and keeps them from waiting for a network that is not there.

Their prompts and tools are left as they are. A command's own `env` and `home` come first.
"""

import json
from dataclasses import dataclass, field

from machine_core.agents.programs.launches import OPENCODE_OFFLINE, opencode_model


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
_PI = {"baseUrl": "{{base_url}}", "apiKey": "{{token}}", "api": "openai-completions", "models": [{"id": "model"}]}

PRESETS = {
    "claude": Preset({"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_ATTRIBUTION_HEADER": "0"}),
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
