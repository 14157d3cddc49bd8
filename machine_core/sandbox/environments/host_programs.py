"""The worker's own programs, shown read-only in an environment."""

from collections.abc import Collection, Sequence

from machine_core.sandbox.bubblewrap.command_line import as_options
from machine_core.sandbox.bubblewrap.programs import is_system, programs_for
from machine_core.sandbox.environments.overlay import Overlay

_LINKS = "/dev/programs"


def python_path() -> str:
    """For the front of PATH, where the worker's programs are the base."""
    return ":".join([_LINKS, *map(str, programs_for("python", []).search_path)])


def host_options(
    overlay: Overlay, command: Sequence[str], *, as_base: bool, path: str, links: Collection[str] = ()
) -> list[str]:
    """Unless `as_base`, the image's programs and libraries come first. Nothing is mounted through one of `links`."""
    programs, options = programs_for(command[0], command[1:]), list[str]()
    folders = [folder for folder in programs.folders if not any(map(folder.is_relative_to, links))]
    system = [folder for folder in folders if is_system(folder)]
    others = [folder for folder in folders if folder not in system]
    for folder in system if as_base else ():
        options += ["--ro-bind", str(folder), str(folder)]
    for folder, shared in zip(others, overlay.share(others), strict=True):
        options += ["--ro-bind", shared, str(folder)]
    for folder in programs.concealed:
        if any(map(folder.is_relative_to, folders if as_base else others)):
            options += ["--tmpfs", str(folder), "--remount-ro", str(folder)]
    for name, file in programs.links.items():
        options += ["--symlink", str(file), f"{_LINKS}/{name}"]
    return options + as_options(programs.environment | {"PATH": path if as_base else f"{path}:{python_path()}"})
