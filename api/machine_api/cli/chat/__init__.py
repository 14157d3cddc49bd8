"""A chat talks with a machine in the terminal."""

import signal
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.shortcuts import CompleteStyle
from pydantic import ValidationError

from machine_api import formats
from machine_api.cli.shell import Exit, Shell
from machine_api.cli.terminal import Terminal, styled
from machine_api.cli.views import runs as view
from machine_api.cli.views.speech import Speech
from machine_api.options import JobOptions
from machine_api.sessions import slash
from machine_api.sessions.session import RunEvent, Session
from machine_core.agents.registry import AGENTS
from machine_core.jobs.symptoms import EXPLANATIONS
from machine_core.records.errors import MachineError, describe
from machine_core.records.text import excerpt, plural, printable

_COMMANDS = {**slash.SUMMARIES, "help": "Show this list.", "quit": "Leave, as Ctrl-D does."}
_KEYS = "Ctrl-C stops a reply. Alt-Enter starts a new line. Tab completes a command."


class Keyboard:
    def __init__(self, commands: dict[str, str]) -> None:
        self.is_person = sys.stdin.isatty()
        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        slashed = {f"/{name}": summary for name, summary in commands.items()}
        completer = WordCompleter([*slashed], meta_dict=slashed, sentence=True)
        self._prompt: PromptSession[str] | None = None
        if self.is_person:
            self._prompt = PromptSession(
                [("bold ansicyan", "> ")],
                completer=completer,
                complete_while_typing=False,
                reserve_space_for_menu=0,
                complete_style=CompleteStyle.READLINE_LIKE,
                key_bindings=keys,
            )

    def read(self) -> str:
        """Raise EOFError when there is no more."""
        if self._prompt:
            return self._prompt.prompt()
        if line := sys.stdin.buffer.readline():
            return line.decode(errors="replace").rstrip("\r\n")
        raise EOFError

    def confirm(self, question: str) -> bool:
        """Only a typed yes counts, and nothing that was typed before the question stood there."""
        if not self.is_person:
            return False
        preamble, _, last_line = printable(question).rpartition("\n")
        if preamble:  # a prompt cannot be taller than the screen
            print(preamble, file=sys.stderr, flush=True)
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        asking: PromptSession[str] = PromptSession(f"{last_line} [y/N] ")
        clear_typeahead(asking.input)
        try:
            return asking.prompt().strip().lower() in ("y", "yes")
        except EOFError:
            return False


def open_chat(
    shell: Shell, name: str, options: JobOptions, *, grade: bool, go_on: bool, version: int | str | None = None
) -> Exit:
    keyboard = Keyboard(_COMMANDS)
    with closing(
        Session(shell.client, name, options, folder=Path.cwd(), confirm=keyboard.confirm, version=version)
    ) as session:
        if go_on:
            session.continue_last()
        program = session.account.route(session.manifest).program
        if program and AGENTS[program].has_terminal_ui and keyboard.is_person and sys.stdout.isatty():
            from machine_api.cli.chat.pi import chat_in_pi

            chat_in_pi(session, grade=grade)
            return Exit.FINISHED
        return _Chat(shell.terminal, keyboard, session, grade).run()


class _Chat:
    def __init__(self, terminal: Terminal, keyboard: Keyboard, session: Session, grade: bool) -> None:
        self._terminal = terminal
        self._keyboard = keyboard
        self._session = session
        self._grade = grade
        self._is_over = False

    def run(self) -> Exit:
        # These reach us as Ctrl-C does, so that the exchange under way is stored and charged, but they end the chat.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._terminate)
        self._greet()
        while not self._is_over:
            try:
                self._take(self._keyboard.read())
            except EOFError:
                break
            except KeyboardInterrupt:
                if self._is_over or not self._keyboard.is_person:
                    raise
            except (MachineError, ValidationError) as error:
                self._terminal.note(describe(error), "red")
                if not self._keyboard.is_person:
                    return Exit.INCOMPLETE  # the lines to come were written for a talk that went otherwise
        return Exit.FINISHED

    def _terminate(self, *_: object) -> None:
        self._is_over = True
        raise KeyboardInterrupt

    def _greet(self) -> None:
        note, session = self._terminal.note, self._session
        note(slash.title(session), "bold")
        if session.machine.uses_files:
            note(f"Its tools can read and change the files in {Path.cwd()}. /undo takes a turn back.")
        if self._keyboard.is_person:
            note("/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.")
        if session.history:
            exchanges = sum(message.role == "user" for message in session.history)
            note(f"Going on from {plural(exchanges, 'exchange')}, ending: {excerpt(session.history[-1].text, 200)}")
        note("")

    def _take(self, line: str) -> None:
        match slash.parse(line):
            case None:
                if line.strip():
                    self._exchange(line)
            case ("quit" | "exit", _):
                self._is_over = True
            case ("help", _):
                self._terminal.facts((f"/{name}", summary) for name, summary in _COMMANDS.items())
                self._terminal.note(f"{_KEYS}\n")
            case ("score", _):
                self._score()
            case (name, text):
                self._terminal.line(slash.execute(self._session, name, text), "\n")

    def _exchange(self, text: str) -> None:
        speech = Speech(self._terminal)
        try:
            with self._waiting("Thinking") as arrived:

                def show(event: RunEvent) -> None:
                    arrived()
                    speech.show(event)

                run = self._session.say(text, show).summary
        except KeyboardInterrupt:
            speech.end_line()
            self._terminal.note(f"Stopped. {slash.spend(self._session)} so far.\n", "yellow")
            raise
        finally:
            speech.end_line()
        if run.stop_reason != "finished":
            self._terminal.line(styled(f"Stopped early: {str(run.stop_reason).replace('_', ' ')}.", "yellow"))
        for symptom in run.symptoms:
            self._terminal.note(f"This run {EXPLANATIONS[symptom]}", "yellow")
        self._terminal.note(f"run {run.id} · {formats.tokens(run.usage)} · {slash.spend(self._session)}")
        if self._grade:
            self._score()
        else:
            self._terminal.note("")

    def _score(self) -> None:
        with self._waiting("Grading"):
            graded = self._session.grade()
        view.scores(self._terminal, graded.scorecards[0])
        self._terminal.note("")

    @contextmanager
    def _waiting(self, what: str) -> Iterator[Callable[[], None]]:
        """Show a spinner, and give the way to take it down early."""
        with self._terminal.err.status(styled(what, "dim"), spinner_style="dim") as status:
            yield status.stop
