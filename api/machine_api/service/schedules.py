"""Suites that start by the clock."""

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.jobs import JobRequest
from machine_api.service.pricing import choose_routing, require_callable
from machine_api.service.versions import Versions
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.errors import MachineError
from machine_workers.store.database.pages import Cursor, Page, PageSize, offset_page
from machine_workers.store.ledger import accounts
from machine_workers.store.team import schedules
from machine_workers.store.team.schedules import Schedule, ScheduledSuite
from machine_workers.store.versions import snapshots


class Schedules(Resource):
    @endpoint("GET", "/schedules", "viewer")
    def find(self, cursor: Cursor | None = None, limit: PageSize = 50) -> Page[Schedule]:
        """Soonest first."""
        with self.backend.database.read() as tx:
            return offset_page(schedules.every(tx), cursor, limit)

    @endpoint("POST", "/schedules", "member", repeatable=False)
    def add(self, suite: ScheduledSuite) -> Schedule:
        """Run the live version on these cases at each such time. Upload the cases first."""
        if self.backend.embedded:
            raise MachineError("A schedule needs a server to keep it. Start `machine up`, or set MACHINE_URL.")
        request = self.request(suite)  # so that what would be refused each time is refused now
        routes = request.spec.routes(choose_routing(self, suite.options, request.spec.routes))
        with self.backend.database.write() as tx:
            snapshots.require_uploaded(tx, request.spec)
            require_callable(self, routes, accounts.above_a_new_job(tx, self.member.name, suite.budget))
            return schedules.add(tx, self.member.name, suite)

    @endpoint("DELETE", "/schedules/{schedule}", "member", repeatable=False)
    def remove(self, schedule: str) -> Schedule:
        """A suite that it has started goes on."""
        with self.backend.database.write() as tx:
            found = schedules.get(tx, schedule)
            if found.member != self.member.name:
                self.member.require("admin", f"remove a schedule of {found.member}'s")
            schedules.remove(tx, found)
        return found

    def request(self, suite: ScheduledSuite, idempotency_key: str | None = None) -> JobRequest:
        live = Versions(self.target).live(suite.project, suite.machine)
        return JobRequest(
            spec=SuiteSpec(machine=live.manifest, cases=suite.cases, trials=suite.trials),
            label="scheduled",
            idempotency_key=idempotency_key,
            **{name: getattr(suite, name) for name in ("project", "options", "budget", "concurrency")},
        )
