"""Sandboxes on this computer: a folder for each, and bubblewrap around every command."""

from machine_core.running.isolation.existing_folder import open_folder
from machine_core.running.isolation.limits import Limits
from machine_core.running.isolation.own_folder import open_sandbox
from machine_core.running.isolation.probe import NoIsolation, isolation_problem

__all__ = ["Limits", "NoIsolation", "isolation_problem", "open_folder", "open_sandbox"]
