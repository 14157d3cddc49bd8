"""A model may refuse a setting that every call of a job would send. The job then stops, and names the setting."""

import re

from machine_core.models.prompt import Prompt
from machine_core.models.refusals import own_words
from machine_core.models.route import Route
from machine_core.records.faults import ProviderFault

_REFUSES = re.compile(
    r"unsupported|not support|n't support|no endpoints found|deprecated|unknown|unrecognized|not permitted"
    r"|not allowed|cannot both|may only|only be|must be|should be|requires|invalid (\w+ )?(value|schema|parameter)",
    re.IGNORECASE,
)
# These are servers' words for our settings.
_WORDS = {
    **{name: name for name in ("temperature", "top_p", "verbosity")},
    "effort": r"\w*effort|adaptive thinking|thinking\.type|(support|invalid|parameter:?) \W?(thinking|reasoning)",
    "stop": r"stop_sequences|['`]stop|parameter:? stop",
    "seed": r"(random_)?seed",
    "output_schema": r"response_format|json.schema|(text|output_config)\.format|structured.outputs?",
    "tools": r"support (tools|tool use|function calling)|function tools|tool choice",
}


def _chosen(route: Route, prompt: Prompt) -> dict[str, object]:
    """Give the settings that someone chose, in place of the model's own."""
    effort = {"effort": effort} if (effort := route.effort or prompt.effort) else {}
    return prompt.settings("temperature", "top_p", "seed", "stop", "verbosity") | effort | prompt.extra_body


def settings_to_try(route: Route, prompt: Prompt) -> str | None:
    """Calls with the same text here would be refused alike. An outside agent's get none, as its client may not wait."""
    if prompt.written or not (chosen := _chosen(route, prompt)):
        return None
    return repr([chosen, prompt.purpose, bool(prompt.tools), prompt.output_schema])


def refused_setting(route: Route, prompt: Prompt, fault: ProviderFault) -> ProviderFault | None:
    """Give the fault that stops the job, if this one is the refusal of a setting."""
    said = own_words(str(fault))
    if not (fault.status and (fault.kind == "rejected" or fault.code == "unknown_model") and _REFUSES.search(said)):
        return None
    sent = [*_chosen(route, prompt), *prompt.settings("tools")]
    sent += [] if prompt.schema_is_optional else prompt.settings("output_schema")
    if not (named := [name for name in sent if _is_named(name, said)]):
        return None
    role = "" if prompt.purpose == "agent" else f", as the {prompt.purpose},"
    remedy = "Change that or leave it out, or choose another model. Then start a new job."
    said_first = f"{route.name}{role} refuses this {' and '.join(named)} setting."
    return ProviderFault("blocked", f"{said_first} {remedy} {fault}", code="refused_setting")


def _is_named(setting: str, said: str) -> bool:
    """A field of `extra_body` may be a common word, such as `user`, so it counts only where it stands as a name."""
    name = re.escape(setting)
    as_a_name = rf"""['"`]{name}|{name}(?=[:.]\S|: )|(argument|field|parameter|supplied):? {name}"""
    return bool(re.search(rf"(?<!\w)({_WORDS.get(setting, as_a_name)})\b", said, re.IGNORECASE))
