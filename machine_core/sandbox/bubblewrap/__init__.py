"""Sandboxes on this computer: a folder for each, and bubblewrap around every command."""

from machine_core.sandbox.backend import SandboxBackend
from machine_core.sandbox.bubblewrap.dialogue import open_dialogue
from machine_core.sandbox.bubblewrap.existing_folder import open_folder
from machine_core.sandbox.bubblewrap.own_folder import open_sandbox
from machine_core.sandbox.bubblewrap.probe import isolation_problem

__all__ = ["Bubblewrap", "isolation_problem", "open_folder", "open_sandbox"]


class Bubblewrap(SandboxBackend):
    open = staticmethod(open_sandbox)
    open_folder = staticmethod(open_folder)
    open_dialogue = staticmethod(open_dialogue)
    problem = staticmethod(isolation_problem)
