"""The service is the one interface to a store and its workers, in process or over HTTP."""

from typing import get_type_hints

from machine_api.service.endpoints import Caller, Remote, Resource
from machine_api.service.experiments import Experiments
from machine_api.service.grading import Regrading
from machine_api.service.improve import Archive, Proposals, Training
from machine_api.service.jobs import Jobs
from machine_api.service.ledger import Ledger
from machine_api.service.notifications import Notifications
from machine_api.service.pricing import Prices
from machine_api.service.runs import Runs
from machine_api.service.serving import Serving
from machine_api.service.sessions import Relay, Sessions
from machine_api.service.team import Schedules, Team
from machine_api.service.versions import Machines, Versions


class Service:
    jobs: Jobs
    runs: Runs
    grading: Regrading
    experiments: Experiments
    machines: Machines
    versions: Versions
    archive: Archive
    proposals: Proposals
    ledger: Ledger
    relay: Relay
    serving: Serving
    sessions: Sessions
    team: Team
    training: Training
    prices: Prices
    notifications: Notifications
    schedules: Schedules

    def __init__(self, target: Caller | Remote) -> None:
        self._target = target
        for name, resource in RESOURCES.items():
            setattr(self, name, resource(target))

    @property
    def is_embedded(self) -> bool:
        return isinstance(self._target, Caller) and self._target.backend.embedded

    def close(self) -> None:
        (self._target.backend if isinstance(self._target, Caller) else self._target).close()


RESOURCES: dict[str, type[Resource]] = get_type_hints(Service)
