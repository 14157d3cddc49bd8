"""Apprise sends the team's notifications to these channels."""

import logging
from typing import Any

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_workers.store.database.lookup import Cursor, Page, PageSize, offset_page
from machine_workers.store.team import channels
from machine_workers.store.team.channels import TOPICS, Channel, Topic


class NewChannel(Record):
    url: str = Field(max_length=2000, description="In Apprise's form. It is stored, and never shown again.")
    topics: list[Topic] = Field(list(TOPICS), min_length=1)


class ChannelInfo(Record):
    id: str
    service: str
    topics: list[Topic]
    failing_since: float | None


class Notifications(Resource):
    @endpoint("GET", "/channels", "admin")
    def find(self, cursor: Cursor | None = None, limit: PageSize = 50) -> Page[ChannelInfo]:
        """List where notifications go."""
        with self.backend.database.read() as tx:
            return offset_page([*map(_info, channels.every(tx))], cursor, limit)

    @endpoint("POST", "/channels", "admin", repeatable=False)
    def add(self, new: NewChannel) -> ChannelInfo:
        """Send notifications there from now on."""
        if _service(new.url) is None:
            raise MachineError(
                "Apprise knows no such address. Give one such as slack://TOKEN/#channel, mailto://USER:PASSWORD@HOST, "
                "or jsons://HOST/PATH for a webhook."
            )
        with self.backend.database.write() as tx:
            return _info(channels.add(tx, new.url, sorted(set(new.topics))))

    @endpoint("POST", "/channels/{channel}/tests", "admin", repeatable=False)
    def test(self, channel: str) -> ChannelInfo:
        """Send one message now."""
        with self.backend.database.read() as tx:
            found = channels.get(tx, channel)
        if not send(found, "A test from machine", "Notifications will arrive here."):
            raise MachineError("The message was not accepted. Check the address, and that the server can reach it.")
        return _info(found)

    @endpoint("DELETE", "/channels/{channel}", "admin", repeatable=False)
    def remove(self, channel: str) -> ChannelInfo:
        """Send nothing more there."""
        with self.backend.database.write() as tx:
            channels.remove(tx, found := channels.get(tx, channel))
        return _info(found)


def send(channel: Channel, title: str, body: str) -> bool:
    from apprise import Apprise, NotifyFormat

    return bool(Apprise(_service(channel.url)).notify(body, title, body_format=NotifyFormat.TEXT))


def _service(url: str) -> Any:
    from apprise import Apprise

    logging.getLogger("apprise").setLevel(logging.CRITICAL)  # its messages may quote the address
    return Apprise.instantiate(url)


def _info(channel: Channel) -> ChannelInfo:
    name = str(service.service_name) if (service := _service(channel.url)) is not None else "unknown"
    return ChannelInfo(id=channel.id, service=name, topics=channel.topics, failing_since=channel.failing_since)
