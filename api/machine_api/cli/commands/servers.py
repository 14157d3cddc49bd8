"""These commands each keep a server or a worker running in the foreground."""

import os
from contextlib import closing, suppress
from importlib.metadata import version
from typing import Annotated

from typer import Option

from machine_api.cli.shell import Shell
from machine_api.client import open_backend
from machine_api.service.records import About
from machine_api.state import LOOPBACK, State
from machine_core.definition.machine import tag_problems
from machine_core.jobs.spec import QUEUES
from machine_core.models.registry import keyed_providers
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_PROCESSES
from machine_core.sandbox.scratch import sweep
from machine_workers.runtime.broker import required_broker_url
from machine_workers.settings import Settings

Host = Annotated[str, Option(help="Listen on this address. Put any address other than loopback behind TLS.")]
Port = Annotated[int, Option(min=1, max=65535, help="Listen on this port.")]
Slots = Annotated[
    int | None,
    Option(min=1, max=4096, help="Run this many tasks at once on the model queue, and as many on the sandbox queue."),
]
Processes = Annotated[
    int | None,
    Option(min=1, max=MAX_PROCESSES, help="Use this many worker processes. The default is up to one for each core."),
]
Tags = Annotated[
    list[str] | None,
    Option(
        "--tag",
        help="Say that the worker has this, so that machines which require it can run there. You can repeat "
        "this option.",
    ),
]


def up(
    shell: Shell,
    port: Port = 8420,
    flower_port: Annotated[int, Option(min=1, max=65535, help="Serve Flower on this port.")] = 5555,
    workers: Annotated[
        int, Option(min=1, max=64, help="Start this many workers. They divide the processes between them.")
    ] = 2,
    slots: Slots = None,
    processes: Processes = None,
    tags: Tags = None,
) -> None:
    """The command stays in the foreground. While it runs, the other commands in this workspace use its workers."""
    from machine_api.up.deployment import Plan, run_deployment

    def announce(addresses: dict[str, str]) -> None:
        shell.terminal.facts(addresses.items())
        shell.terminal.line("Ready. Commands in this workspace now use these workers. Ctrl-C stops everything.")
        shell.terminal.document(addresses)

    plan = Plan(port, flower_port, workers, slots, processes, _checked(tags))
    run_deployment(shell.workspace, Settings.read(), plan, announce)


def serve(
    shell: Shell,
    host: Host = LOOPBACK,
    port: Port = 8420,
    flower_url: Annotated[
        str | None, Option(envvar="MACHINE_FLOWER_URL", help="Link to Flower at this URL from the dashboard.")
    ] = None,
) -> None:
    """The server also sends tasks to the workers. It needs MACHINE_DATABASE_URL and MACHINE_BROKER_URL. You can run
    several servers at once."""
    from machine_api.up import server

    if flower_url and not flower_url.startswith(("http://", "https://")):
        raise MachineError(f"--flower-url must start with http:// or https://, and {flower_url!r} does not.")
    settings = Settings.read()
    broker_url = required_broker_url(settings)
    with (
        server.bind(host, port) as listener,
        closing(open_backend(shell.workspace, settings, embedded=False)) as backend,
        server.dispatching(backend, broker_url),
    ):
        config = shell.workspace.root / "machine.toml"
        if config.is_file():
            shell.terminal.note(f"Members use the providers and prices in {config}.")
        else:
            shell.terminal.note(
                f"There is no {config}, so members can use only the built-in providers and prices. If your machines' "
                "machine.toml names others, serve from that folder or give it as --workspace.",
                "yellow",
            )
        shell.terminal.note(f"Serving {backend.database.address} on http://{host}:{port}")
        server.serve(backend, listener, flower_url and flower_url.rstrip("/"))


def worker(
    shell: Shell,
    queues: Annotated[
        str, Option("--queues", "-Q", help="Take tasks from these queues, separated by commas.")
    ] = ",".join(QUEUES),
    slots: Slots = None,
    processes: Processes = None,
    name: Annotated[
        str | None, Option(help="Give the worker this name, which Flower and `machine workers` show.")
    ] = None,
    tags: Tags = None,
) -> None:
    """A worker needs MACHINE_DATABASE_URL, MACHINE_BROKER_URL and the providers' keys, but no copy of your machines. On
    SIGTERM it finishes its calls in flight, leaves its runs to other workers, and exits."""
    from machine_workers.runtime.team_workers import DEFAULT_SLOTS, keep_workers

    wanted = [queue.strip() for queue in queues.split(",")]
    if unknown := [queue for queue in wanted if queue not in QUEUES]:
        raise MachineError(f"There is no queue {unknown[0]!r}. The queues are {', '.join(QUEUES)}.")
    sizes = DEFAULT_SLOTS | ({"model": slots, "sandbox": slots} if slots else {})
    settings = Settings.read()
    settings.processes = processes or settings.processes
    required_broker_url(settings)
    sweep()
    with closing(open_backend(shell.workspace, settings, embedded=False)) as backend:
        with backend.keys.in_use():
            keyed = keyed_providers(backend.defaults.providers)
        about = About(release=version("machine-core"), tags=_checked(tags), providers=keyed)
        own = {queue: sizes[queue] for queue in wanted}
        keep_workers(backend.database, settings, backend.keys, own, name or f"worker-{os.getpid()}", about)


def _checked(tags: list[str] | None) -> list[str]:
    given = sorted({tag.strip() for listed in tags or () for tag in listed.split(",")})
    if problems := tag_problems(given):
        raise MachineError(problems[0])
    return given


def flower(shell: Shell, host: Host = LOOPBACK, port: Port = 5555) -> None:
    """Flower is read-only. Sign in as `machine`, with the password in MACHINE_FLOWER_PASSWORD. If that is not set, the
    command prints a password."""
    from machine_api.up import flower
    from machine_api.up.server import bind

    settings = Settings.read()
    broker_url = required_broker_url(settings)
    bind(host, port).close()
    password = flower.password(State(shell.workspace), settings)
    shell.terminal.note(flower.address(host, port, "MACHINE_FLOWER_PASSWORD" if settings.flower_password else password))
    flower.serve(broker_url, host, port, password)


def dashboard(shell: Shell, port: Port = 4242) -> None:
    """The dashboard needs no other service and no sign-in. It updates as commands run in other terminals."""
    from machine_api.up import server

    if address := shell.client.address:
        shell.terminal.note(f"Commands here use the server at {address.url}, which has its own dashboard.", "yellow")
    with (
        server.bind(LOOPBACK, port) as listener,
        closing(open_backend(shell.workspace, Settings.read(), embedded=True)) as backend,
        suppress(KeyboardInterrupt),
    ):
        listener.listen()
        url = f"http://{LOOPBACK}:{port}"
        shell.terminal.line(f"The dashboard is at {url}. Ctrl-C stops it.")
        shell.terminal.document({"url": url})
        server.serve_dashboard(backend, listener)
