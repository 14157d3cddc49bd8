"""This operation checks the set-up."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import Field

from machine_api.client import Client
from machine_api.operations.findings import Finding, Level
from machine_api.operations.model_check import check_model, shutdown
from machine_api.options import Flag, Options
from machine_api.service.sessions import NamedModel
from machine_api.workspace.case_files import own_cases
from machine_core.agents.harnesses import choose_harness, default_provider, missing_for, programs
from machine_core.agents.registry import AGENTS
from machine_core.definition.agent_code import version_under
from machine_core.definition.loading import Loaded, NotApproved
from machine_core.models.options import ModelOptions
from machine_core.models.registry import PROVIDERS, keyed_providers
from machine_core.records.errors import MachineError
from machine_core.records.text import plural
from machine_core.sandbox.backend import sandbox_backend

Findings = Iterator[tuple[Level, str]]


class Doctor(Options):
    """No model is called unless you give --call. The command exits with code 1 if something is broken."""

    call: Annotated[str | None, Flag(metavar="MODEL")] = Field(
        None, description="Test this model's tool calls, structured output and streaming, in three small paid calls."
    )

    def perform(self, client: Client) -> list[Finding]:
        findings = []
        for topic, check in _CHECKS.items():
            try:
                for level, text in check(client):
                    findings.append(Finding(topic=topic, level=level, text=text))
            except MachineError as error:
                findings.append(Finding(topic=topic, level="problem", text=str(error)))
        return [*findings, *check_model(client, self.call)] if self.call else findings


def _machines(client: Client) -> Findings:
    workspace = client.workspace
    results = workspace.load_all(workspace.names())
    if not results:
        yield "note", f"There are no machines in {workspace.machines}. Run `machine init`."
    loaded = [name for name, result in results.items() if isinstance(result, Loaded)]
    if loaded:
        yield "ok", f"{plural(len(loaded), 'machine')} of project {workspace.project} in {workspace.machines}"
    for error in (result for result in results.values() if not isinstance(result, Loaded)):
        yield "note" if isinstance(error, NotApproved) else "problem", str(error)
    for name in loaded:
        for held_out in (False, True):
            try:
                own_cases(workspace, name, held_out=held_out)
            except MachineError as error:
                yield "problem", str(error)


def _store(client: Client) -> Findings:
    me, fleet = client.service.team.me(), client.service.team.fleet()
    if client.address is None:
        yield "ok", "embedded: jobs run in the calling process"
        return
    yield "ok", f"{client.address.url}, as {me.name} ({me.role})"
    for queue in (queue for queue in fleet.queues if not queue.workers):
        yield "note", f"No worker serves the {queue.queue} queue. Start one: machine worker --queues {queue.queue}"


def _harness(client: Client) -> Findings:
    if client.settings.url:
        yield "ok", "models are called with the server's keys"
        yield from _against_the_servers(client)
    else:
        with client.keys.in_use():
            yield from _own_keys(client.model_options(ModelOptions()))


def _own_keys(options: ModelOptions) -> Findings:
    variables = {name: one.key_variable for name, one in PROVIDERS.usable.items()}
    variables |= {name: entry.key_env for name, entry in options.providers.items()}
    keys = list({variables[name] or name: None for name in keyed_providers(options.providers)})
    yield (
        ("ok", f"{', '.join(keys)} set")
        if keys
        else ("note", "No provider's key is set; `local` and `echo` need none.")
    )
    if options.harness or options.base_url or default_provider():
        routing = choose_harness(options)
        route = routing.agent("any")
        remedy = missing_for(route)
        yield ("problem", remedy) if remedy else ("ok", f"{route.harness} is the default")
    else:
        yield "note", "There is no default. Give --harness, or set one in machine.toml."


def _against_the_servers(client: Client) -> Findings:
    ours, theirs = client.model_options(ModelOptions()), client.service.team.defaults()
    differing = [f"[providers.{name}]" for name, entry in ours.providers.items() if entry != theirs.providers.get(name)]
    differing += [f'[prices."{name}"]' for name, price in ours.prices.items() if price != theirs.prices.get(name)]
    if ours.base_url not in (None, theirs.base_url):
        differing.insert(0, f"base_url ({ours.base_url} here, {theirs.base_url or 'none'} there)")
    if differing:
        remedy = "Remove yours, or have an admin start the server with it: machine serve --workspace FOLDER"
        level: Literal["note", "problem"] = "note" if client.service.team.me().has("admin") else "problem"
        where = ", ".join(differing)
        yield level, f"Your machine.toml differs from the server's, which rules members' jobs, in {where}. {remedy}"


def _models(client: Client) -> Findings:
    """Ask the providers whether a model that a machine names is about to be shut down."""
    workspace, options = client.workspace, client.model_options(ModelOptions())
    loaded = (one for one in workspace.load_all(workspace.names()).values() if isinstance(one, Loaded))
    for model in sorted({one.machine.model for one in loaded}):
        with suppress(MachineError):  # Other checks say what keeps a model from being called.
            if (facts := client.service.relay.facts(NamedModel(model=model, options=options))).shutdown_date:
                yield shutdown(facts)


def _inspect(client: Client) -> Findings:
    """A task's samples are read here, even where a team's workers run it."""
    loaded = client.workspace.load_all(client.workspace.names()).values()
    for machine in (one.machine for one in loaded if isinstance(one, Loaded) and one.machine.inspect_task):
        with client.keys.in_use():
            version = version_under(machine.python, "inspect_ai")
        if version:
            yield "ok", f"{machine.name} runs under {version}"
        else:
            where = machine.python or "this Python"
            fault = f"there is no interpreter {where}" if version is None else f"{where} lacks inspect-ai"
            yield "problem", f"{machine.name} is an Inspect task, but {fault}. Name one that has it, with python=."


def _programs(client: Client) -> Findings:
    for name in programs():
        remedy = AGENTS[name].missing()
        yield ("note", f"For --harness {name}: {remedy}") if remedy else ("ok", f"{name} is installed")


def _local(client: Client) -> Findings:
    installed = find_spec("xllamacpp")
    yield ("ok", "llama.cpp is installed") if installed else ("note", "--harness local needs the extra `local`.")


def _sandbox(client: Client) -> Findings:
    problem = sandbox_backend().problem()
    yield ("note", problem) if problem else ("ok", "commands run isolated")


def _engine(client: Client) -> Findings:
    from machine_core.sandbox.containers.engine import find_engine

    if engine := find_engine():
        yield "ok", f"Harbor and SWE-bench tasks run in {engine}"
    else:
        yield "note", "For Harbor and SWE-bench tasks, install podman and slirp4netns."


def _redis(client: Client) -> Findings:
    from machine_workers.runtime import broker

    if url := client.settings.broker_url:
        broker.ping(url)
        yield "ok", "MACHINE_BROKER_URL answers"
    elif shutil.which("redis-server") or shutil.which("valkey-server"):
        yield "ok", "`machine up` can start it"
    else:
        yield "note", "`machine up` needs redis-server installed, or MACHINE_BROKER_URL."


_CHECKS: dict[str, Callable[[Client], Findings]] = {
    "machines": _machines,
    "store": _store,
    "harness": _harness,
    "models": _models,
    "inspect": _inspect,
    "programs": _programs,
    "local": _local,
    "sandbox": _sandbox,
    "engine": _engine,
    "redis": _redis,
}
