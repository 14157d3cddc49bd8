"""A tool's docstring is what the model is told, and a MachineError is what it reads when a call fails."""

from machine_core import MachineError, Sandbox, tool

from .download import download
from .page_text import text_of

PIECE = 20_000


@tool
def list_files(sandbox: Sandbox, path: str = ".", start: int = 0) -> str:
    """List every file under one of the user's folders, in pieces of 20,000 characters."""
    return piece_of("\n".join(sandbox.list(path)) or "There are no files.", start)


@tool
def read_file(sandbox: Sandbox, path: str, start: int = 0) -> str:
    """Read a text file, in pieces of 20,000 characters."""
    return piece_of(sandbox.read(path) or "[The file is empty.]", start)


@tool
def write_file(sandbox: Sandbox, path: str, content: str) -> str:
    """Make a file and its folders, or replace all that a file holds."""
    sandbox.write(path, content)
    return f"Wrote {path}."


@tool
def run_command(sandbox: Sandbox, command: str) -> str:
    """Run a shell command in the user's folder, for up to 60 seconds. It has Python, but no network."""
    result = sandbox.exec("sh", ["-c", command])
    output = "\n".join(filter(None, [result.stdout.rstrip(), result.stderr.rstrip()]))
    if len(output) > PIECE:
        output = f"{output[: PIECE // 2]}\n[{len(output) - PIECE:,} characters were cut]\n{output[-PIECE // 2 :]}"
    return f"Exit code {result.exit_code}.\n{output}"


@tool
def web_fetch(url: str, start: int = 0) -> str:
    """Read a public web page as text, in pieces of 20,000 characters. The first line is its URL after redirects."""
    page = download(url)
    return f"{page.url}\n\n{piece_of(text_of(page) or '[The page has no text.]', start)}"


def piece_of(text: str, start: int) -> str:
    if not 0 <= start < len(text):
        raise MachineError(f"start must be from 0 to {len(text) - 1}, where the text ends.")
    end = start + PIECE
    more = f"\n\n[{len(text) - end:,} more characters. Go on with start={end}.]" if end < len(text) else ""
    return text[start:end] + more
