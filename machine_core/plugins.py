"""A package imports only these names to add a provider, an agent or a sandbox. docs/how-to/plugins.md shows how."""

from machine_core.agents.context import Agent, RunContext
from machine_core.models.batch_service import BatchReply, BatchService, BatchState, ResultsGone, Undecided
from machine_core.models.prices import Price
from machine_core.models.prompt import Delta, OnDelta, Prompt
from machine_core.models.provider import Completion, Provider, ProviderRequest
from machine_core.models.providers.chat.client import ChatProvider
from machine_core.models.refusals import refusal
from machine_core.models.route import Route
from machine_core.records.faults import ProviderFault, StopReason
from machine_core.records.messages import Image, Opaque, Reasoning, Text
from machine_core.records.usage import Usage
from machine_core.sandbox.backend import CommandSlot, SandboxBackend, SandboxFault
from machine_core.sandbox.folder import Folder
from machine_core.sandbox.folder_sandbox import FolderSandbox

__all__ = [
    "Agent",
    "BatchReply",
    "BatchService",
    "BatchState",
    "ChatProvider",
    "CommandSlot",
    "Completion",
    "Delta",
    "Folder",
    "FolderSandbox",
    "Image",
    "OnDelta",
    "Opaque",
    "Price",
    "Prompt",
    "Provider",
    "ProviderFault",
    "ProviderRequest",
    "Reasoning",
    "ResultsGone",
    "Route",
    "RunContext",
    "SandboxBackend",
    "SandboxFault",
    "StopReason",
    "Text",
    "Undecided",
    "Usage",
    "refusal",
]
