"""Flower is served read-only, and behind a password."""

import os
import secrets

from machine_api.state import State
from machine_workers.runtime.broker import celery_app
from machine_workers.settings import Settings

USER = "machine"
_PASSWORD_FILE = "flower-password"


def password(state: State, settings: Settings) -> str:
    if settings.flower_password:
        return settings.flower_password
    if not (state.folder / _PASSWORD_FILE).exists():
        state.write_secret(_PASSWORD_FILE, secrets.token_urlsafe(12))
    return (state.folder / _PASSWORD_FILE).read_text().strip()


def address(host: str, port: int, password: str) -> str:
    return f"http://{host}:{port} (user {USER}, password {password})"


def serve(broker_url: str, host: str, port: int, password: str) -> None:
    os.environ["FLOWER_BASIC_AUTH"] = f"{USER}:{password}"  # not an argument, which other users could read
    app = celery_app(broker_url)
    app.set_default()
    app.start(["flower", f"--address={host}", f"--port={port}", "--read_only", "--logging=warning"])
