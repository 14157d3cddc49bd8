"""An agent's program in the sandbox, with one port that leads out of it."""

import threading

from machine_core.sandbox.bubblewrap import open_sandbox
from machine_core.sandbox.protocol import Hosting

PROGRAM = """
import os, pathlib, socket, sys
said = socket.create_connection(("127.0.0.1", 4000)).recv(100).decode()
(pathlib.Path.home() / ".config/more").write_text("")
pathlib.Path("made").write_text(said)
print(os.environ["GIVEN"], len(sys.stdin.read()), (pathlib.Path.home() / ".config/one").read_text())
print([name for _, name in socket.if_nameindex() if name.startswith(("lo", "e"))])
"""


def greet(listening):
    def answer():
        with listening, listening.accept()[0] as connection:
            connection.sendall(b"hello")

    threading.Thread(target=answer, daemon=True).start()


def test_a_hosted_program_gets_its_variables_home_input_and_port():
    hosting = Hosting({"GIVEN": "yes"}, {".config/one": b"1"}, b"x" * 300_000, 4000, greet, lambda: False)
    with open_sandbox({}) as sandbox:
        result = sandbox.run_hosted("python", ["-c", PROGRAM], hosting)
        assert (result.stdout, result.stderr) == ("yes 300000 1\n['lo']\n", "")
        assert sandbox.read("made") == "hello"


def test_a_hosted_program_is_stopped_once_it_is_unwanted():
    hosting = Hosting({}, {}, b"x" * 300_000, 4000, lambda listening: listening.close(), lambda: True)
    with open_sandbox({}) as sandbox:
        assert sandbox.run_hosted("sleep", ["600"], hosting).exit_code == 137
