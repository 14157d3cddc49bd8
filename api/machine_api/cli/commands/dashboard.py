"""dashboard."""

from contextlib import closing, suppress

from machine_api.cli.commands.servers import Port
from machine_api.cli.shell import Shell
from machine_api.client import open_backend
from machine_api.state import LOOPBACK
from machine_workers.settings import Settings


def dashboard(shell: Shell, port: Port = 4242) -> None:
    """It needs nothing else running, shows live what other terminals do, and has no sign-in."""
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
