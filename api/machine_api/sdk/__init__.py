"""The SDK uses machines from Python. The handles' types are here for annotations; `load` and `connect` make them."""

from machine_api.client import Unfinished
from machine_api.formats import progress_line as format_progress
from machine_api.sdk.connection import Connection, connect, connection_of, load
from machine_api.sdk.exchanges import Exchange, SessionHandle
from machine_api.sdk.jobs import CandidateHandle, FellShort, JobHandle, format_report
from machine_api.sdk.machine import MachineHandle
from machine_api.service.endpoints import TimedOut
from machine_api.service.records import Job
from machine_api.sessions.session import Progress, RunEvent
from machine_core.models.prompt import Delta

__all__ = [
    "CandidateHandle",
    "Connection",
    "Delta",
    "Exchange",
    "FellShort",
    "Job",
    "JobHandle",
    "MachineHandle",
    "Progress",
    "RunEvent",
    "SessionHandle",
    "TimedOut",
    "Unfinished",
    "connect",
    "connection_of",
    "format_progress",
    "format_report",
    "load",
]
