"""Child processes that are restarted when they die, and do not outlive their parent."""

import logging
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from machine_core.records.errors import MachineError
from machine_core.records.text import printable

START_SECONDS = 90
DRAIN_SECONDS = 60

log = logging.getLogger(__name__)


class Child:
    def __init__(self, name: str, command: Sequence[str], environment: Mapping[str, str], log_file: Path) -> None:
        self.name = name
        self._log_file = log_file
        # The kernel sends the signal even if we are killed outright. It follows the thread that started the child.
        die_with_parent = ["setpriv", "--pdeathsig", "TERM"] if shutil.which("setpriv") else []
        self._command = [*die_with_parent, *command]
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._was_ready = False
        self._starting = threading.Lock()
        self._stopping = threading.Event()
        self._keeper = threading.Thread(target=self._keep_running, name=name, daemon=True)
        self._keeper.start()

    def _keep_running(self) -> None:
        while True:
            with self._starting, self._log_file.open("ab") as output:
                if self._stopping.is_set():
                    return
                self._process = subprocess.Popen(
                    self._command,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,  # Ctrl-C reaches only us, and we stop them in order
                )
            code = self._process.wait()
            if not self._was_ready or self._stopping.wait(1):
                return
            log.warning("%s ended with code %s, and is being restarted. See %s", self.name, code, self._log_file)

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if not self._keeper.is_alive() or time.monotonic() > deadline:
                tail = printable(self._log_file.read_text(errors="replace")[-1500:])
                raise MachineError(f"{self.name} did not start. The end of {self._log_file}:\n{tail}")
            time.sleep(0.05)
        self._was_ready = True

    def ask_to_stop(self) -> None:
        with self._starting:
            if not self._stopping.is_set() and self._process:
                self._process.terminate()
            self._stopping.set()

    def stop(self) -> None:
        self.ask_to_stop()
        with suppress(KeyboardInterrupt):
            self._keeper.join(DRAIN_SECONDS)
        if self._process:
            self._process.kill()
            self._process.wait()
