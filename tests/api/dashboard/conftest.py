import shutil
import threading
from contextlib import ExitStack, closing, contextmanager

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from machine_api.client import open_backend
from machine_api.dashboard.app import create_dashboard
from machine_api.up.server import bind
from machine_core.definition.workspace import Workspace
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    """It lasts for one file only, since Playwright keeps an event loop running in this thread."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "Chromium is not on PATH; `make setup` installs it"
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=program, args=QUIET)) as b:
        yield b


@pytest.fixture
def page(browser):
    """In real Chromium. Any script error, or anything that the content security policy blocks, fails the test."""
    with closing(browser.new_page(permissions=["clipboard-read", "clipboard-write"])) as page:
        complaints = []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda said: "Content Security Policy" in said.text and complaints.append(said.text))
        yield page
        assert complaints == []


@pytest.fixture
def serve(project):
    """Call it for an HTTP client of a dashboard over the project's store, served by a thread of this process."""

    @contextmanager
    def serving(sign_in):
        settings = Settings(database_url=project.env.get("MACHINE_DATABASE_URL"))
        backend = open_backend(Workspace(project.root), settings, embedded=not sign_in)
        app = create_dashboard(backend, None, lambda: server.should_exit)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        with closing(backend), bind("127.0.0.1", 0) as listener:
            listener.listen()
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                with httpx.Client(base_url=url, headers={"Origin": url}, trust_env=False, timeout=60) as web:
                    yield web
            finally:
                server.should_exit = True
                thread.join()

    with ExitStack() as stack:
        yield lambda sign_in=False: stack.enter_context(serving(sign_in))


@pytest.fixture
def store(project):
    """For what no command can do, such as dating a row in the past."""
    with closing(Database.open(f"sqlite:///{project.root}/.machine/store.db")) as database:
        yield database


@pytest.fixture
def visit(page, serve):
    """Call it with a path, to open that page of a dashboard that has no sign-in."""
    url = str(serve().base_url)
    return lambda path: page.goto(url + path)
