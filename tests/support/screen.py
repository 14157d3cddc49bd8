"""The `machine` command as a process in a real pseudo-terminal."""

import os
import pty
import select
import subprocess
from contextlib import suppress

from tests.support.project import COMMAND
from tests.support.waiting import until

PROMPT = "\x1b[?2004h"  # line editing begins by turning on bracketed paste


class Screen:
    def __init__(self, project, folder, *arguments):
        self._terminal, theirs = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *COMMAND, *arguments, "--workspace", project.root],
            cwd=folder,
            env=os.environ | project.env | {"TERM": "xterm", "COLUMNS": "120", "PROMPT_TOOLKIT_NO_CPR": "1"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self._bytes, self._seen = b"", 0

    @property
    def text(self):
        with suppress(OSError):  # the process has gone
            while select.select([self._terminal], [], [], 0)[0]:
                self._bytes += os.read(self._terminal, 65536)
        return self._bytes.decode(errors="replace")

    def expect(self, text):
        until(lambda: text in self.text[self._seen :])
        self._seen = self.text.index(text, self._seen) + len(text)

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def enter(self, line, expected):
        self.expect(PROMPT)
        self.press(f"{line}\r")
        self.expect(expected)

    def close(self):
        print(self.text)
        self.process.kill()
        self.process.wait()
        os.close(self._terminal)
