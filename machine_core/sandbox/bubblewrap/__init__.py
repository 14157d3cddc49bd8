"""Sandboxes on this computer: a folder for each, and bubblewrap around every command."""

from machine_core.sandbox.bubblewrap.existing_folder import open_folder
from machine_core.sandbox.bubblewrap.own_folder import open_sandbox
from machine_core.sandbox.bubblewrap.probe import NoIsolation, isolation_problem
from machine_core.sandbox.limits import Limits

__all__ = ["Limits", "NoIsolation", "isolation_problem", "open_folder", "open_sandbox"]
