"""The service is the one interface to a store and its workers, in process or over HTTP."""

import pkgutil
from typing import TYPE_CHECKING, Generic, TypeVar

from machine_api.service.endpoints import Caller, Remote, Resource

if TYPE_CHECKING:
    from machine_api.service.experiments import Experiments
    from machine_api.service.explanations import Explanations
    from machine_api.service.grading import Regrading
    from machine_api.service.improve import Archive, Proposals, Training
    from machine_api.service.jobs import Jobs
    from machine_api.service.labels import Labels
    from machine_api.service.ledger import Ledger
    from machine_api.service.machines import Machines
    from machine_api.service.notifications import Notifications
    from machine_api.service.prices import Prices
    from machine_api.service.runs import Runs
    from machine_api.service.serving import Serving
    from machine_api.service.sessions import Relay, Sessions
    from machine_api.service.team import Schedules, Team
    from machine_api.service.versions import Versions

R = TypeVar("R", bound=Resource)


class _Imported(Generic[R]):
    """A resource is imported at its first use, so a command loads only those that it calls."""

    def __init__(self, place: str) -> None:
        self._place = f"{__name__}.{place}"

    def __set_name__(self, owner: object, name: str) -> None:
        self._name = name

    @property
    def resource(self) -> type[R]:
        found: type[R] = pkgutil.resolve_name(self._place)
        return found

    def __get__(self, service: "Service", owner: object) -> R:
        made = vars(service)[self._name] = self.resource(service.target)
        return made


class Service:
    jobs: "_Imported[Jobs]" = _Imported("jobs:Jobs")
    runs: "_Imported[Runs]" = _Imported("runs:Runs")
    grading: "_Imported[Regrading]" = _Imported("grading:Regrading")
    labels: "_Imported[Labels]" = _Imported("labels:Labels")
    experiments: "_Imported[Experiments]" = _Imported("experiments:Experiments")
    explanations: "_Imported[Explanations]" = _Imported("explanations:Explanations")
    machines: "_Imported[Machines]" = _Imported("machines:Machines")
    versions: "_Imported[Versions]" = _Imported("versions:Versions")
    archive: "_Imported[Archive]" = _Imported("improve:Archive")
    proposals: "_Imported[Proposals]" = _Imported("improve:Proposals")
    ledger: "_Imported[Ledger]" = _Imported("ledger:Ledger")
    relay: "_Imported[Relay]" = _Imported("sessions:Relay")
    serving: "_Imported[Serving]" = _Imported("serving:Serving")
    sessions: "_Imported[Sessions]" = _Imported("sessions:Sessions")
    team: "_Imported[Team]" = _Imported("team:Team")
    training: "_Imported[Training]" = _Imported("improve:Training")
    prices: "_Imported[Prices]" = _Imported("prices:Prices")
    notifications: "_Imported[Notifications]" = _Imported("notifications:Notifications")
    schedules: "_Imported[Schedules]" = _Imported("team:Schedules")

    def __init__(self, target: Caller | Remote) -> None:
        self.target = target

    @property
    def is_embedded(self) -> bool:
        return isinstance(self.target, Caller) and self.target.backend.embedded

    def close(self) -> None:
        (self.target.backend if isinstance(self.target, Caller) else self.target).close()


def resources() -> dict[str, type[Resource]]:
    return {name: one.resource for name, one in vars(Service).items() if isinstance(one, _Imported)}
