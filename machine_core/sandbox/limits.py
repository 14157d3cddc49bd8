"""What one command may use. docs/reference/sandbox.md says how each limit is enforced."""

from dataclasses import dataclass

from machine_core.records.limits import MIB

LONGEST_TIMEOUT = 600.0


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 2048 * MIB
    processes: int = 256
    disk_bytes: int = 128 * MIB
    files: int = 10_000
    output_bytes: int = 16 * MIB
    command_seconds: float = LONGEST_TIMEOUT


DEFAULT_LIMITS = Limits()


def in_mib(size: int) -> str:
    return f"{size / MIB:g} MiB"
